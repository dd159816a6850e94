"""The tensor operations that a program is made of. Nothing else can run.

The batch is the last axis, so NumPy's broadcasting rules for one environment hold unchanged. A constant has
a batch of 1. Each kernel takes its tensors, then its fixed parameters. None may raise, whatever the values:
it also runs for the environments that are in another branch.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .dtypes import TORCH_DTYPES

ROUNDINGS = ["floor", "ceil", "trunc", "round"]
_REAL_UNARY = [
    *(
        "sqrt",
        "exp",
        "exp2",
        "expm1",
        "log",
        "log2",
        "log10",
        "log1p",
        "sigmoid",
        "erf",
        "rad2deg",
        "deg2rad",
    ),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
]
_REAL_BINARY = ["div", "atan2", "hypot", "copysign", "logaddexp"]
REAL_VALUED = {*_REAL_UNARY, *_REAL_BINARY}
UNARY = ["abs", "neg", "sign", "relu", "bitwise_not", *ROUNDINGS, *_REAL_UNARY]
ON_BITS = ["bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift", "gcd"]
DIVISIONS = ["floor_divide", "remainder", "fmod"]
BINARY = [
    "add",
    "sub",
    "mul",
    "pow",
    "maximum",
    "minimum",
    "fmax",
    "fmin",
    *DIVISIONS,
    *ON_BITS,
    *_REAL_BINARY,
]
TESTS = ["isnan", "isinf", "isfinite"]
COMPARISONS = ["lt", "le", "gt", "ge", "eq", "ne"]
LOGICAL = ["logical_and", "logical_or", "logical_xor", "logical_not"]
ELEMENTWISE = {*UNARY, *BINARY, *TESTS, *COMPARISONS, *LOGICAL, "where", "cast"}


def _with_one_batch(*parts: Tensor) -> list[Tensor]:
    batch = next((part.shape[-1] for part in parts if part.shape[-1] != 1), 1)
    return [part if part.shape[-1] == batch else part.expand(*part.shape[:-1], batch) for part in parts]


def _take(values: Tensor, index: Tensor, axis: int) -> Tensor:
    values, index = _with_one_batch(values.movedim(axis, 0), index)
    # Wrapping also keeps the rows that never reach this index, or fail its check, within the array.
    index = index.remainder(len(values)).reshape(len(index), *[1] * (values.ndim - 2), index.shape[-1])
    return values.gather(0, index.expand(-1, *values.shape[1:])).movedim(0, axis)


def _put(values: Tensor, index: Tensor, new: Tensor) -> Tensor:
    values, index, new = _with_one_batch(values, index, new)
    if len(index) > 1:  # of several writes to one place the last counts, which a GPU's scatter leaves open
        order = torch.arange(len(index), device=index.device).unsqueeze(1).expand_as(index)
        last = torch.zeros_like(values, dtype=torch.long).scatter_reduce(0, index, order, "amax")
        new = new.gather(0, last.gather(0, index))
    return values.scatter(0, index, new)


def _dividing(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    def kernel(a: Tensor, b: Tensor) -> Tensor:
        if a.is_floating_point():
            return function(a, b)
        is_zero = b == 0
        return function(a, b.masked_fill(is_zero, 1)).masked_fill(is_zero, 0)  # as NumPy does

    return kernel


def _pack(*given: Any) -> Tensor:
    """Numbers and vectors of any dtypes, one after another. The length and dtype come last."""
    *parts, _, dtype = given
    rows = [part.to(TORCH_DTYPES[dtype]).reshape(-1, part.shape[-1]) for part in parts]
    return torch.cat(_with_one_batch(*rows))


KERNELS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in ELEMENTWISE if hasattr(torch, name)},
    **{name: getattr(torch, name) for name in ("sum", "prod", "amax", "amin", "any", "all", "cumsum")},
    **{name: getattr(torch, name) for name in ("select", "narrow", "permute", "argmax", "argmin", "cumprod")},
    **{name: _dividing(getattr(torch, name)) for name in DIVISIONS},
    "pairwise_sum": torch.sum,
    "left_shift": torch.bitwise_left_shift,
    "right_shift": torch.bitwise_right_shift,
    "pow": lambda a, b: a.pow(b if b.is_floating_point() else b.clamp(min=0)),
    "sign": lambda values: torch.where(values.isnan(), values, values.sign()),
    "cast": lambda values, dtype, *_: values.to(TORCH_DTYPES[dtype]),
    "sort": lambda values, axis: values.sort(axis).values,
    "argsort": lambda values, axis: values.argsort(dim=axis, stable=True),
    "reshape": lambda values, shape: values.reshape(*shape, values.shape[-1]),
    "expand": lambda values, shape: values.expand(*shape, values.shape[-1]),
    "stack": lambda *parts: torch.stack(_with_one_batch(*parts)),
    "concatenate": lambda *parts: torch.cat(_with_one_batch(*parts)),
    "pack": _pack,
    "take": _take,
    "put": _put,
}
