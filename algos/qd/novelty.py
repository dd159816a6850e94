"""Tables of solutions, and how far a descriptor lies from its nearest neighbours among them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ...core.kernels.jit import cpu_kernel
from ...core.run.state import Stateful
from .search import Array

Table: TypeAlias = dict[str, Array]
"""Columns with a row for each solution: `solutions`, `fitness`, `descriptors`, and whatever a search adds."""


def take(table: Table, rows: Any) -> Table:
    return {name: column[rows] for name, column in table.items()}


def joined(*tables: Table) -> Table:
    """An empty table needs no columns."""
    present = [table for table in tables if table]
    return (
        {name: np.concatenate([table[name] for table in present]) for name in present[0]} if present else {}
    )


class NoveltyArchive(Stateful):
    """A growing table. Older descriptors are in a k-d tree, and the few newest are searched one by one."""

    def __init__(self) -> None:
        self.rows: Table = {}
        self.size = self.indexed = 0
        self._tree: Any = None

    def __len__(self) -> int:
        return self.size

    @property
    def table(self) -> Table:
        """Views of the columns. After writing to `descriptors`, call `reindex`."""
        return take(self.rows, slice(self.size))

    solutions = property(lambda self: self.table.get("solutions", np.zeros((0, 0))))
    fitness = property(lambda self: self.table.get("fitness", np.zeros(0)))
    descriptors = property(lambda self: self.table.get("descriptors", np.zeros((0, 0))))

    def add(self, table: Table, capacity: float = math.inf) -> None:
        """`capacity` only limits the spare room that is set aside."""
        if not table or not (count := len(table["fitness"])):
            return
        end = self.size + count
        if end > len(self.rows.get("fitness", ())):
            room, old = max(end, int(min(2 * end, capacity))), self.table
            self.rows = {name: np.zeros((room, *new.shape[1:]), new.dtype) for name, new in table.items()}
            for name, column in old.items():
                self.rows[name][: self.size] = column
        for name, column in table.items():
            self.rows[name][self.size : end] = column
        self.size = end
        if end - self.indexed > 128 + 4 * math.sqrt(end):
            self.reindex()

    def keep(self, rows: Array) -> None:
        for column in self.rows.values():
            column[: len(rows)] = column[rows]
        self.size = len(rows)
        self.reindex()

    def reindex(self) -> None:
        self.indexed, self._tree = self.size, None

    def offer_neighbours(self, queries: Array, nearest: Array) -> None:
        """Merge squared distances to this archive into `nearest`, whose rows are sorted."""
        if not self.size:
            return
        descriptors = self.rows["descriptors"]
        if self.indexed:
            if self._tree is None:
                from scipy.spatial import cKDTree

                self._tree = cKDTree(descriptors[: self.indexed], balanced_tree=False)
            distances = self._tree.query(queries, nearest.shape[1])[0].reshape(nearest.shape)
            nearest[:] = np.sort(np.hstack([nearest, np.square(distances)]))[:, : nearest.shape[1]]
        _offer(queries, descriptors[self.indexed : self.size], nearest, False)

    def state_dict(self) -> dict[str, Any]:
        whole, self.rows = self.rows, self.table  # without the spare room
        try:
            return super().state_dict()
        finally:
            self.rows = whole

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._tree = None


def novelty(
    queries: Array,
    archives: Sequence[NoveltyArchive],
    neighbours: int,
    *,
    others: Array | None = None,
    among_themselves: bool = False,
    are_members: bool = False,
) -> Array:
    """Each query's mean distance to its nearest `neighbours`, or to all if there are fewer; 0 without any.

    The neighbours come from `archives`, from `others`, and with `among_themselves` from the other queries.
    `are_members` says that each query is itself in an archive, and is not its own neighbour.
    """
    nearest = np.full((len(queries), neighbours + are_members), np.inf)
    for archive in archives:
        archive.offer_neighbours(queries, nearest)
    if others is not None:
        _offer(queries, others, nearest, False)
    if among_themselves:
        _offer(queries, queries, nearest, True)
    nearest = nearest[:, are_members:]
    found = np.isfinite(nearest)
    return np.sqrt(nearest).sum(1, where=found) / found.sum(1).clip(1)


@cpu_kernel
def _offer(queries: Array, points: Array, nearest: Array, skip_own_row: bool) -> None:
    columns, squares = np.ascontiguousarray(points.T), np.empty(len(points))
    for index in range(len(queries)):
        squares[:] = 0
        for axis in range(len(columns)):
            column, value = columns[axis], queries[index, axis]
            for point in range(len(squares)):
                squares[point] += (column[point] - value) ** 2
        if skip_own_row:
            squares[index] = np.inf
        best = nearest[index]
        for square in squares:
            if square < best[-1]:
                place = len(best) - 1
                while place and best[place - 1] > square:
                    best[place] = best[place - 1]
                    place -= 1
                best[place] = square
