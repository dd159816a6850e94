"""The same kernels over NumPy arrays, for the CPU: a small operation costs torch more in overhead."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .kernels import KERNELS, LOGICAL, TESTS

_SAME_NAME = (
    "abs",
    "sqrt",
    "exp",
    "log",
    "sin",
    "cos",
    "tanh",
    "floor",
    "ceil",
    "trunc",
    "add",
    "maximum",
    "minimum",
)


def _through_torch(kernel: Callable[..., torch.Tensor]) -> Callable[..., np.ndarray]:
    return lambda *args: kernel(
        *[torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in args]
    ).numpy()


def _stack(*parts: np.ndarray) -> np.ndarray:
    batch = next((part.shape[-1] for part in parts if part.shape[-1] != 1), 1)
    result = np.empty((len(parts), *parts[0].shape[:-1], batch), parts[0].dtype)
    for index, part in enumerate(parts):
        result[index] = part
    return result


HOST_KERNELS: dict[str, Callable[..., Any]] = {
    **{name: _through_torch(kernel) for name, kernel in KERNELS.items()},
    **{name: getattr(np, name) for name in (*_SAME_NAME, *LOGICAL, *TESTS, "where")},
    **{"neg": np.negative, "sub": np.subtract, "mul": np.multiply, "div": np.divide},
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal},
    **{"sum": np.add.reduce, "amax": np.maximum.reduce, "amin": np.minimum.reduce},
    **{"any": np.logical_or.reduce, "all": np.logical_and.reduce},
    "float": lambda values: values.astype(np.float32),
    "select": lambda values, axis, index: values[(slice(None),) * axis + (index,)],
    "narrow": lambda values, axis, start, count: values[
        (slice(None),) * axis + (slice(start, start + count),)
    ],
    "reshape": lambda values, shape: values.reshape(*shape, values.shape[-1]),
    "stack": _stack,
}
