"""MAP-Elites, and the archive of cells that it shares with CMA-ME and CMA-MAE."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np

from ...core.errors import ConfigError
from ...core.kernels.jit import cpu_kernel
from ...core.seeding import branch
from ...core.settings import NonNegative, PositiveInt, Range
from .elites import Centroids, EliteArchive, Grid
from .search import Array, BatchSize, Search, SearchSettings


@dataclass(frozen=True, kw_only=True)
class CellSettings(SearchSettings):
    archive: Literal["grid", "cvt"] = "grid"
    """`grid` divides each axis evenly; `cvt` spreads a fixed number of cells over any number of axes."""
    cells: PositiveInt = 50
    """Cells along each axis of the grid."""
    centroids: Annotated[int, Range(1, 1_000_000)] = 2500
    """All the cells of `archive=cvt`."""


def cell_archive(
    config: CellSettings,
    ranges: Array | None,
    solution_size: int,
    seed: int,
    learning_rate: float | None = None,
) -> EliteArchive:
    if ranges is None:
        raise ConfigError("This search divides descriptors into cells, so it needs their ranges.")
    layout: Grid | Centroids
    if config.archive == "grid":
        layout = Grid(ranges, config.cells, "Lower algo.cells, or use algo.archive=cvt.")
    else:
        layout = Centroids(ranges, config.centroids, np.random.default_rng(branch(seed, "cells")))
    return EliteArchive(layout, solution_size, config.fitness_floor, learning_rate)


@dataclass(frozen=True, kw_only=True)
class MapElitesConfig(CellSettings):
    batch_size: BatchSize = 200
    """Solutions in each generation."""
    mutation_std: NonNegative = 0.05
    """The noise added to every gene."""
    line_std: NonNegative = 0.0
    """Above 0, a child also moves along the line to a second elite, by this share of it; 0.2 is usual."""


class MapElites(Search):
    """MAP-Elites (Mouret and Clune, 2015): mutate the best solution of a random cell."""

    name = "map_elites"
    Config: ClassVar[type[MapElitesConfig]] = MapElitesConfig
    config: MapElitesConfig

    def build(self) -> None:
        self.archive = cell_archive(self.config, self._ranges, self.solution_size, self._seed)
        self.descriptor_size = len(np.asarray(self._ranges))

    def propose(self) -> Array:
        config, count = self.config, self.config.batch_size
        if not len(self.archive):
            return self.first_solutions(max(count, len(self._initial)))
        parents, partners = self.random.integers(len(self.archive), size=(2, count))
        along = self.random.normal(0, config.line_std, count)
        noise = self.normal(count, self.solution_size)
        return self.clipped(
            _breed(self.archive.solutions, parents, partners, along, config.mutation_std, noise)
        )

    def update(self, solutions: Array, fitness: Array, descriptors: Array) -> None:
        self.archive.add(solutions, fitness, descriptors)

    def metrics(self) -> dict[str, float]:
        return {"archive_size": len(self.archive)}


@cpu_kernel
def _breed(elites: Array, parents: Array, partners: Array, along: Array, std: float, noise: Array) -> Array:
    children = np.empty(noise.shape)
    for index in range(len(children)):
        parent = elites[parents[index]]
        partner = elites[partners[index]] if along[index] else parent
        for gene in range(len(parent)):
            step = std * noise[index, gene] + along[index] * (partner[gene] - parent[gene])
            children[index, gene] = parent[gene] + step
    return children
