"""SERENE: novelty search that alternates with local searches around each reward that it finds."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np

from ...core.settings import Positive, PositiveInt, Range
from .emitter import Emitter
from .novelty import NoveltyArchive, Table, joined, novelty, take
from .novelty_search import NoveltySearchConfig, most_novel, offspring, to_archive
from .pareto import pareto_front
from .search import Array, Search

_TRIAL_GENERATIONS = 6
_STEP_FOR_A_TWIN = 0.05  # where a founder has no distance to take a share of


@dataclass(frozen=True, kw_only=True)
class SereneConfig(NoveltySearchConfig):
    rewarded_above: float = 0.0
    """A solution whose fitness is above this has found a reward, and may found an emitter."""
    chunk: PositiveInt = 1000
    """Evaluations between switches from exploring to exploiting and back."""
    emitter_size: Annotated[int, Range(1, 10_000)] = 6
    """The population of each emitter."""
    emitter_step: Positive = 1 / 3
    """An emitter's noise on each gene, as a share of its founder's distance to the nearest solution."""


class SERENE(Search):
    """SERENE (Paolo et al., 2021): explore by novelty, and refine each reward with its own emitter."""

    name = "serene"
    Config: ClassVar[type[SereneConfig]] = SereneConfig

    def build(self) -> None:
        self.parents: Table = {}
        self.archive = NoveltyArchive()
        self.reward_archive = NoveltyArchive()
        """Its column `step_size` is above 0 for the candidates: solutions that may yet found an emitter."""
        self.phase: Literal["explore", "trial", "emit"] = "explore"
        self.chunk_end = self.config.chunk
        self.running: list[Emitter] = []
        self.emitters: list[Emitter] = []
        self.improvements: list[float] = []
        self._window = 120 + 20 * self.solution_size // self.config.emitter_size

    @property
    def is_exploring(self) -> bool:
        return self.phase == "explore"

    def propose(self) -> Array:
        if self.is_exploring:
            return offspring(self, self.parents)
        size, children = self.config.emitter_size, self.config.children
        parents = np.stack([emitter.parents_of_next(size, children) for emitter in self.running])
        step_sizes = np.array([emitter.step_size for emitter in self.running])[:, None, None]
        return self.mutated(parents, step_sizes).reshape(-1, self.solution_size)

    def update(self, solutions: Array, fitness: Array, descriptors: Array) -> None:
        children = self.described(solutions, fitness, descriptors)
        if self.is_exploring:
            pool = joined(children, self.parents)
            self.explore(children)
            self._add_candidates(children, pool["solutions"])
            if self.evaluations >= self.chunk_end:
                self.end_exploration()
                self._start_trials()
        elif self.phase == "trial":
            self._advance(children)
            if self.running[0].generations == _TRIAL_GENERATIONS:
                self._rest([emitter for emitter in self.running if emitter.improvement() > 0])
                self._pick_emitter()
        else:
            self._emit(children)

    def explore(self, children: Table) -> None:
        """One generation of novelty search. STAX changes the three methods after this one."""
        pool = joined(children, self.parents)
        scores = novelty(
            pool["descriptors"], self.references(), self.config.neighbours, among_themselves=True
        )
        self.store(self.archive, to_archive(self, children))
        self.parents = take(pool, self.survivors(pool, scores))

    def described(self, solutions: Array, fitness: Array, descriptors: Array) -> Table:
        return {"solutions": solutions, "fitness": fitness, "descriptors": descriptors}

    def survivors(self, pool: Table, scores: Array) -> Array:
        return most_novel(scores, self.config.population)

    def store(self, archive: NoveltyArchive, table: Table) -> None:
        archive.add(table)

    def end_exploration(self) -> None:
        """Called after each chunk of exploration."""

    def references(self) -> list[NoveltyArchive]:
        return [self.archive, self.reward_archive]

    def metrics(self) -> dict[str, float]:
        return {
            "archive_size": len(self.archive),
            "reward_archive_size": len(self.reward_archive),
            "emitters": len(self.emitters) + len(self.running),
        }

    def _add_candidates(self, children: Table, pool: Array) -> None:
        """The pool starts with the children."""
        from scipy.spatial.distance import cdist

        if len(rows := np.flatnonzero(children["fitness"] > self.config.rewarded_above)):
            gaps = cdist(pool[rows], pool)
            gaps[np.arange(len(rows)), rows] = np.inf
            gap = gaps.min(1)
            step_sizes = np.where(
                (gap > 0) & np.isfinite(gap), gap * self.config.emitter_step, _STEP_FOR_A_TWIN
            )
            self._add_rewarded(take(children, rows), step_sizes)

    def _add_rewarded(self, table: Table, step_sizes: Array) -> None:
        extra = {"step_size": step_sizes, "novelty_bound": np.full(len(step_sizes), np.inf)}
        self.store(self.reward_archive, table | extra)

    def _start_trials(self) -> None:
        """Try out as many candidates as two thirds of a chunk allow, all in the same batches."""
        config = self.config
        self.chunk_end = self.evaluations + config.chunk
        cost = config.emitter_size * (1 + config.children * (_TRIAL_GENERATIONS - 1))
        rows = self.most_novel_candidates(math.ceil(2 / 3 * config.chunk / cost))
        if not len(rows):
            self._pick_emitter()
            return
        founders = take(self.reward_archive.table, rows)
        self.reward_archive.table["step_size"][rows] = 0
        step_sizes, _ = founders.pop("step_size"), founders.pop("novelty_bound")
        scores = self.novelty_of(founders["descriptors"], are_members=True)
        self.phase = "trial"
        self.running = [
            Emitter(take(founders, [row]), step_sizes[row], take(founders, [row]), scores[row])
            for row in range(len(rows))
        ]

    def most_novel_candidates(self, count: int) -> Array:
        """Their rows in the reward archive, by novelty against that archive.

        As the archive grows, novelty can only fall. So old scores are bounds, and few need measuring again.
        """
        table = self.reward_archive.table
        if not table:
            return np.zeros(0, np.int64)
        rows, bounds = np.flatnonzero(table["step_size"]), table["novelty_bound"]
        scores, is_fresh, batch = bounds[rows], np.zeros(len(rows), np.bool_), 4 * count
        order = np.argsort(-scores, kind="stable")
        measured = 0
        while measured < len(rows):
            stale = order[measured : measured + batch]
            scores[stale], is_fresh[stale] = self._reward_novelty(table["descriptors"][rows[stale]]), True
            measured, batch = measured + len(stale), 2 * batch
            if measured < len(rows) and np.sort(scores[is_fresh])[-count] >= scores[order[measured]]:
                break
        if len(self.reward_archive) > self.config.neighbours:  # before that, a mean over more can be larger
            bounds[rows] = scores
        fresh = order[:measured]
        return rows[fresh[np.argsort(-scores[fresh], kind="stable")[:count]]]

    def _pick_emitter(self) -> None:
        """One from the Pareto front of improvement and novelty, or back to exploring."""
        self.running = []
        if not self.emitters or self.evaluations >= self.chunk_end:
            self.phase, self.chunk_end = "explore", self.evaluations + self.config.chunk
            return
        index = self.random.choice(self._front_of_emitters())
        del self.improvements[index]
        self.phase, self.running = "emit", [self.emitters.pop(index)]

    def _front_of_emitters(self) -> Array:
        """Old novelties are bounds here too, so an emitter that they keep off the front is not measured."""
        scores = np.array([emitter.novelty_bound for emitter in self.emitters])
        improvements, is_fresh = np.array(self.improvements), np.zeros(len(scores), np.bool_)
        stale = np.flatnonzero(np.isinf(scores))
        while True:
            if len(stale):
                founders = np.concatenate([self.emitters[row].founder["descriptors"] for row in stale])
                scores[stale], is_fresh[stale] = self._reward_novelty(founders), True
            front = pareto_front(np.column_stack([improvements, scores]))
            if not len(stale := front[~is_fresh[front]]):
                break
        if len(self.reward_archive) > self.config.neighbours:
            for row in np.flatnonzero(is_fresh):
                self.emitters[row].novelty_bound = float(scores[row])
        return front

    def _emit(self, children: Table) -> None:
        (emitter,) = self.running
        self._advance(children)
        if emitter.has_stalled(self._window):
            self.store(self.archive, emitter.novel)
            self._pick_emitter()
        elif self.evaluations >= self.chunk_end:
            self._rest([emitter])
            self._pick_emitter()

    def _advance(self, children: Table) -> None:
        """One generation of each running emitter."""
        config, each = self.config, len(children["fitness"]) // len(self.running)
        rewarded = []
        for index, emitter in enumerate(self.running):
            own = take(children, slice(index * each, (index + 1) * each))
            survivors = emitter.select(own, config.emitter_size, self._window)
            rewarded.append(emitter.record_breakers(survivors, config.rewarded_above))
            if self.phase == "emit" and len(survivors["fitness"]):  # before they are their own neighbours
                scores = self.novelty_of(survivors["descriptors"])
                emitter.note_novelty(survivors, scores, config.archived, self.random)
        if count := sum(len(table["fitness"]) for table in rewarded):
            self._add_rewarded(joined(*rewarded), np.zeros(count))

    def _rest(self, emitters: list[Emitter]) -> None:
        self.emitters += emitters
        self.improvements += [emitter.improvement() for emitter in emitters]

    def novelty_of(self, descriptors: Array, *, are_members: bool = False) -> Array:
        others, neighbours = self.parents["descriptors"], self.config.neighbours
        return novelty(descriptors, self.references(), neighbours, others=others, are_members=are_members)

    def _reward_novelty(self, members: Array) -> Array:
        return novelty(members, [self.reward_archive], self.config.neighbours, are_members=True)
