"""The same kernels over NumPy arrays, for the CPU: a small operation costs torch more in overhead."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from .kernels import ELEMENTWISE, KERNELS


def _through_torch(kernel: Callable[..., torch.Tensor]) -> Callable[..., np.ndarray]:
    return lambda values: kernel(torch.from_numpy(values.copy())).numpy()


def _batch(parts: Sequence[np.ndarray]) -> int:
    for part in parts:
        if part.shape[-1] != 1:
            return int(part.shape[-1])
    return 1


def _sum(values: np.ndarray, axis: int) -> np.ndarray:
    """One by one. Left to itself, NumPy would add a batch of one in pairs."""
    is_alone = values.size == len(values) > 0
    return np.add.accumulate(values, axis)[-1] if is_alone else np.add.reduce(values, axis)


def _stack(*parts: np.ndarray) -> np.ndarray:
    result = np.empty((len(parts), *parts[0].shape[:-1], _batch(parts)), parts[0].dtype)
    for index, part in enumerate(parts):
        result[index] = part
    return result


def _concatenate(*parts: np.ndarray) -> np.ndarray:
    result, at = np.empty((sum(map(len, parts)), *parts[0].shape[1:-1], _batch(parts)), parts[0].dtype), 0
    for part in parts:
        result[at : at + len(part)] = part
        at += len(part)
    return result


def _pack(*given: Any) -> np.ndarray:
    *parts, length, dtype = given
    result, at = np.empty((length, _batch(parts)), dtype), 0
    for part in parts:
        end = at + (len(part) if part.ndim > 1 else 1)
        result[at:end], at = part, end
    return result


def _take(values: np.ndarray, index: np.ndarray, axis: int) -> np.ndarray:
    index = index % values.shape[axis]
    if index.shape[-1] == 1:
        return values.take(index[:, 0], axis)
    shape = [len(index) if at == axis else 1 for at in range(values.ndim - 1)]
    return np.take_along_axis(values, index.reshape(*shape, index.shape[-1]), axis)


def _put(values: np.ndarray, index: np.ndarray, new: np.ndarray) -> np.ndarray:
    result = np.empty((len(values), _batch((values, index, new))), values.dtype)
    result[:] = values
    if index.shape[-1] == 1:
        result[index[:, 0]] = new
    else:
        result[index, np.arange(index.shape[-1])] = new
    return result


HOST_KERNELS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ELEMENTWISE if name != "cast" and hasattr(np, name)},
    **{
        name: getattr(np, f"arc{name[1:]}")
        for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh", "atan2")
    },
    **{name: getattr(np, name) for name in ("argmax", "argmin", "cumsum", "cumprod", "sort")},
    **{name: _through_torch(KERNELS[name]) for name in ("sigmoid", "erf")},
    **{"neg": np.negative, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "round": np.rint},
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal, "bitwise_not": np.invert},
    **{
        "sum": _sum,
        "pairwise_sum": lambda values, axis: np.add.reduce(np.ascontiguousarray(values.T), 1),
        "prod": np.multiply.reduce,
        "amax": np.maximum.reduce,
        "amin": np.minimum.reduce,
    },
    **{"any": np.logical_or.reduce, "all": np.logical_and.reduce, "permute": np.transpose},
    "pow": lambda a, b: np.power(a, b if b.dtype.kind == "f" else np.maximum(b, 0)),
    "relu": lambda values: np.maximum(values, 0),
    "cast": lambda values, dtype, *_: values.astype(dtype),
    "argsort": lambda values, axis: values.argsort(axis, kind="stable"),
    "select": lambda values, axis, index: values[(slice(None),) * axis + (index,)],
    "narrow": lambda values, axis, start, count: values[
        (slice(None),) * axis + (slice(start, start + count),)
    ],
    "reshape": lambda values, shape: values.reshape(*shape, values.shape[-1]),
    "expand": lambda values, shape: np.full((*shape, values.shape[-1]), values),
    "stack": _stack,
    "concatenate": _concatenate,
    "pack": _pack,
    "take": _take,
    "put": _put,
}
