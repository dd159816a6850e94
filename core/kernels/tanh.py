"""A faster tanh for the CPU, where torch's costs as much as the matrix product before it."""

from typing import Any

import numpy as np
import torch
from numba import prange
from numba.extending import register_jitable
from torch import Tensor

from .jit import cpu_kernel, kernel_threads

_SMALLEST_WORTHWHILE = 8192  # elements; below this the call costs more than it saves
_BLOCK = 2048


def tanh_(values: Tensor) -> Tensor:
    """`values.tanh_()`, to within 1e-6."""
    if (
        values.device.type != "cpu"
        or torch.compiler.is_compiling()
        or values.numel() < _SMALLEST_WORTHWHILE
        or values.dtype != torch.float32
        or not values.is_contiguous()
    ):
        return values.tanh_()
    result: Tensor = _Tanh.apply(values) if values.requires_grad else _overwrite(values)
    return result


class _Tanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        _overwrite(values.detach())
        ctx.mark_dirty(values)
        ctx.save_for_backward(values)
        return values

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        result: Tensor = torch.ops.aten.tanh_backward(gradient, *ctx.saved_tensors)
        return result


def _overwrite(values: Tensor) -> Tensor:
    kernel_threads()
    _kernel(values.numpy().reshape(-1))
    return values


@register_jitable(error_model="numpy")
def fast_tanh(value: np.float32) -> np.float32:
    """Lambert's continued fraction for t = tanh(x / 2), then 2t / (1 + t²). With no exp, it vectorises."""
    f = np.float32
    half = f(0.5) * value
    half = f(4.5) if half > f(4.5) else half
    half = f(-4.5) if half < f(-4.5) else half
    square = half * half
    above = half * (f(135135) + square * (f(17325) + square * (f(378) + square)))
    below = f(135135) + square * (f(62370) + square * (f(3150) + square * f(28)))
    return f(2) * above * below / (above * above + below * below)


def _kernel_source(values: np.ndarray) -> None:
    for block in prange((len(values) + _BLOCK - 1) // _BLOCK):
        part = values[block * _BLOCK : (block + 1) * _BLOCK]
        for i in range(len(part)):
            part[i] = fast_tanh(part[i])


_kernel = cpu_kernel(_kernel_source, parallel=True)
