"""A linear layer over one-hot inputs that, on a CPU, never builds them."""

import itertools
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor, nn

from .jit import borrowing, cpu_kernel, kernel_threads

_ROWS_PER_THREAD = 128  # smaller batches finish before a second thread has started


class OneHotLinear(nn.Module):
    """`one_hot(codes) @ weight`, for codes of shape (batch, len(sizes)) that count from 0."""

    offsets: Tensor
    largest: Tensor

    def __init__(self, sizes: tuple[int, ...], weight: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight.contiguous())
        self.register_buffer(
            "offsets", torch.tensor([0, *itertools.accumulate(sizes[:-1])]), persistent=False
        )
        self.register_buffer("largest", torch.tensor(sizes) - 1, persistent=False)

    def forward(self, codes: Tensor) -> Tensor:
        if codes.device.type == "cpu" and codes.dtype == torch.uint8 and not torch.compiler.is_compiling():
            result: Tensor = _SummedRows.apply(self.weight, codes.contiguous(), self.offsets, self.largest)
            return result
        rows = codes.long().clamp(min=0).minimum(self.largest) + self.offsets
        if len(self.weight) > 32 * len(self.offsets):  # so sparse that a matmul would be slower
            return nn.functional.embedding(rows, self.weight).sum(1)
        return self.weight.new_zeros(codes.shape[0], len(self.weight)).scatter_(1, rows, 1.0) @ self.weight


class _SummedRows(torch.autograd.Function):
    """Most codes of a grid are 0, so start from the all-zero input and add what the other codes change."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, codes: Tensor, offsets: Tensor, largest: Tensor) -> Tensor:
        ctx.inputs = (codes.numpy(), offsets.numpy(), largest.numpy())
        ctx.shape = weight.shape
        ctx.chunks = max(1, min(kernel_threads(), len(codes) // _ROWS_PER_THREAD))
        output = weight.new_empty(len(codes), weight.shape[1])
        _sum_rows(*ctx.inputs, weight.detach().numpy(), ctx.chunks, output.numpy())
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        partial = gradient.new_zeros(ctx.chunks, *ctx.shape)
        _scatter_gradient(*ctx.inputs, gradient.contiguous().numpy(), partial.numpy())
        return partial.sum(0), None, None, None


@borrowing()
def nonzero_rows(codes: np.ndarray, offsets: np.ndarray, largest: np.ndarray, rows: np.ndarray) -> int:
    """Lists the weight rows of the codes above 0, without a branch, since none could be predicted."""
    count = 0
    for column in range(len(codes)):
        code = min(codes[column], largest[column])
        rows[np.uint64(count)] = offsets[column] + code
        count += code > 0
    return count


@borrowing()
def fill_changes(
    weight: np.ndarray, offsets: np.ndarray, largest: np.ndarray, base: np.ndarray, change: np.ndarray
) -> None:
    """Adds the output for all-zero codes to `base`, and writes what each other code changes in that."""
    for column in range(len(offsets)):
        zero = np.uint64(offsets[column])
        for unit in range(len(base)):
            base[unit] += weight[zero, unit]
        for code in range(largest[column] + 1):
            row = zero + np.uint64(code)
            for unit in range(len(base)):
                change[row, unit] = weight[row, unit] - weight[zero, unit]


@borrowing()
def fill_zero_codes(sums: np.ndarray, offsets: np.ndarray, largest: np.ndarray, total: np.ndarray) -> None:
    """Of the `total` gradient, code 0 gets whatever the other codes of its column did not."""
    for column in range(len(offsets)):
        zero = np.uint64(offsets[column])
        for unit in range(len(total)):
            sums[zero, unit] = total[unit]
        for code in range(1, largest[column] + 1):
            row = zero + np.uint64(code)
            for unit in range(len(total)):
                sums[zero, unit] -= sums[row, unit]


def _sum_rows_source(
    codes: np.ndarray,
    offsets: np.ndarray,
    largest: np.ndarray,
    weight: np.ndarray,
    chunks: int,
    output: np.ndarray,
) -> None:
    batch, width = output.shape
    base, change = np.zeros(width, np.float32), np.empty_like(weight)
    fill_changes(weight, offsets, largest, base, change)
    for chunk in prange(chunks):
        rows = np.empty(len(offsets) + 4, np.uint64)
        for sample in range(batch * chunk // chunks, batch * (chunk + 1) // chunks):
            count = nonzero_rows(codes[sample], offsets, largest, rows)
            for spare in range(4):
                rows[count + spare] = 0  # row 0 of `change` is all zeros
            for unit in range(width):
                output[sample, unit] = base[unit]
            for k in range(0, count, 4):
                a, b, c, d = rows[k], rows[k + 1], rows[k + 2], rows[k + 3]
                for unit in range(width):
                    output[sample, unit] += (
                        change[a, unit] + change[b, unit] + change[c, unit] + change[d, unit]
                    )


def _scatter_gradient_source(
    codes: np.ndarray, offsets: np.ndarray, largest: np.ndarray, gradient: np.ndarray, partial: np.ndarray
) -> None:
    (batch, width), chunks = gradient.shape, len(partial)
    for chunk in prange(chunks):
        rows, total, sums = np.empty(len(offsets), np.uint64), np.zeros(width, np.float32), partial[chunk]
        for sample in range(batch * chunk // chunks, batch * (chunk + 1) // chunks):
            for unit in range(width):
                total[unit] += gradient[sample, unit]
            for k in range(nonzero_rows(codes[sample], offsets, largest, rows)):
                row = rows[k]
                for unit in range(width):
                    sums[row, unit] += gradient[sample, unit]
        fill_zero_codes(sums, offsets, largest, total)


_sum_rows = cpu_kernel(_sum_rows_source, parallel=True)
_scatter_gradient = cpu_kernel(_scatter_gradient_source, parallel=True)
