"""Matrix products, by our own kernel where that is faster than torch's BLAS.

On AMD's processors MKL leaves AVX-512 unused, and takes twice as long.
"""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import torch
from llvmlite import binding
from numba import float32, prange
from torch import Tensor

from . import lanes
from .jit import borrowing, cpu_kernel, kernel_threads
from .lanes import LANES, WIDEST, add_product

_BEATS_BLAS = (
    LANES == WIDEST and binding.get_host_cpu_name().startswith("znver") and torch.backends.mkl.is_available()
)
_FEWEST_TERMS = 2**21  # below that, the call costs more than it saves


def product(left: Tensor, right: Tensor, bias: Tensor | None = None, out: Tensor | None = None) -> Tensor:
    """left @ right + bias, of two matrices or two stacks of them, outside autograd."""
    if _kernel_is_faster(left, right):
        return product_by_kernel(left, right, bias, out)
    if bias is None:
        return (torch.bmm if left.ndim == 3 else torch.mm)(left, right, out=out)
    return (torch.baddbmm if left.ndim == 3 else torch.addmm)(bias, left, right, out=out)


def _kernel_is_faster(left: Tensor, right: Tensor) -> bool:
    width = right.shape[-1]
    return (
        _BEATS_BLAS
        and left.shape[-2] * left.shape[-1] * width >= _FEWEST_TERMS
        and width % WIDEST == 0
        and left.is_cpu
        and left.dtype == torch.float32
        and torch.get_num_threads() <= right.numel() // (right.shape[-2] * WIDEST)  # a panel for each
    )


def product_by_kernel(left: Tensor, right: Tensor, bias: Tensor | None, out: Tensor | None) -> Tensor:
    *members, depth, width = right.shape
    total = left.new_empty(*left.shape[:-1], width) if out is None or out.stride(-1) != 1 else out
    total.zero_() if bias is None else total.copy_(bias)
    stacks = (each.numpy() if members else each.numpy()[None] for each in (total, left, right))
    _kernel()(*stacks, left.new_empty(kernel_threads(), depth, WIDEST).numpy())
    return total if out is None or out is total else out.copy_(total)


@borrowing()
def _add_panel(total: np.ndarray, left: np.ndarray, right: np.ndarray, panel: np.ndarray) -> None:
    """The copy puts `right` in order, also if it was transposed, and keeps it in the cache."""
    for row in range(len(panel)):
        for column in range(WIDEST):
            panel[row, column] = right[row, column]
    add_product(total, left, panel)


def _add_products(total: np.ndarray, left: np.ndarray, right: np.ndarray, panels: np.ndarray) -> None:
    for thread in prange(len(panels)):
        for task in range(thread, len(total) * total.shape[2] // WIDEST, len(panels)):
            member, start = task % len(total), task // len(total) * WIDEST
            end = start + WIDEST
            _add_panel(total[member, :, start:end], left[member], right[member, :, start:end], panels[thread])


@functools.cache
def _kernel() -> Any:
    """Compiled for any strides. Left to itself, numba would compile it again for each layout."""
    kernel = cpu_kernel(_add_products, Path(lanes.__file__), parallel=True)
    kernel.compile((float32[:, :, :], float32[:, :, :], float32[:, :, :], float32[:, :, ::1]))
    kernel.disable_compile()
    return kernel
