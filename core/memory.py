"""The host's and the GPU's memory."""

import ctypes
import platform

import psutil
import torch

from .errors import ConfigError


def keep_freed_memory() -> None:
    """Have glibc reuse the memory of freed tensors, up to 128 MB of it, for the rest of the process.

    By default it hands each large one back to the system, and the next pays a page fault for every 4 kB.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt, trim_threshold, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -3
        mallopt(trim_threshold, 128 * 2**20)
        mallopt(mmap_threshold, 32 * 2**20)


def require_memory(size: int, device: torch.device, what: str, settings: str) -> None:
    """Raise unless `size` bytes are free on `device`. `settings` names what the user can lower."""
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
    if size > free:
        raise ConfigError(
            f"{what} needs {size / 2**30:,.1f} GiB, but {free / 2**30:,.1f} GiB are free on {device}. "
            f"Lower {settings}."
        )
