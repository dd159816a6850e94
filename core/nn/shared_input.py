"""On a GPU, the first layers of networks that read the same codes, as one sparse layer.

Its weight has a row for each dense input, one for the bias, and one for each code. The forward pass adds up
rows. Only for the gradient are the one-hot inputs built, once for all networks, since atomic additions would
round differently in every run.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from ..kernels import cuda
from .features import Features
from .networks import InputLayer

_UNITS_PER_THREAD = 4  # which share the work of finding their rows


class _Sparse(NamedTuple):
    dense: Any
    codes: Any
    offsets: Any
    largest: Any
    weight: Any
    result: Any


@register_jitable(forceinline=True)
def _weight_row(layer: _Sparse, row: int, column: int) -> int:
    code = max(0, min(np.int64(layer.codes[row, column]), layer.largest[column]))
    return layer.dense.shape[1] + 1 + layer.offsets[column] + code


@register_jitable
def sum_rows(index: int, layer: _Sparse) -> None:
    weight, width, inputs = layer.weight, layer.weight.shape[1], layer.dense.shape[1]
    threads = (width + _UNITS_PER_THREAD - 1) // _UNITS_PER_THREAD
    row, a = index // threads, index % threads
    # A unit beyond the last repeats the first.
    b = a + threads if a + threads < width else a
    c = a + 2 * threads if a + 2 * threads < width else a
    d = a + 3 * threads if a + 3 * threads < width else a
    of_a, of_b, of_c, of_d = weight[inputs, a], weight[inputs, b], weight[inputs, c], weight[inputs, d]
    for column in range(inputs + layer.codes.shape[1]):
        source, value = column, np.float32(1)
        if column < inputs:
            value = layer.dense[row, column]
        else:
            source = _weight_row(layer, row, column - inputs)
        of_a, of_b = of_a + value * weight[source, a], of_b + value * weight[source, b]
        of_c, of_d = of_c + value * weight[source, c], of_d + value * weight[source, d]
    layer.result[row, a], layer.result[row, b], layer.result[row, c], layer.result[row, d] = (
        of_a,
        of_b,
        of_c,
        of_d,
    )


@register_jitable
def fill_inputs(index: int, layer: _Sparse) -> None:
    """`result` starts as zeros."""
    inputs = layer.dense.shape[1]
    row, column = index // (inputs + 1 + layer.codes.shape[1]), index % (inputs + 1 + layer.codes.shape[1])
    if column < inputs:
        layer.result[row, column] = layer.dense[row, column]
    else:
        layer.result[row, inputs if column == inputs else _weight_row(layer, row, column - inputs - 1)] = 1


class _SparseLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, layer: _Sparse) -> Tensor:
        (rows, columns), width, layer = layer.codes.shape, weight.shape[1], layer._replace(weight=weight)
        result = weight.new_empty(rows, width)
        cuda.for_each(sum_rows, rows * -(-width // _UNITS_PER_THREAD), layer._replace(result=result))
        if (
            weight.requires_grad
        ):  # here, since autograd has a thread of its own, which numba-cuda does not know
            ctx.inputs = weight.new_zeros(rows, len(weight))
            count = rows * (layer.dense.shape[1] + 1 + columns)
            cuda.for_each(fill_inputs, count, layer._replace(result=ctx.inputs))
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.inputs.T @ gradient, None


def can_share(features: Sequence[Features]) -> bool:
    dense, codes = features[0][:2]
    return (
        len(codes) == 1
        and codes[0].is_cuda
        and len(codes[0]) > 0
        and all(each.dense is dense and each.codes[0] is codes[0] for each in features)
        and (dense is None or (dense.dtype is torch.float32 and not dense.requires_grad))
        and cuda.can_launch(codes[0].device)
    )


def shared_sums(layers: Sequence[InputLayer], features: Features) -> Tensor:
    """`torch.cat([layer(features) for layer in layers], 1)`, where they `can_share`."""
    table: Any = layers[0].tables[0]
    parts = [(layer.weight, layer.bias[None], layer.tables[0].get_parameter("weight")) for layer in layers]
    weights = [torch.cat([each for each in own if each is not None]) for own in parts]
    weight, codes = torch.cat(weights, 1) if len(weights) > 1 else weights[0], features.codes[0].contiguous()
    dense = weight.new_empty(len(codes), 0) if features.dense is None else features.dense.contiguous()
    sums: Tensor = _SparseLinear.apply(
        weight, _Sparse(dense, codes, table.offsets, table.largest, None, None)
    )
    return sums
