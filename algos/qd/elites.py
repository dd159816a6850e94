"""An archive that keeps the best solution of each cell of descriptor space."""

import math
from typing import NamedTuple

import numpy as np
import torch

from ...core.errors import ConfigError
from ...core.kernels.jit import cpu_kernel
from ...core.memory import require_memory
from ...core.run.state import Stateful
from .search import Array

MAX_CELLS = 10_000_000
REJECTED, IMPROVED, NEW = range(3)
_SAMPLES_PER_CENTROID, _LLOYD_STEPS = 20, 10


class Grid:
    """Equal cells. A descriptor outside the ranges belongs to the nearest."""

    def __init__(self, ranges: Array, cells_per_axis: int, setting: str) -> None:
        self.ranges, self.shape = ranges, (cells_per_axis,) * len(ranges)
        self.count = math.prod(self.shape)
        if self.count > MAX_CELLS:
            raise ConfigError(
                f"{cells_per_axis} cells on each of {len(ranges)} axes are more than {MAX_CELLS:,}. {setting}"
            )
        self._strides = cells_per_axis ** np.arange(len(ranges))[::-1]

    def cell_of(self, descriptors: Array) -> Array:
        low, high = self.ranges.T
        shares = (descriptors.clip(low, high) - low) / (high - low)
        return np.minimum((shares * self.shape[0]).astype(np.int64), self.shape[0] - 1) @ self._strides


class Centroids:
    """A centroidal Voronoi tessellation (Vassiliades et al., 2018), for more axes than a grid can have."""

    def __init__(self, ranges: Array, count: int, random: np.random.Generator) -> None:
        from scipy.spatial import KDTree

        self.ranges, self.count = ranges, count
        samples = random.random((_SAMPLES_PER_CENTROID * count, len(ranges)))
        centres = samples[:count].copy()
        for _ in range(_LLOYD_STEPS):
            nearest = KDTree(centres).query(samples)[1]
            # Each centre counts as one of its own samples, so none is left without any.
            np.add.at(centres, nearest, samples)
            centres /= 1 + np.bincount(nearest, minlength=count)[:, None]
        self._tree = KDTree(centres)

    def cell_of(self, descriptors: Array) -> Array:
        low, high = self.ranges.T
        return np.asarray(self._tree.query((descriptors.clip(low, high) - low) / (high - low))[1])


class Verdict(NamedTuple):
    """For each solution of a batch, judged against the archive as it was before the batch."""

    status: Array
    """REJECTED, IMPROVED or NEW."""
    improvement: Array
    """The fitness less the cell's threshold; in an empty cell without a threshold, the fitness."""


class EliteArchive(Stateful):
    """`solutions`, `fitness` and `descriptors` have a row for each occupied cell, whose number is in `cells`.

    With a `learning_rate`, each cell also has a threshold that starts at `floor` and trails the
    fitness of what it accepts (CMA-MAE). That decides the verdicts; the elites are the best regardless.
    """

    def __init__(
        self,
        layout: Grid | Centroids,
        solution_size: int,
        floor: float = 0.0,
        learning_rate: float | None = None,
    ) -> None:
        self._layout = layout
        self._floor = floor
        self._learning_rate = 1.0 if learning_rate is None else learning_rate
        width = solution_size + len(layout.ranges) + 5
        require_memory(
            8 * layout.count * width,
            torch.device("cpu"),
            "A full archive",
            "algo.cells, algo.centroids or algo.map_cells",
        )
        self.size = 0
        self.cell_thresholds = np.full(layout.count, -np.inf if learning_rate is None else float(floor))
        self.cell_accepted = np.zeros(layout.count, np.bool_)
        self.cell_rows = np.full(layout.count, -1)
        self.rows = {
            "solutions": np.zeros((0, solution_size)),
            "fitness": np.zeros(0),
            "descriptors": np.zeros((0, len(layout.ranges))),
            "cells": np.zeros(0, np.int64),
        }
        self._sums = np.zeros((layout.count, 2))

    def __len__(self) -> int:
        return self.size

    solutions = property(lambda self: self.rows["solutions"][: self.size])
    fitness = property(lambda self: self.rows["fitness"][: self.size])
    descriptors = property(lambda self: self.rows["descriptors"][: self.size])
    cells = property(lambda self: self.rows["cells"][: self.size])

    @property
    def coverage(self) -> float:
        return self.size / self._layout.count

    @property
    def qd_score(self) -> float:
        return float((self.fitness - self._floor).clip(0).sum())

    def add(self, solutions: Array, fitness: Array, descriptors: Array) -> Verdict:
        room = min(self.size + len(fitness), self._layout.count)
        if room > len(self.rows["fitness"]):
            room = min(2 * room, self._layout.count)
            self.rows = {name: np.resize(old, (room, *old.shape[1:])) for name, old in self.rows.items()}
        cells = self._layout.cell_of(descriptors)
        verdict = _judge(
            cells, fitness, self.cell_thresholds, self.cell_accepted, self._sums, self._learning_rate
        )
        self.size = _keep_best(
            solutions, fitness, descriptors, cells, *self.rows.values(), self.cell_rows, self.size
        )
        return Verdict(*verdict)


@cpu_kernel
def _judge(
    cells: Array, fitness: Array, thresholds: Array, accepted: Array, sums: Array, learning_rate: float
) -> tuple[Array, Array]:
    """`sums` is scratch space, all zeros before and after."""
    status, improvement = np.zeros(len(cells), np.int64), np.empty(len(cells))
    for index, cell in enumerate(cells):
        improvement[index] = fitness[index] - (thresholds[cell] if thresholds[cell] > -np.inf else 0.0)
        if fitness[index] > thresholds[cell]:
            status[index] = IMPROVED if accepted[cell] else NEW
            sums[cell, 0] += 1
            sums[cell, 1] += fitness[index]
    for index, cell in enumerate(cells):
        if learning_rate == 1:
            thresholds[cell] = max(thresholds[cell], fitness[index])
        elif sums[cell, 0]:
            kept = (1 - learning_rate) ** sums[cell, 0]
            thresholds[cell] = kept * thresholds[cell] + (1 - kept) * sums[cell, 1] / sums[cell, 0]
        accepted[cell] |= status[index] != REJECTED
        sums[cell, 0] = sums[cell, 1] = 0
    return status, improvement


@cpu_kernel
def _keep_best(
    solutions: Array,
    fitness: Array,
    descriptors: Array,
    cells: Array,
    best_solutions: Array,
    best_fitness: Array,
    best_descriptors: Array,
    best_cells: Array,
    cell_rows: Array,
    size: int,
) -> int:
    for index, cell in enumerate(cells):
        row = cell_rows[cell]
        if row < 0:
            row = cell_rows[cell] = size
            size += 1
        elif fitness[index] <= best_fitness[row]:
            continue
        best_fitness[row], best_cells[row] = fitness[index], cell
        for gene in range(solutions.shape[1]):
            best_solutions[row, gene] = solutions[index, gene]
        for axis in range(descriptors.shape[1]):
            best_descriptors[row, axis] = descriptors[index, axis]
    return size
