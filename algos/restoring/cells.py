"""Cells: the coarse summaries under which states count as the same."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from ...core.env import Env
from ...core.errors import ConfigError, did_you_mean
from ...core.run.state import Stateful
from ...core.tree import Tree, tree_items
from ...rewards.common.inputs import OBSERVATION

_PLACES = (("agent_position",), ("x_position", "y_position"))
_PROGRESS = ("agent_direction", "carried_object", "carried_color", "open_doors", "locked_doors")
_FIRST_BINS, _MOST_BINS = 4, 32


def cell_names(env: Env, chosen: Sequence[str]) -> tuple[str, ...]:
    """The fields that make a cell: those `chosen`, or else the agent's place, or else the observation."""
    chosen = [name for name in chosen if name != "auto"]
    for name in chosen:
        if name != OBSERVATION and name not in env.fields:
            known = [OBSERVATION, *env.fields]
            hint = did_you_mean(name, known) or f" It has: {', '.join(known)}."
            raise ConfigError(f"algo.cells: {env.name} has no field named {name!r}.{hint}")
    if chosen:
        return tuple(dict.fromkeys(chosen))
    for place in _PLACES:
        if all(name in env.fields for name in place):
            return (*place, *(name for name in _PROGRESS if name in env.fields))
    is_place = "position" in env.fields and env.fields["position"].shape in ((2,), (3,))
    return ("position",) if is_place else (OBSERVATION,)


def cell_values(names: Sequence[str], obs: Tree, fields: Mapping[str, Tensor]) -> Tensor:
    """A copy of what cells are made of, on the CPU: shape (num_envs, columns)."""
    parts = tuple(obs if name == OBSERVATION else fields[name] for name in names)
    return torch.cat([each.reshape(len(each), -1).float() for _, each in tree_items(parts)], 1).cpu()


class CellGrid(Stateful):
    """Rounds each column to a width that follows from the values seen, so that units do not matter.

    Whole numbers stay exact. A real column starts with about four cells across the values of the first round
    in which it varies, and never has more than 32 across all that it has shown. Widths are powers of two, so
    that they seldom change, and cells merge when they do.
    """

    def __init__(self, columns: int) -> None:
        self.lowest = np.full(columns, np.inf)
        self.highest = np.full(columns, -np.inf)
        self.is_whole = np.ones(columns, bool)
        self.finest = np.zeros(columns)
        """The least width of each real column; 0 until it has varied."""
        self.widths = np.ones(columns)
        self._multipliers = 2 * np.random.default_rng(0).integers(2**62, size=columns) + 1

    def widen(self, values: np.ndarray) -> bool:
        """Take in rows of values, and return whether that changed the cells."""
        self.lowest = np.minimum(self.lowest, values.min(0))
        self.highest = np.maximum(self.highest, values.max(0))
        self.is_whole &= (values == values.round()).all(0)
        self.finest = np.where(self.finest > 0, self.finest, (self.highest - self.lowest) / _FIRST_BINS)
        return self._set_widths()

    def coarsen(self) -> bool:
        """Double the widths of the real columns, and return whether any had cells left to merge."""
        can_merge = ~self.is_whole & (self.widths < self.highest - self.lowest)
        self.finest = np.where(can_merge, 2 * self.widths, self.finest)
        return self._set_widths()

    def keys(self, values: np.ndarray) -> np.ndarray:
        """A hash of each row's cell."""
        keys: np.ndarray = (values / self.widths).round().astype(np.int64) @ self._multipliers
        return keys

    def _set_widths(self) -> bool:
        least = np.maximum(self.finest, (self.highest - self.lowest) / _MOST_BINS)
        exponents = np.ceil(np.log2(np.where(self.is_whole | (least == 0), 1, least)))
        before, self.widths = self.widths, 2.0**exponents
        return not np.array_equal(before, self.widths)
