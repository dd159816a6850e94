"""The host's and the GPU's memory."""

import ctypes
import gc
import itertools
import platform
from collections.abc import Sequence

import torch

from .host_memory import Room, host_room


def keep_freed_memory() -> None:
    """Have glibc reuse the memory of freed tensors, up to 128 MB of it, for the rest of the process.

    By default it hands each large one back to the system, and the next pays a page fault for every 4 kB.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt, trim_threshold, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -3
        mallopt(trim_threshold, 128 * 2**20)
        mallopt(mmap_threshold, 32 * 2**20)


def require_memory(size: float, device: torch.device, what: str, settings: str) -> None:
    """Raise unless `size` bytes are free on `device`. `settings` names what the user can lower."""
    if size > _room(device).free:
        gc.collect()  # an earlier agent lives on in reference cycles until then
        _room(device).require(size, what, settings)


def training_bytes(widths: Sequence[int]) -> int:
    """What an MLP's weights, their gradient and Adam's two moments take. `widths` starts with the inputs."""
    return 4 * 4 * sum(inputs * outputs for inputs, outputs in itertools.pairwise(widths))


def _room(device: torch.device) -> Room:
    if device.type != "cuda":
        return host_room()
    kept_for_reuse = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return Room(torch.cuda.mem_get_info(device)[0] + kept_for_reuse, f"on {device}")
