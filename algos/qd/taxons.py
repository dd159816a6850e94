"""TAXONS: novelty search in the codes of an autoencoder that learns from the last image of each episode."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ...core.errors import ConfigError
from ...core.settings import Fraction, PositiveInt, Whole
from .autoencoder import Autoencoder, FrameSettings, store_within
from .novelty import NoveltyArchive, Table, joined, novelty, take
from .novelty_search import NoveltySettings
from .search import Array, Search

_POLICY_MUTATION_PROBABILITY = 0.9


@dataclass(frozen=True, kw_only=True)
class TaxonsConfig(NoveltySettings, FrameSettings):
    gene_mutation_chance: Fraction = 0.2
    """The share of genes that change when a solution mutates."""
    train_every: PositiveInt = 30
    """Generations between trainings of the autoencoder."""
    epochs: Whole = 5
    """Passes over the new and the archived images in each training; 0 keeps the random weights."""


class TAXONS(Search):
    """TAXONS (Paolo et al., 2020): novelty and surprise, both from an autoencoder of images."""

    name = "taxons"
    Config = TaxonsConfig
    config: TaxonsConfig

    def build(self) -> None:
        config = self.config
        if not 0 < 2 * config.archived <= config.population:
            raise ConfigError(
                f"algo.archived must be from 1 to half of algo.population, got {config.archived}."
            )
        self._capacity = config.spare_room(config.population * (config.train_every + 1))
        self.autoencoder = Autoencoder(config, self._seed, self._device)
        self.archive = NoveltyArchive()
        self.parents: Table = {}
        self.unseen: list[Table] = []
        """The images since the last training."""
        self.generation = 0

    def checked_descriptors(self, descriptors: ArrayLike, count: int) -> Array:
        return self.config.checked_frames(descriptors, count)

    def propose(self) -> Array:
        if not self.parents:
            return self.first_solutions(self.config.population)
        solutions = self.parents["solutions"]
        mutates = self.random.random((len(solutions), 1)) < _POLICY_MUTATION_PROBABILITY
        mutates = mutates & (self.random.random(solutions.shape) < self.config.gene_mutation_chance)
        return self.mutated(solutions, mutates * self.config.mutation_std)

    def update(self, solutions: Array, fitness: Array, descriptors: Array) -> None:
        config = self.config
        table = self.autoencoder.describe({"solutions": solutions, "fitness": fitness, "frames": descriptors})
        # Until it has been trained, the autoencoder is surprised by everything alike.
        if self.generation >= config.train_every and self.random.random() < 0.5:
            scores = table["surprise"]
        else:
            scores = novelty(table["descriptors"], [self.archive], config.neighbours, among_themselves=True)
        order = np.argsort(-scores, kind="stable")
        best = order[: config.archived]
        store_within(self.archive, take(table, best), self._capacity, self.random)
        self.parents = take(table, np.r_[best, order[: -config.archived]])
        self.unseen.append({"frames": descriptors})
        self.generation += 1
        if self.generation % config.train_every == 0:
            frames = joined(*self.unseen, self.archive.table)["frames"]
            self.autoencoder.fit(frames, config.epochs, self.random, stop_early=False)
            self.autoencoder.describe_archive(self.archive)
            self.unseen = []

    def metrics(self) -> dict[str, float]:
        return {"archive_size": len(self.archive), "surprise": self.parents["surprise"].mean()}
