"""Compiling numba kernels for the CPU."""

import functools
import hashlib
import inspect
import logging
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numba
from llvmlite import binding
from numba import types
from numba.core import event
from numba.core.serialize import dumps
from numba.core.types.function_type import CompileResultWAP
from numba.extending import register_jitable

from . import pointers
from .cache import Source, cache_on_disk

logger = logging.getLogger("scoutrl")
_kernels: weakref.WeakSet[Any] = weakref.WeakSet()


def cpu_kernel(function: Callable[..., Any], *sources: Source, version: str = "", **options: Any) -> Any:
    """`numba.njit`, cached on disk under a key made from the function's file, `sources` and `version`.

    List every other module, file or folder whose code the kernel calls.
    """
    kernel = numba.njit(**{"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True} | options)(
        function
    )
    cache_on_disk(kernel, sys.modules[__name__], pointers, *sources, version=version)
    _kernels.add(kernel)
    return kernel


def named(kernel: Any, *identity: Any) -> Any:
    """numba names machine code after the function, so each closure needs a name of its own."""
    kernel.__qualname__ = f"{kernel.__name__}_{hashlib.sha256(dumps(identity)).hexdigest()[:16]}"
    return kernel


def has_compiled() -> bool:
    return any(kernel.overloads for kernel in _kernels)


class _FirstCompilation(event.Listener):
    """Says once in a process why nothing is happening."""

    has_spoken = False

    def on_start(self, happening: Any) -> None:
        if not self.has_spoken and happening.data["dispatcher"] in _kernels:
            self.has_spoken = True
            logger.info("Compiling kernels. That takes some seconds, and only the first time.")

    def on_end(self, happening: Any) -> None:
        pass


event.register("numba:compile", _FirstCompilation())


def borrowing(**options: Any) -> Any:
    """For a part of a kernel that allocates nothing. Counting references would double its time to compile.

    It may return arrays only to another such part: any other caller would free them.
    """
    return register_jitable(_nrt=False, error_model="numpy", no_cfunc_wrapper=True, **options)


class CFunction:
    """A function of whole numbers and addresses that returns nothing, compiled once for all its callers.

    numba would compile a helper again within each caller. Kernels call `external` instead, and must not be
    compiled or loaded before `link`.
    """

    def __init__(
        self,
        function: Callable[..., None],
        *sources: Source,
        calls: Sequence["CFunction"] = (),
        **options: Any,
    ) -> None:
        self._calls = calls
        self._kernel = cpu_kernel(function, *sources, _nrt=False, no_cfunc_wrapper=False, **options)
        self._signature = types.void(*[types.int64] * len(inspect.signature(function).parameters))
        self.external = types.ExternalFunction(f"scoutrl{function.__name__}", self._signature)

    @functools.cached_property
    def address(self) -> int:
        for each in self._calls:
            each.link()
        return int(CompileResultWAP(self._kernel.get_compile_result(self._signature)).__wrapper_address__())

    def link(self) -> None:
        binding.add_symbol(self.external.symbol, self.address)
