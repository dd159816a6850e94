"""Checking data against spaces and converting it to them, or inferring spaces from it."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from ..actions import ActionSpec
from ..errors import ConfigError, did_you_mean
from ..spaces import GridCodes, Words, categories, observation_leaves, tensor_dtype
from ..tree import Path, path_name, tree_from_items, tree_get
from .guards import first_row, is_fractional, not_finite, require_room
from .inference import Space, declared_actions, infer_actions, infer_observations, v1_actions
from .record import Record, chunks, counted, listed

_SLACK = 1e-5  # of a bound's size: what rounding in a text file or to float32 can add


def fit(
    record: Record, observations: Space | None, actions: Any, *, v1_spaces: bool = False
) -> tuple[Record, Space, Space]:
    """The record in the spaces' structure and dtypes. One that is not given is the source's, or inferred."""
    origin = record.origin
    if not isinstance(observations, gym.Space | None):
        raise ConfigError(f"observation_space must be a space from gymnasium.spaces, got {observations!r}.")
    if observations is None:
        observations = origin.observation_space
    if observations is None:
        observations = infer_observations(tree_from_items(record.states.items()), may_widen=not v1_spaces)
    if actions is not None:
        actions = declared_actions(actions, record.action)
    elif origin.action_space is not None:
        actions = origin.action_space
    else:
        actions = v1_actions(origin, record.action) if v1_spaces else infer_actions(record)
    declared = origin.action_space
    if ActionSpec.of(actions).continuous and declared is not None and not ActionSpec.of(declared).continuous:
        raise ConfigError(f"{origin.name} has actions from {declared}, but the action space is {actions}.")
    notes, states = list(record.notes), {}
    for path, found in _matching_paths(record, observations).items():
        part = _Part(record, ("obs", *found), record.states[found], record.source_row)
        states[path] = part.fit(tree_get(observations, path), observations == origin.observation_space, notes)
    part = _Part(record, ("action",), record.action, lambda step: int(record.rows[step]))
    action, reward = part.fit(actions, actions == declared, notes), record.reward
    if reward is not None:
        reward = _Part(record, ("reward",), reward, part.source_row).cast(np.dtype(np.float32))
    notes = list(dict.fromkeys(notes))
    fitted = dataclasses.replace(record, states=states, action=action, reward=reward, notes=tuple(notes))
    return fitted, observations, actions


def _matching_paths(record: Record, space: Space) -> dict[Path, Path]:
    """The array of the data for each array of the space. Those that the space lacks are left out."""
    wanted, found = [leaf.path for leaf in observation_leaves(space)], list(record.states)
    if len(wanted) == len(found) == 1 and () in wanted + found:
        return {wanted[0]: found[0]}
    for path in wanted:
        if path not in found:
            names = [path_name(each) for each in found]
            if path and found != [()]:
                hint = did_you_mean(path_name(path), names)
                problem = f"has no {path_name(path)}, which the observation space needs.{hint}"
            else:
                problem = f"does not have the structure of the observation space, {space}."
            raise ConfigError(f"{record.origin.name} {problem} It has: {listed(names)}.")
    return {path: path for path in wanted}


@dataclasses.dataclass
class _Part:
    """One array of a record, with what is needed to say where a fault in it lies."""

    record: Record
    key: Path
    values: np.ndarray
    source_row: Callable[[int], int]

    def fit(self, space: Space, is_declared: bool, notes: list[str]) -> np.ndarray:
        """`is_declared`: the source names this very space, so bounds that it breaks are its own affair."""
        self._reshape(space)
        dtype = torch.empty(0, dtype=tensor_dtype(space.dtype)).numpy().dtype
        low, high = _bounds(space)
        outside = f"outside its space, {space}."
        if dtype.kind != "f" and self.values.dtype.kind == "f":
            self._refuse(is_fractional, f"but its space, {space}, holds whole numbers.")
        if dtype.kind != "f" and self._may_leave(low, high):
            self._refuse(lambda values: (values < low) | (values > high), outside)
        self.values = self.cast(dtype)
        if dtype.kind != "f" or not self._may_leave(low, high):
            return self.values
        low, high = low.astype(np.float64), high.astype(np.float64)
        if not is_declared:
            # Noise, or a careless bound, does not explain a miss by the whole width of the range.
            advice = f"far {outside} Check its units, and that the data is from this environment."
            self._refuse(
                lambda values: (values < low - (high - low)) | (values > high + (high - low)), advice
            )
        lowest, highest = low - _SLACK * np.abs(low), high + _SLACK * np.abs(high)
        parts = (self.values[part] for part in chunks(self.values))
        count = sum(int(((part < lowest) | (part > highest)).sum()) for part in parts)
        is_action = self.key == ("action",)
        if count:
            clipped = " They were clipped, as an environment would." * is_action
            notes.append(f"{self._label()} has {counted(count, 'value')} {outside}{clipped}")
        return self.values.clip(low.astype(dtype), high.astype(dtype)) if is_action else self.values

    def cast(self, dtype: np.dtype) -> np.ndarray:
        if dtype == self.values.dtype:
            return np.ascontiguousarray(self.values)
        require_room(self.record.origin.name, self.values.size * dtype.itemsize)
        with np.errstate(over="ignore"):
            if dtype.kind == "f" and dtype.itemsize < self.values.itemsize:
                self._refuse(lambda values: not_finite(values.astype(dtype)), f"too large for {dtype}.")
            return np.ascontiguousarray(self.values, dtype)

    def _reshape(self, space: Space) -> None:
        found, wanted = self.values.shape[1:], tuple(space.shape or ())
        declared = self.record.origin.observation_space
        if isinstance(space, Words) and declared is not None and len(found) == 1 and found != wanted:
            self.values = np.pad(self.values[:, : wanted[0]], ((0, 0), (0, max(wanted[0] - found[0], 0))))
            return
        long_axes = [[length for length in shape if length != 1] for shape in (found, wanted)]
        if long_axes[0] != long_axes[1] and found != (math.prod(wanted),):
            raise ConfigError(
                f"{self.record.origin.name}: {self._label()} has shape {found} in every episode, "
                f"but its space, {space}, has shape {wanted}."
            )
        self.values = self.values.reshape(-1, *wanted)

    def _may_leave(self, low: np.ndarray, high: np.ndarray) -> bool:
        """A quick test, which most data passes, before one that compares each column with its own bounds."""
        return bool(self.values.min() < low.max() or self.values.max() > high.min())

    def _refuse(self, is_bad: Callable[[np.ndarray], np.ndarray], problem: str) -> None:
        if (row := first_row(self.values, is_bad)) is not None:
            found = self.values[row : row + 1]
            raise self.record.origin.fault(self.source_row(row), self.key, found, is_bad(found), problem)

    def _label(self) -> str:
        return self.record.origin.label(self.key)


def _bounds(space: Space) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(space, GridCodes):
        return np.zeros(1, int), np.resize(space.sizes, space.shape) - 1
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(1, int), np.ones(1, int)
    sizes, starts = (np.reshape(each, space.shape or ()) for each in categories(space, str(space)))
    return starts, starts + sizes - 1
