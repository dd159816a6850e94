"""Refusing storage that cannot fit, before it is allocated."""

import psutil
import torch

from .errors import ConfigError


def require_memory(size: int, device: torch.device, what: str, settings: str) -> None:
    """Raise unless `size` bytes are free on `device`. `settings` names what the user can lower."""
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
    if size > free:
        raise ConfigError(
            f"{what} needs {size / 2**30:,.1f} GiB, but {free / 2**30:,.1f} GiB are free on {device}. "
            f"Lower {settings}."
        )
