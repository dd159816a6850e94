"""The range that a value is sure to lie in, unless it is NaN. A check that cannot fail is then left out."""

import functools
import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from .dtypes import DType

Bounds: TypeAlias = tuple[float, float]

_ANY = (-math.inf, math.inf)
_OF_THEIR_ARGUMENT = {
    "alias",
    "select",
    "narrow",
    "reshape",
    "expand",
    "permute",
    "take",
    "sort",
    "amax",
    "amin",
}
_FIXED: dict[str, Bounds] = {
    **dict.fromkeys(("sin", "cos", "tanh", "sign", "erf"), (-1, 1)),
    **dict.fromkeys(("hypot", "relu"), (0, math.inf)),
    "sigmoid": (0, 1),
}


@functools.cache
def of_dtype(dtype: DType) -> Bounds:
    if dtype.kind in "bf":
        return (0, 1) if dtype.kind == "b" else _ANY
    return float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)


def of_result(op: str, args: Sequence[Bounds], dtype: DType, length: int, is_square: bool) -> Bounds:
    """`length` is that of the first argument's first axis."""
    lowest, highest = of_dtype(dtype)
    if dtype.kind == "b" or (dtype.kind == "f" and dtype.itemsize < 8):  # those round past any bound
        return lowest, highest
    low, high = _unlimited(op, args, length, dtype.kind != "f")
    if not lowest <= low <= high <= highest:  # whole numbers wrap around, and inf - inf is NaN
        low, high = lowest, highest
    return max(low, 0) if is_square and dtype.kind == "f" else low, high


def _unlimited(op: str, args: Sequence[Bounds], length: int, is_whole: bool) -> Bounds:
    (low, high), (other_low, other_high) = args[0], args[-1]
    match op:
        case _ if op in _OF_THEIR_ARGUMENT:
            return low, high
        case "cast" if not is_whole:
            return low, high
        case "cast" | "floor" | "ceil" | "trunc" | "round":
            return float(np.floor(low)), float(np.ceil(high))
        case "where":
            return _hull(args[1:])
        case "stack" | "concatenate":
            return _hull(args)
        case "put":
            return _hull([args[0], args[2]])
        case "add":
            return low + other_low, high + other_high
        case "sub":
            return low - other_high, high - other_low
        case "neg":
            return -high, -low
        case "abs":
            return max(low, -high, 0), max(-low, high)
        case "mul":
            products = [a * b if a and b else 0 for a in args[0] for b in args[1]]
            return min(products), max(products)
        case "div" if other_low > 0:
            return -math.inf if low < 0 else 0, math.inf if high > 0 else 0
        case "maximum":
            return max(low, other_low), max(high, other_high)
        case "minimum":
            return min(low, other_low), min(high, other_high)
        case "fmax":  # its first argument is returned where the second is NaN
            return low if low == high else min(low, other_low), max(high, other_high)
        case "fmin":
            return min(low, other_low), high if low == high else max(high, other_high)
        case "remainder" if other_low > 0:
            return 0, other_high - is_whole
        case "floor_divide" | "right_shift" if is_whole and other_low >= 0:
            return min(low, 0), max(high, 0)
        case "bitwise_and" if max(low, other_low) >= 0:
            return 0, min(top for bottom, top in args if bottom >= 0)
        case "bitwise_or" | "bitwise_xor" if min(low, other_low) >= 0:
            return 0, high + other_high
        case "sum" | "pairwise_sum" if length:
            return low * length, high * length
        case "argmax" | "argmin":
            return 0, length - 1
        case "sqrt":
            return math.sqrt(max(low, 0)), math.sqrt(max(high, 0))
        case "exp":
            return 0, 1 if high <= 0 else math.inf
    return _FIXED.get(op, _ANY)


def _hull(parts: Sequence[Bounds]) -> Bounds:
    return min(low for low, _ in parts), max(high for _, high in parts)
