"""Comparing what plain environments return."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def same_values(first: Any, second: Any) -> bool:
    """Whether two nests of dicts, tuples, arrays and strings are equal. NaN equals NaN."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(same_values(first[key], second[key]) for key in first)
    if isinstance(first, tuple | list) and isinstance(second, tuple | list):
        return len(first) == len(second) and all(map(same_values, first, second))
    first, second = np.asarray(first), np.asarray(second)
    return np.array_equal(first, second, equal_nan=first.dtype.kind == second.dtype.kind == "f")
