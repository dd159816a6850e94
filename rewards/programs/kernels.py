"""The tensor operations that a program is made of. Nothing else can run.

The batch is the last axis, so NumPy's broadcasting rules for one environment hold unchanged. A constant has
a batch of 1. Each kernel takes its tensors, then its fixed parameters.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

UNARY = [
    *("abs", "neg", "sign", "sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "reciprocal"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("floor", "ceil", "trunc", "round", "sigmoid", "relu", "erf", "rad2deg", "deg2rad"),
]
BINARY = [
    *("add", "sub", "mul", "div", "pow", "floor_divide", "remainder", "fmod"),
    *("maximum", "minimum", "fmax", "fmin", "atan2", "hypot", "copysign", "logaddexp"),
]
TESTS = ["isnan", "isinf", "isfinite"]
COMPARISONS = ["lt", "le", "gt", "ge", "eq", "ne"]
LOGICAL = ["logical_and", "logical_or", "logical_xor", "logical_not"]


def _with_one_batch(*parts: Tensor) -> list[Tensor]:
    batch = next((part.shape[-1] for part in parts if part.shape[-1] != 1), 1)
    return [part if part.shape[-1] == batch else part.expand(*part.shape[:-1], batch) for part in parts]


def _take(values: Tensor, index: Tensor, axis: int) -> Tensor:
    values, index = _with_one_batch(values.movedim(axis, 0), index)
    # Wrapping also keeps the rows that never reach this index, or fail its check, within the array.
    index = index.long().remainder(len(values)).view(len(index), *[1] * (values.ndim - 2), index.shape[-1])
    return values.gather(0, index.expand(-1, *values.shape[1:])).movedim(0, axis)


def _put(values: Tensor, index: Tensor, new: Tensor) -> Tensor:
    values, index, new = _with_one_batch(values, index, new)
    return values.scatter(0, index.long(), new)


def _on_whole_numbers(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda a, b: function(a.long(), b.long()).to(a.dtype)


KERNELS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in (*UNARY, *BINARY, *TESTS, *COMPARISONS, *LOGICAL)},
    **{name: getattr(torch, name) for name in ("sum", "prod", "amax", "amin", "any", "all", "cumsum")},
    **{name: getattr(torch, name) for name in ("where", "select", "narrow", "permute")},
    **{
        f"bitwise_{name}": _on_whole_numbers(getattr(torch, f"bitwise_{name}"))
        for name in ("and", "or", "xor")
    },
    "float": Tensor.float,
    "argmax": lambda values, axis: values.argmax(axis).to(values.dtype),
    "argmin": lambda values, axis: values.argmin(axis).to(values.dtype),
    "sort": lambda values, axis: values.sort(axis).values,
    "argsort": lambda values, axis: values.argsort(dim=axis, stable=True).to(values.dtype),
    "reshape": lambda values, shape: values.reshape(*shape, values.shape[-1]),
    "expand": lambda values, shape: values.expand(*shape, values.shape[-1]),
    "stack": lambda *parts: torch.stack(_with_one_batch(*parts)),
    "concatenate": lambda *parts: torch.cat(_with_one_batch(*parts)),
    "take": _take,
    "put": _put,
}
