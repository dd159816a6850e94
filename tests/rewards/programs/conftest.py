import pytest

from scoutrl.rewards.programs import plan


@pytest.fixture(params=["numpy", "torch"])
def kernels(request, monkeypatch):
    """A GPU runs the torch kernels, which a CPU would otherwise never test."""
    monkeypatch.setattr(plan, "runs_in_numpy", lambda device: request.param == "numpy")
    return request.param
