"""The types of numbers, and how Python, NumPy and torch each combine them."""

import enum
import functools
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

DType: TypeAlias = np.dtype[Any]

_IN_TORCH = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
EMULATED: dict[DType, int] = {
    np.dtype("uint16"): 2**16 - 1,
    np.dtype("uint32"): 2**32 - 1,
    np.dtype("uint64"): -1,
}
"""Torch has no arithmetic for these. It holds them as int64, of which only these bits are kept."""
NAMES = (*_IN_TORCH, *(dtype.name for dtype in EMULATED))
_FROM_TORCH: dict[torch.dtype, DType] = {getattr(torch, name): np.dtype(name) for name in _IN_TORCH}
TORCH_DTYPES = {ours: theirs for theirs, ours in _FROM_TORCH.items()} | dict.fromkeys(EMULATED, torch.int64)
BOOL: DType = np.dtype(np.bool_)
INT: DType = np.dtype(np.int64)
UNSIGNED: DType = np.dtype(np.uint64)
FLOAT: DType = np.dtype(np.float64)
FLOAT32: DType = np.dtype(np.float32)


class Origin(enum.IntEnum):
    """Whose rules a value follows. Where several meet, the last of these wins."""

    PYTHON = 0
    NUMPY = 1
    TORCH = 2


class Type(NamedTuple):
    dtype: DType
    origin: Origin


def category(dtype: DType) -> int:
    """0 for truth values, 1 for whole numbers and 2 for real ones."""
    return {"b": 0, "f": 2}.get(dtype.kind, 1)


@functools.cache
def promoted(operands: tuple[tuple[Type, bool], ...]) -> DType:
    """The dtype in which operands meet. Each is given by its type, and whether it has axes."""
    if all(each.origin != Origin.TORCH for each, _ in operands):
        # A Python number takes the width of what it meets, so NumPy must see it as a number.
        return np.result_type(
            *(
                each.dtype.type(0).item() if each.origin == Origin.PYTHON else each.dtype
                for each, _ in operands
            )
        )
    # In torch, tensors with axes decide; those without, and then numbers, count only if of a higher category.
    tensors = [each.dtype for each, has_axes in operands if has_axes]
    scalars = [each.dtype for each, has_axes in operands if not has_axes and each.origin == Origin.TORCH]
    numbers = [
        default(each.dtype, Origin.TORCH)
        for each, has_axes in operands
        if not has_axes and each.origin != Origin.TORCH
    ]
    result, *others = (
        functools.reduce(_promoted_in_torch, group) for group in (tensors, scalars, numbers) if group
    )
    for other in others:
        if category(other) > category(result):
            result = _promoted_in_torch(result, other)
    return result


def default(dtype: DType, origin: Origin) -> DType:
    """The dtype of an array that is made from Python's numbers of that dtype."""
    return FLOAT32 if origin == Origin.TORCH and dtype.kind == "f" else dtype


def of_total(kind: Type) -> DType:
    """The dtype of a sum or a product."""
    if kind.dtype.kind == "f":
        return kind.dtype
    return UNSIGNED if kind.dtype.kind == "u" and kind.origin == Origin.NUMPY else INT


def as_real(dtype: DType, origin: Origin) -> DType:
    """The dtype of a function such as `exp`."""
    if dtype.kind == "f":
        return dtype
    return np.result_type(dtype, np.float16) if origin == Origin.NUMPY else default(FLOAT, origin)


def _promoted_in_torch(a: DType, b: DType) -> DType:
    return _FROM_TORCH[torch.promote_types(TORCH_DTYPES[a], TORCH_DTYPES[b])]
