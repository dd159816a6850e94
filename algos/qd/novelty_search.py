"""Novelty search: selection by distance from what has been seen, with no regard for fitness."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np

from ...core.settings import NonNegative, Range, Whole
from .novelty import NoveltyArchive, Table, joined, novelty, take
from .search import Array, BatchSize, Search, SearchSettings


@dataclass(frozen=True, kw_only=True)
class NoveltySettings(SearchSettings):
    population: BatchSize = 100
    """Solutions that pass from one generation to the next."""
    mutation_std: NonNegative = 0.05
    """The noise added to a gene that mutates."""
    neighbours: Annotated[int, Range(1, 1000)] = 15
    """Novelty is the mean distance to this many nearest descriptors."""
    archived: Whole = 5
    """Solutions added to the archive in each generation."""


@dataclass(frozen=True, kw_only=True)
class NoveltySearchConfig(NoveltySettings):
    children: Annotated[int, Range(1, 100)] = 2
    """Children of each parent in each generation."""


class NoveltySearch(Search):
    """Novelty search (Lehman and Stanley, 2011): breed the solutions that behave least like any before."""

    name = "ns"
    Config: ClassVar[type[NoveltySearchConfig]] = NoveltySearchConfig

    def build(self) -> None:
        self.parents: Table = {}
        self.archive = NoveltyArchive()

    def propose(self) -> Array:
        if not self.parents:
            return self.first_solutions(self.config.population)
        return self.mutated(
            self.parents["solutions"].repeat(self.config.children, 0), self.config.mutation_std
        )

    def update(self, solutions: Array, fitness: Array, descriptors: Array) -> None:
        self.explore(self.described(solutions, fitness, descriptors))

    def explore(self, children: Table) -> None:
        pool = joined(children, self.parents)
        scores = novelty(
            pool["descriptors"], self.references(), self.config.neighbours, among_themselves=True
        )
        chosen = self.random.permutation(len(children["fitness"]))[: self.config.archived]
        self.store(self.archive, take(children, chosen))
        self.parents = take(pool, self.survivors(pool, scores))

    def described(self, solutions: Array, fitness: Array, descriptors: Array) -> Table:
        return {"solutions": solutions, "fitness": fitness, "descriptors": descriptors}

    def references(self) -> list[NoveltyArchive]:
        return [self.archive]

    def survivors(self, pool: Table, scores: Array) -> Array:
        """Children come first in the pool, so on a plateau the population drifts."""
        return np.argsort(-scores, kind="stable")[: self.config.population]

    def store(self, archive: NoveltyArchive, table: Table) -> None:
        archive.add(table)

    def metrics(self) -> dict[str, float]:
        return {"archive_size": len(self.archive)}
