"""The spaces of a dataset whose source does not give them."""

from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from ..actions import ActionSpec
from ..errors import ConfigError
from ..tree import Tree
from .guards import first_row, is_fractional, needs_float64
from .record import Origin, Record

Space: TypeAlias = gym.Space[Any]
_MOST_SPARSE_CHOICES = 64
_FORMS = (
    "continuous, discrete, the number of choices, [LOW,HIGH] or, in Python, a space from gymnasium.spaces"
)


def infer_observations(values: Tree, *, may_widen: bool) -> Space:
    """With `may_widen`, an array that float32 would flatten gets a float64 space."""
    if isinstance(values, dict):
        return spaces.Dict(
            {key: infer_observations(each, may_widen=may_widen) for key, each in values.items()}
        )
    if isinstance(values, tuple):
        return spaces.Tuple(infer_observations(each, may_widen=may_widen) for each in values)
    if values.dtype == np.uint8 and values.ndim > 2:
        return spaces.Box(0, 255, values.shape[1:], np.uint8)
    dtype = np.float64 if may_widen and needs_float64(values) else np.float32
    return spaces.Box(-np.inf, np.inf, values.shape[1:] or (1,), dtype)


def infer_actions(record: Record) -> Space:
    """Real numbers are amounts and integers are choices, unless few of many choices ever occur."""
    values = record.action
    if values.dtype.kind == "f":
        return _range(values)
    for column in values.reshape(len(values), -1).T:
        choices = int(column.max()) - min(int(column.min()), 0) + 1
        if choices > _MOST_SPARSE_CHOICES and 2 * (seen := len(np.unique(column))) < choices:
            raise ConfigError(
                f"{record.origin.name}: {record.origin.label(('action',))} holds integers, but only "
                f"{seen:,} of {choices:,} such choices occur. Say whether they are amounts or choices, with "
                "columns.action_space=continuous or columns.action_space=discrete."
            )
    return _choices(values)


def declared_actions(declared: Any, values: np.ndarray) -> Space:
    """The space that `action_space` describes. What it leaves open follows the logged `values`."""
    if isinstance(declared, gym.Space):
        return declared
    if isinstance(declared, str) and declared.lower() in ("continuous", "discrete"):
        return _range(values) if declared.lower() == "continuous" else _choices(values)
    if isinstance(declared, int) and not isinstance(declared, bool) and declared > 0:
        is_single = values.size == len(values)
        return (
            spaces.Discrete(declared)
            if is_single
            else spaces.MultiDiscrete(np.full(values.shape[1:], declared))
        )
    shape = values.shape[1:] or (1,)
    try:
        if isinstance(declared, list | tuple):
            low, high = (np.broadcast_to(np.array(bound, np.float64), shape) for bound in declared)
            if (low <= high).all():
                return _box(np.stack([low, high]))
    except (TypeError, ValueError):
        pass
    raise ConfigError(
        f"action_space must be {_FORMS}. A bound is one number, or one for each of the action's "
        f"{np.prod(shape)}; got {declared!r}."
    )


def require_same_kind(name: str, declared: Space, given: Space) -> None:
    if ActionSpec.of(declared).continuous != ActionSpec.of(given).continuous:
        raise ConfigError(
            f"columns.action_space gives {name} the actions {declared}, but the task has {given}."
        )


def v1_actions(origin: Origin, values: np.ndarray) -> Space:
    """The action space that the first release inferred, with which its runs' networks were built."""
    is_table = origin.format in ("CSV", "Parquet")
    low, high = values.min(), values.max()
    is_whole = first_row(values, is_fractional) is None
    if is_table and is_whole and max(-float(low), high) < 2**24:
        return _choices(values.astype(np.int64))
    if not is_table and (
        values.dtype.kind != "f" or (is_whole and values.size == len(values) and 0 <= low < high)
    ):
        return _choices(values)
    if max(-low, high) <= 1 + 1e-5:
        return spaces.Box(-1, 1, values.shape[1:] or (1,), np.float32)
    return _range(values.astype(np.float32))


def _range(values: np.ndarray) -> Space:
    return _box(np.stack([values.min(0), values.max(0)]).reshape(2, *(values.shape[1:] or (1,))))


def _box(bounds: np.ndarray) -> Space:
    dtype = np.float64 if needs_float64(bounds) else np.float32
    with np.errstate(over="ignore"):
        return spaces.Box(bounds[0].astype(dtype), bounds[1].astype(dtype), dtype=dtype)


def _choices(values: np.ndarray) -> Space:
    is_single = values.size == len(values)
    if values.dtype.kind == "b":
        bits = values.shape[1] if values.ndim == 2 else values.shape[1:]
        return spaces.Discrete(2) if is_single else spaces.MultiBinary(bits)
    start = np.minimum(values.min(0), 0).astype(np.int64)
    sizes = values.max(0).astype(np.int64) - start + 1
    return (
        spaces.Discrete(sizes.item(), start=start.item())
        if is_single
        else spaces.MultiDiscrete(sizes, start=start)
    )
