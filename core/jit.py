"""Compiling numba kernels for the CPU, with a disk cache that cannot go stale."""

import functools
import hashlib
import inspect
import logging
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import torch
from numba.core import event
from numba.extending import register_jitable

logger = logging.getLogger("scoutrl")
_cached_kernels: weakref.WeakSet[Any] = weakref.WeakSet()


def cpu_kernel(function: Callable[..., Any], *sources: Path, **options: Any) -> Any:
    """`numba.njit`, cached on disk under a key made from the function's file and from `sources`.

    numba watches only the function's own file, so list every other file or folder whose code the
    kernel calls.
    """
    key = _fingerprint(Path(inspect.getfile(function)), *sources)
    users_cache = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(_cache_root() / key)
    try:
        kernel = numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function)
        _cached_kernels.add(kernel)
        return kernel
    except RuntimeError:  # nowhere to write: compile at every start instead
        return numba.njit(nogil=True, error_model="numpy", **options)(function)
    finally:
        numba.config.CACHE_DIR = users_cache


class _FirstCompilation(event.Listener):
    """Says once in a process why nothing is happening."""

    has_spoken = False

    def on_start(self, happening: Any) -> None:
        if not self.has_spoken and happening.data["dispatcher"] in _cached_kernels:
            self.has_spoken = True
            logger.info("Compiling kernels. That takes up to a minute, and only the first time.")

    def on_end(self, happening: Any) -> None:
        pass


event.register("numba:compile", _FirstCompilation())


def borrowing(**options: Any) -> Any:
    """For a part of a kernel that allocates nothing. Counting references would double its time to compile.

    It may return arrays only to another such part: any other caller would free them.
    """
    return register_jitable(_nrt=False, error_model="numpy", **options)


def kernel_threads() -> int:
    """Give numba's parallel loops as many threads as torch has, and return that number."""
    wanted = torch.get_num_threads()
    threads = min(wanted, numba.config.NUMBA_NUM_THREADS)
    numba.set_num_threads(threads)
    # The two can share an OpenMP runtime, whose thread count numba overwrites when it starts.
    if torch.get_num_threads() != wanted:
        torch.set_num_threads(wanted)
    return threads


def _cache_root() -> Path:
    if chosen := os.environ.get("SCOUTRL_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "scoutrl"


@functools.cache
def _fingerprint(*sources: Path) -> str:
    digest = hashlib.sha256()
    for source in sources:
        for file in sorted(source.rglob("*.py")) if source.is_dir() else [source]:
            digest.update(file.read_bytes() if file.is_file() else b"")
    return digest.hexdigest()[:16]
