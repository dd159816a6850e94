"""STAX: SERENE, with TAXONS' autoencoder in place of a given descriptor."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ...core.settings import Whole
from .autoencoder import Autoencoder, FrameSettings, store_within
from .novelty import NoveltyArchive, Table
from .pareto import nsga2_survivors
from .search import Array
from .serene import SERENE, SereneConfig


@dataclass(frozen=True, kw_only=True)
class StaxConfig(SereneConfig, FrameSettings):
    epochs: Whole = 100
    """The most passes over the kept images in each training; 0 keeps the random weights."""
    selection: Literal["both", "surprise"] = "both"
    """Parents are chosen by both novelty and surprise, as in the paper, or by surprise alone."""


class STAX(SERENE):
    """STAX (Paolo et al., 2024): SERENE from images alone, selecting by both novelty and surprise."""

    name = "stax"
    Config = StaxConfig

    def build(self) -> None:
        super().build()
        config = self.config
        in_trials = 2 * config.chunk // config.emitter_size
        spare = config.spare_room(config.population * (1 + config.children) + in_trials)
        # Two fifths for each archive. An emitter keeps its founder, its record holder and a few novel ones.
        self._archive_capacity, self._most_emitters = 2 * spare // 5, spare // 5 // (2 + config.archived)
        self.autoencoder = Autoencoder(config, self._seed, self._device)
        self.children: Table = {}
        self.chunks = self.trainings = self.epochs = 0

    def checked_descriptors(self, descriptors: ArrayLike, count: int) -> Array:
        return self.config.checked_frames(descriptors, count)

    def described(self, solutions: Array, fitness: Array, descriptors: Array) -> Table:
        return self.autoencoder.describe({"solutions": solutions, "fitness": fitness, "frames": descriptors})

    def explore(self, children: Table) -> None:
        super().explore(children)
        self.children = {"frames": children["frames"]}

    def survivors(self, pool: Table, scores: Array) -> Array:
        if self.config.selection == "surprise":
            return super().survivors(pool, pool["surprise"])
        return nsga2_survivors(np.c_[scores, pool["surprise"]], self.config.population)

    def store(self, archive: NoveltyArchive, table: Table) -> None:
        if store_within(archive, table, self._archive_capacity, self.random):
            self._forget_bounds()

    def end_exploration(self) -> None:
        """Train after chunks 1, 3, 6, 10 and so on, then describe again all that is still compared."""
        kept = np.sort(np.argsort(-np.array(self.improvements), kind="stable")[: self._most_emitters])
        self.emitters = [self.emitters[i] for i in kept]
        self.improvements = [self.improvements[i] for i in kept]
        self.chunks += 1
        if not self.config.epochs or 2 * self.chunks < (self.trainings + 1) * (self.trainings + 2):
            return
        tables = (self.parents, self.children, self.archive.table, self.reward_archive.table)
        frames = np.concatenate([table["frames"] for table in tables if table])
        self.epochs += self.autoencoder.fit(frames, self.config.epochs, self.random, stop_early=True)
        self.trainings += 1
        self.autoencoder.describe(self.parents)
        for archive in self.references():
            self.autoencoder.describe_archive(archive)
        self._forget_bounds()
        for emitter in self.emitters:
            for table in (emitter.founder, emitter.most_novel, emitter.novel):
                self.autoencoder.describe(table)
            is_founder = np.array_equal(emitter.most_novel["solutions"], emitter.founder["solutions"])
            emitter.novelty_record = self.novelty_of(
                emitter.most_novel["descriptors"], are_members=is_founder
            )[0]

    def metrics(self) -> dict[str, float]:
        return super().metrics() | {"surprise": self.parents["surprise"].mean(), "epochs": self.epochs}

    def _forget_bounds(self) -> None:
        for emitter in (*self.emitters, *self.running):
            emitter.novelty_bound = np.inf
        if len(self.reward_archive):
            self.reward_archive.table["novelty_bound"][:] = np.inf
