"""SERENE's emitter: a small elitist population that refines one rewarded solution."""

from dataclasses import dataclass, field

import numpy as np

from ...core.run.packing import saved_record
from .novelty import Table, joined, take
from .search import Array

_TREND, _STALL = 3, 20  # generations at each end that are compared, for improvement and for stalling


@saved_record
@dataclass(eq=False)
class Emitter:
    founder: Table
    step_size: float
    most_novel: Table
    """The holder of the novelty record, at first the founder."""
    novelty_record: float
    parents: Table = field(default_factory=dict)
    generations: int = 0
    first_fitness: float = 0.0
    """The mean fitness of the survivors in the first few generations."""
    history: Array = field(default_factory=lambda: np.zeros((0, 0)))
    """The survivors' fitness in each of the latest generations."""
    best_archived: float | None = None
    novel: Table = field(default_factory=dict)
    """A uniform sample of the survivors that broke the novelty record."""
    novel_count: int = 0
    novelty_bound: float = np.inf
    """The founder's novelty when it was last measured."""

    def parents_of_next(self, size: int, children: int) -> Array:
        if not self.parents:
            return self.founder["solutions"].repeat(size, 0)
        return self.parents["solutions"].repeat(children, 0)

    def select(self, children: Table, size: int, window: int) -> Table:
        """Keep the fittest of parents and children. Returns the surviving children, the fittest first."""
        pool = joined({name: children[name] for name in ("solutions", "fitness")}, self.parents)
        best = np.argsort(-pool["fitness"], kind="stable")[:size]
        self.parents = take(pool, best)
        self.history = np.vstack([self.history.reshape(-1, size)[1 - window :], self.parents["fitness"]])
        self.generations += 1
        if self.generations <= _TREND:
            self.first_fitness = self.history.mean()
        return take(children, best[best < len(children["fitness"])])

    def record_breakers(self, survivors: Table, threshold: float) -> Table:
        """Those that beat all that this emitter has archived; the first time, only the best, if rewarded."""
        fitness = survivors["fitness"]
        if self.best_archived is None:
            rows = np.flatnonzero(fitness[:1] > threshold)
        else:
            rows = np.flatnonzero(fitness > self.best_archived)
        if len(rows):
            self.best_archived = fitness[0]
        return take(survivors, rows)

    def note_novelty(self, survivors: Table, scores: Array, kept: int, random: np.random.Generator) -> None:
        for row in np.flatnonzero(scores > self.novelty_record):
            self.novel_count += 1
            self.novel = joined(self.novel, take(survivors, [row]))
            if self.novel_count > kept:  # reservoir sampling
                dropped = min(random.integers(self.novel_count), kept)
                self.novel = take(self.novel, np.arange(kept + 1) != dropped)
        if len(scores) and scores.max() > self.novelty_record:
            self.novelty_record, self.most_novel = scores.max(), take(survivors, [scores.argmax()])

    def improvement(self) -> float:
        return max(0.0, float(self.history[-_TREND:].mean() - self.first_fitness))

    def has_stalled(self, window: int) -> bool:
        if self.generations <= window:
            return False
        old, new = self.history[:_STALL], self.history[-_STALL:]
        return bool(new.max() <= old.max() or np.median(new) <= np.median(old))
