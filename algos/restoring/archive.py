"""The best known way into each cell of one level."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import torch

from ...core.tree import tree_map
from .cells import CellGrid

Arrivals: TypeAlias = dict[str, Any]
"""Arrays with a row for each: the cell's `values`, the `gain` and `length` so far, the `link` that names the
step, and under `state`, the environment as it was saved."""


def best_of_each(keys: np.ndarray, gain: np.ndarray, length: np.ndarray) -> np.ndarray:
    """For each distinct key, in rising order, the row with the highest gain, and then the shortest path."""
    order = np.lexsort((length, -gain, keys))
    firsts: np.ndarray = order[np.unique(keys[order], return_index=True)[1]]
    return firsts


class Archive:
    """At most `capacity` cells. Beyond that they become coarser, or else the most visited are forgotten."""

    def __init__(self, start: Arrivals, capacity: int, most_at_once: int) -> None:
        self.capacity = capacity
        rows = capacity + most_at_once
        self._cells = tree_map(lambda each: np.zeros((rows, *each.shape[1:]), each.dtype), start)
        self._visits = np.zeros(rows, np.int64)
        self.restart(start)

    def __len__(self) -> int:
        return len(self._slots)

    def restart(self, start: Arrivals) -> None:
        """Forget everything, and begin a level in this state."""
        self.grid = CellGrid(start["values"].shape[1])
        self._slots: dict[int, int] = {}
        self.add(start, np.zeros(1, np.int64), np.zeros(1, np.int64))

    def draw(self, count: int, rng: np.random.Generator) -> Arrivals:
        """Cells to go on from, with a preference for those that few runs have passed through."""
        weights = (1.0 + self._visits[: len(self)]) ** -2
        slots = rng.choice(len(self), count, p=weights / weights.sum())
        np.add.at(self._visits, slots, 1)  # or a cell in which every run ends at once would keep its weight
        drawn: Arrivals = tree_map(lambda each: each[slots], self._cells)
        return drawn

    def add(self, arrivals: Arrivals, rows: np.ndarray, runs: np.ndarray) -> bool:
        """Take in these `rows`, which belong to these `runs`. Returns whether one was new or gained more."""
        if not len(rows):
            return False
        values, gain, length = (arrivals[name][rows] for name in ("values", "gain", "length"))
        if self.grid.widen(values):
            self._merge()
        keys, known = self.grid.keys(values), len(self)
        best = best_of_each(keys, gain, length)
        slots = np.array([self._slots.setdefault(key, len(self._slots)) for key in keys[best].tolist()])
        self._visits[known : len(self)] = 0
        visits = np.unique(np.searchsorted(keys[best], keys) + len(best) * runs) % len(best)
        self._visits[slots] += np.bincount(visits)

        is_progress = (slots >= known) | (gain[best] > self._cells["gain"][slots])
        is_shorter = (gain[best] == self._cells["gain"][slots]) & (
            length[best] < self._cells["length"][slots]
        )
        better = is_progress | is_shorter
        targets, sources = slots[better], rows[best[better]]
        tree_map(lambda stored, new: stored.__setitem__(targets, new[sources]), self._cells, arrivals)
        while len(self) > self.capacity:
            if self.grid.coarsen():
                self._merge()
            else:
                self._keep(np.argsort(self._visits[: len(self)], kind="stable")[: self.capacity // 2 + 1])
        return bool(is_progress.any())

    def state_dict(self) -> dict[str, Any]:
        filled = {"cells": self._cells, "visits": self._visits}
        saved: dict[str, Any] = tree_map(lambda each: torch.tensor(each[: len(self)]), filled)
        return saved | {"grid": self.grid.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.grid.load_state_dict(state["grid"])
        count = len(state["visits"])
        own, saved = (self._cells, self._visits), (state["cells"], state["visits"])
        tree_map(lambda stored, each: np.copyto(stored[:count], each.numpy()), own, saved)
        self._keep(np.arange(count))

    def _merge(self) -> None:
        values, gain, length = (self._cells[name][: len(self)] for name in ("values", "gain", "length"))
        keys = self.grid.keys(values)
        best = best_of_each(keys, gain, length)
        self._visits[best] = np.bincount(np.searchsorted(keys[best], keys), self._visits[: len(self)])
        self._keep(best)

    def _keep(self, slots: np.ndarray) -> None:
        tree_map(lambda each: np.copyto(each[: len(slots)], each[slots]), (self._cells, self._visits))
        keys = self.grid.keys(self._cells["values"][: len(slots)])
        self._slots = dict(zip(keys.tolist(), range(len(slots)), strict=True))
