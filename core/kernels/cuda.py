"""Compiling and launching CUDA kernels on torch's tensors and streams, through numba-cuda."""

import contextlib
import functools
import importlib.metadata
import inspect
import logging
import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from ..errors import ConfigError, missing_extra
from .cache import Source, cache_on_disk
from .jit import named

logger = logging.getLogger("scoutrl")
_BLOCK_SIZE = 128
_compiled: dict[tuple[Any, ...], Any] = {}


def import_cuda() -> Any:
    if not hasattr(np, "row_stack"):  # numba-cuda reads this name, which NumPy 2.5 removed
        vars(np)["row_stack"] = np.vstack
    try:
        import numba_cuda  # type: ignore[import-untyped,import-not-found,unused-ignore]  # noqa: F401
        from numba import cuda
    except ImportError as error:
        raise missing_extra("Running native environments on a GPU", "cuda") from error
    return cuda


def device_array(tensor: Tensor) -> Any:
    return import_cuda().as_cuda_array(tensor, sync=False)


def compile_for_cuda(
    function: Callable[..., None],
    arguments: tuple[Any, ...],
    *sources: Source,
    version: str = "",
    compiling: contextlib.AbstractContextManager[None] | None = None,
) -> Any:
    """A kernel for the current GPU. It compiles now, since a graph's capture would not allow it."""
    kernel = import_cuda().jit(function)
    types = tuple(map(kernel.typeof_pyval, arguments))
    key = function, version, types, torch.cuda.current_device()
    if key not in _compiled:
        cache_on_disk(kernel, *sources, version=importlib.metadata.version("numba-cuda") + version)
        with compiling or contextlib.nullcontext():
            kernel.compile(types)
        # This spares each launch the type checks, as `specialize` does, which would bypass the disk cache.
        kernel.disable_compile()
        kernel._specialized = True
        _compiled[key] = kernel
    return _compiled[key]


def on_current_stream(kernel: Any, device: torch.device, blocks: int, block_size: int) -> Callable[..., None]:
    """Launches `kernel` on whichever stream is torch's at the time, because a graph's capture switches it."""

    @functools.cache
    def configured(stream: int) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*Grid size")  # the batch size is the user's choice
            return kernel[blocks, block_size, import_cuda().external_stream(stream)]

    def launch(*arguments: Any) -> None:
        with torch.cuda.device(device):
            configured(torch.cuda.current_stream().cuda_stream)(*arguments)

    return launch


def for_each(
    function: Callable[[int, Any], None], count: int, arguments: tuple[Any, ...], *sources: Source
) -> None:
    """One kernel, with a thread that calls `function(index, arguments)` for each index below `count`.

    `arguments` is a named tuple of numbers and contiguous tensors. The threads share nothing, so a loop on
    the CPU gives the same values.
    """
    device = next(each.device for each in arguments if isinstance(each, Tensor))
    with torch.cuda.device(device):
        arrays = with_arrays(arguments, device_array)
        kernel = compile_for_cuda(
            kernel_for_each(function), (count, arrays), Path(inspect.getfile(function)), *sources
        )
    on_current_stream(kernel, device, math.ceil(count / _BLOCK_SIZE), _BLOCK_SIZE)(count, arrays)


def with_arrays(arguments: Any, view: Callable[[Tensor], Any]) -> Any:
    return type(arguments)(*(view(each.detach()) if isinstance(each, Tensor) else each for each in arguments))


@functools.cache
def kernel_for_each(function: Callable[[int, Any], None]) -> Callable[..., None]:
    cuda = import_cuda()

    def kernel(count: int, arguments: Any) -> None:
        index = cuda.grid(1)
        if index < count:
            function(index, arguments)

    return named(kernel, function)


@functools.cache
def can_launch(device: torch.device) -> bool:
    """Whether `for_each` works on this GPU. All that use it have a slower form in torch."""
    try:
        import_cuda()
    except ConfigError:
        return False
    try:
        for_each(_clear, 1, _Trial(torch.ones(1, device=device)))
    except Exception as error:  # numba-cuda may be built for a newer driver than torch is
        logger.warning(f"numba-cuda cannot run here, so networks use only torch's kernels: {error}")
        return False
    return True


class _Trial(NamedTuple):
    values: Any


@register_jitable
def _clear(index: int, trial: _Trial) -> None:
    trial.values[index] = 0
