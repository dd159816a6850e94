"""Novelty search: selection by distance from what has been seen, with no regard for fitness."""

from dataclasses import dataclass
from typing import Annotated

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


def offspring(search: Search, parents: Table) -> Array:
    """Mutated copies of `parents`, or the first population while there are none."""
    config = search.config
    if not parents:
        return search.first_solutions(config.population)
    return search.mutated(parents["solutions"].repeat(config.children, 0), config.mutation_std)


def to_archive(search: Search, children: Table) -> Table:
    return take(children, search.random.permutation(len(children["fitness"]))[: search.config.archived])


def most_novel(scores: Array, count: int) -> Array:
    """Children come first in a pool, so on a plateau the population drifts."""
    return np.argsort(-scores, kind="stable")[:count]


class NoveltySearch(Search):
    """Novelty search (Lehman and Stanley, 2011): breed the solutions that behave least like any before."""

    name = "ns"
    Config = NoveltySearchConfig

    def build(self) -> None:
        self.parents: Table = {}
        self.archive = NoveltyArchive()

    def propose(self) -> Array:
        return offspring(self, self.parents)

    def update(self, solutions: Array, fitness: Array, descriptors: Array) -> None:
        children = {"solutions": solutions, "fitness": fitness, "descriptors": descriptors}
        pool = joined(children, self.parents)
        scores = novelty(pool["descriptors"], [self.archive], self.config.neighbours, among_themselves=True)
        self.archive.add(to_archive(self, children))
        self.parents = take(pool, most_novel(scores, self.config.population))

    def metrics(self) -> dict[str, float]:
        return {"archive_size": len(self.archive)}
