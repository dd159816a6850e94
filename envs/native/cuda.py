"""Compiling and launching CUDA kernels on torch's tensors and streams, through numba-cuda."""

import contextlib
import functools
import importlib.metadata
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.errors import missing_extra
from ...core.kernels.cache import cache_on_disk
from .task import FOLDER, Task
from .user_code import UserCode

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


def compile_for_cuda(function: Callable[..., None], task: Task, arguments: tuple[Any, ...]) -> Any:
    """A kernel of `task` for the current GPU. It compiles now, since a graph's capture would not allow it."""
    kernel = import_cuda().jit(function)
    types = tuple(map(kernel.typeof_pyval, arguments))
    code = None if task.is_built_in else UserCode(function, params=task.params)
    digest = code.digest if code else ""
    key = function, digest, types, torch.cuda.current_device()
    if key not in _compiled:
        cache_on_disk(
            kernel, FOLDER, *task.sources, version=importlib.metadata.version("numba-cuda") + digest
        )
        with code.compiling(boundscheck=False) if code else contextlib.nullcontext():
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
