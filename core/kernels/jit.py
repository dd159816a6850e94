"""Compiling numba kernels for the CPU, and giving them threads."""

import functools
import logging
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

import numba
import torch
from numba.core import event
from numba.extending import register_jitable

from .cache import Source, cache_on_disk

logger = logging.getLogger("scoutrl")
_kernels: weakref.WeakSet[Any] = weakref.WeakSet()
_has_lost_threads = False


def cpu_kernel(
    function: Callable[..., Any], *sources: Source, parallel: bool = False, version: str = "", **options: Any
) -> Any:
    """`numba.njit`, cached on disk under a key made from the function's file, `sources` and `version`.

    List every other module, file or folder whose code the kernel calls.
    """
    options |= {"nogil": True, "error_model": "numpy", "parallel": parallel and not _has_lost_threads}
    kernel = numba.njit(**options)(function)
    cache_on_disk(kernel, sys.modules[__name__], *sources, version=version)
    _kernels.add(kernel)
    return kernel


class _FirstCompilation(event.Listener):
    """Says once in a process why nothing is happening."""

    has_spoken = False

    def on_start(self, happening: Any) -> None:
        if not self.has_spoken and happening.data["dispatcher"] in _kernels:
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
    if _has_lost_threads:
        return 1
    wanted = torch.get_num_threads()
    threads = min(wanted, numba.config.NUMBA_NUM_THREADS)
    numba.set_num_threads(threads)
    # The two can share an OpenMP runtime, whose thread count numba overwrites when it starts.
    if torch.get_num_threads() != wanted:
        torch.set_num_threads(wanted)
    return threads


def rebuilt_after_fork(build: Callable[[], Callable[..., None]]) -> Callable[..., None]:
    """The function that `build` returns. If it holds a parallel kernel's machine code, a fork voids that."""
    built = functools.cache(lambda has_lost_threads: build())
    built(_has_lost_threads)
    return lambda *arguments: built(_has_lost_threads)(*arguments)


def _go_on_with_one_thread() -> None:
    """OpenMP's threads do not survive a fork: torch would wait for them for ever, and numba would abort."""
    global _has_lost_threads
    if not any(kernel.overloads for kernel in _kernels):
        return  # the parent has not trained
    _has_lost_threads = True
    torch.set_num_threads(1)
    for kernel in _kernels:
        if kernel.targetoptions["parallel"]:
            kernel.targetoptions["parallel"] = False
            kernel._reset_overloads()
            kernel.disable_compile(False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_go_on_with_one_thread)
