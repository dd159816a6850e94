"""What `device=auto` means. docs/guides/gpu.md gives the estimates behind these rules."""

import logging
from collections.abc import Callable

import torch

from ..core.device import resolve_device, why_no_gpu
from ..core.errors import ConfigError
from ..core.kernels.cuda import import_cuda

logger = logging.getLogger("scoutrl")


def choose_device(
    device: str | torch.device,
    backend: str | None,
    *,
    is_off_policy: bool = False,
    has_large_networks: Callable[[], bool] = lambda: False,
) -> torch.device:
    """`device`; for `auto`, the faster of the devices that can run the work, with one line that says why.

    Args:
        backend: What steps the environment; None when there is only a dataset.
        is_off_policy: Whether the learner makes an update after each step of a few environments.
        has_large_networks: Asked only where it decides, since the answer may take an environment to find.
    """
    if device != "auto":
        return resolve_device(device)
    level = logging.INFO
    if cause := why_no_gpu():
        choice, reason = "cpu", f"{cause}."
    elif backend is None:
        choice, reason = "cuda", "learning from a dataset stays on the GPU."
    elif backend == "warp":
        choice, reason = "cuda", "MuJoCo Warp steps the task on the GPU."
    elif backend == "native" and (fault := _missing_cuda_extra()):
        choice, reason, level = "cpu", f"the GPU cannot be used. {fault}", logging.WARNING
    elif backend == "native" and not is_off_policy:
        choice, reason = "cuda", "the task's kernel runs on the GPU."
    elif has_large_networks():
        choice, reason = "cuda", "the networks are large enough to gain from a GPU."
    else:
        cause = (
            "each step is hundreds of small kernels" if backend == "native" else "the task steps on the host"
        )
        choice, reason = "cpu", f"{cause}, and only large networks would gain from a GPU."
    logger.log(level, "device=auto chose %s: %s", choice, reason)
    return resolve_device(choice)


def _missing_cuda_extra() -> ConfigError | None:
    try:
        import_cuda()
    except ConfigError as error:
        return error
    return None
