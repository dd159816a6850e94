import gc
import importlib
import logging
import os
from pathlib import Path

# Test processes run side by side, and OpenMP threads that share a core spin against each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
import torch
from simulated_gpu import simulate

# torch and numba keep millions of objects, which Python's default thresholds would scan again and again.
gc.set_threshold(50_000, 20, 20)

HAS_GPU = torch.cuda.is_available()
_VISIBLE_GPUS = os.environ.get("CUDA_VISIBLE_DEVICES")
_SENDING_SIGNALS = [
    "algos/test_runs.py",
    "cli/test_kills.py",
    "cli/test_launchers.py",
    "envs/test_gymnasium_workers.py",
]
collect_ignore = [] if os.name == "posix" else _SENDING_SIGNALS


@pytest.fixture(scope="session", autouse=True)
def hidden_gpu():
    """Tests and their subprocesses see no GPU, so that `device=auto` means the same on every machine."""
    with pytest.MonkeyPatch.context() as patch:
        if HAS_GPU:
            torch.cuda.init()  # CUDA reads the variable once, when it starts
            patch.setattr(torch.cuda, "is_available", lambda: False)
            patch.setenv("CUDA_VISIBLE_DEVICES", "-1")
        yield


@pytest.fixture(autouse=True)
def gpu_if_marked(request):
    """A test marked `gpu` gets the machine's GPU, or else a simulated one.

    `gpu(only="real")` and `gpu(only="simulated")` skip the test on the other kind.
    """
    marker, kind = request.node.get_closest_marker("gpu"), "real" if HAS_GPU else "simulated"
    if marker is None:
        yield
    elif marker.kwargs.get("only", kind) != kind:
        pytest.skip(f"needs a {marker.kwargs['only']} GPU")
    elif HAS_GPU:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch.cuda, "is_available", lambda: True)
            patch.delenv("CUDA_VISIBLE_DEVICES")
            if _VISIBLE_GPUS is not None:
                patch.setenv("CUDA_VISIBLE_DEVICES", _VISIBLE_GPUS)
            yield
    else:
        with simulate():
            yield


@pytest.fixture(autouse=True)
def plain_logger():
    """The command line gives the logger a handler of its own, which must not reach later tests."""
    yield
    logger = logging.getLogger("scoutrl")
    logger.handlers.clear()
    logger.setLevel(logging.NOTSET)
    logger.propagate = True


@pytest.fixture
def torch_threads():
    """Sets torch's thread count for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def example(monkeypatch):
    """Imports a module of examples/ by its name."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")
    return importlib.import_module


@pytest.fixture
def third_party_file():
    """Finds a file in data/, where the suites look too. Without it, the test is skipped."""

    def find(name):
        if not (path := Path(__file__).parents[1] / "data" / name).exists():
            pytest.skip(f"needs data/{name}; see docs/guides/suites.md")
        return path

    return find


@pytest.fixture
def is_gpu_real():
    return HAS_GPU
