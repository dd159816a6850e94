"""The devices of this machine."""

import torch

from .errors import ConfigError


def resolve_device(device: str | torch.device) -> torch.device:
    """`auto`, `cpu`, `cuda` or `cuda:N` as a device that exists here. `auto` is a GPU if there is one."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError):
        chosen = None
    if chosen is None or chosen.type not in ("cpu", "cuda"):
        raise ConfigError(f"device must be auto, cpu, cuda or cuda:N, got {device!r}.")
    if chosen.type == "cpu":
        return torch.device("cpu")
    if cause := why_no_gpu():
        raise ConfigError(f"device={device} was asked for, but {cause}. Use device=cpu or device=auto.")
    index = torch.cuda.current_device() if chosen.index is None else chosen.index
    if index >= torch.cuda.device_count():
        raise ConfigError(f"device={device} was asked for, but there are {torch.cuda.device_count()} GPUs.")
    return torch.device("cuda", index)


def why_no_gpu() -> str | None:
    if torch.cuda.is_available():
        return None
    return "torch finds no GPU" if torch.version.cuda else "this build of torch has no CUDA support"
