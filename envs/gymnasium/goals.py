"""Calling an environment's goal functions on batches, whether or not they were written for batches."""

import dis
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

FUNCTIONS = ("compute_reward", "compute_terminated")


def reads_info(function: Callable[..., Any] | None) -> bool:
    """False only if the function's code never mentions its third argument, which spares storing infos."""
    if function is None:
        return False
    code = getattr(function, "__code__", None)
    position = 2 + inspect.ismethod(function)
    if code is None or code.co_argcount <= position:
        return True
    name = code.co_varnames[position]
    mentions = (each.argval for each in dis.get_instructions(code))
    return any(name in each if isinstance(each, tuple) else each == name for each in mentions)


class GoalFunction:
    """`compute_reward` or `compute_terminated`. It gets whole batches once it has shown that it can."""

    def __init__(self, function: Callable[..., Any] | None) -> None:
        self._function = function
        self._takes_batches: bool | None = None

    def __call__(
        self, achieved: np.ndarray, desired: np.ndarray, infos: Sequence[Mapping[str, Any]] | None
    ) -> np.ndarray:
        function, count = self._function, len(achieved)
        if function is None or count == 0:
            return np.zeros(count)
        if infos is not None:  # one batch cannot show that a function would heed every key of an info
            steps = zip(achieved, desired, infos, strict=True)
            return np.array([function(*each) for each in steps], np.float64).reshape(count)
        if self._takes_batches:
            return np.asarray(function(achieved, desired, np.full(count, {})), np.float64).reshape(count)
        rows = np.array([function(*goals, {}) for goals in zip(achieved, desired, strict=True)], np.float64)
        rows = rows.reshape(count)
        # With one row, or as many as a goal has elements, the right shape could be a coincidence.
        if self._takes_batches is None and count not in (1, *achieved.shape[1:]):
            try:
                batch = np.asarray(function(achieved, desired, np.full(count, {})), np.float64)
                self._takes_batches = batch.shape == rows.shape and np.allclose(batch, rows)
            except Exception:
                self._takes_batches = False
        return rows
