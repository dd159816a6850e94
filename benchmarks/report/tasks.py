"""The runs on one task, and the scale that lets their scores be pooled with other tasks'."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...core.run.directory import differences
from ..labels import caveats
from ..statistics import interquartile_mean
from ..training_returns import is_mean_of_ended
from .runs import Run, printable

_LOWER_IS_BETTER = ("_seconds", "_loss", "_error")


@dataclass(frozen=True)
class Task:
    name: str
    methods: dict[str, list[Run]]

    @cached_property
    def runs(self) -> list[Run]:
        return [run for runs in self.methods.values() for run in runs]

    @property
    def metric(self) -> str:
        return printable(self.runs[0].metric)

    @cached_property
    def label_ranges(self) -> set[tuple[float, float]]:
        return {run.score_range for run in self.runs if run.score_range}

    @cached_property
    def scale(self) -> tuple[float, float]:
        """The scores that count as 0 and as 1."""
        if len(self.label_ranges) == 1:
            return min(self.label_ranges)
        low, high = min(run.score for run in self.runs), max(run.score for run in self.runs)
        return (high, low) if self.metric.endswith(_LOWER_IS_BETTER) else (low, high)

    @property
    def scale_source(self) -> str:
        if len(self.label_ranges) == 1:
            return "the range in label.json"
        return "all runs tie, and count as 0.5" if len(set(self.scale)) == 1 else "the worst and best run"

    @property
    def lower_is_better(self) -> bool:
        return self.scale[0] > self.scale[1]

    @property
    def has_uneven_budgets(self) -> bool:
        """Beyond what rounding up to whole iterations explains."""
        unit = "evaluations" if all(run.number("evaluations") for run in self.runs) else "steps"
        budgets = [run.number(unit) for run in self.runs if run.number(unit)]
        return bool(budgets) and max(budgets) > 1.1 * min(budgets)

    @property
    def ranked(self) -> list[str]:
        """The methods, best first."""
        return sorted(self.methods, key=lambda method: -interquartile_mean([self.normalised(method)]))

    def in_order(self, first: Sequence[str]) -> "Task":
        """With its methods best first, except that those in `first` lead, in that order."""
        order = [*(method for method in first if method in self.methods), *self.ranked]
        return Task(self.name, {method: self.methods[method] for method in order})

    def scores(self, method: str) -> np.ndarray:
        return np.array([run.score for run in self.methods[method]])

    def normalised(self, method: str) -> np.ndarray:
        scores, (zero, one) = self.scores(method), self.scale
        return np.full_like(scores, 0.5) if zero == one else (scores - zero) / (one - zero)

    @property
    def biased_curves(self) -> list[str]:
        """The methods whose training returns cannot be pooled, for lack of their number of environments."""
        rows = {method: (row for run in runs for row in run.rows) for method, runs in self.methods.items()}
        return [method for method in rows if any(map(is_mean_of_ended, rows[method]))]

    def warnings(self) -> Iterator[str]:
        if len(self.label_ranges) > 1:
            yield f"The labels on {self.name} give different ranges, so none of them is used."
        first = self.runs[0]
        for run in self.runs:
            if changes := list(differences(first.evaluated_with, run.evaluated_with)):
                yield printable(f"{first.name} and {run.name} differ in evaluation: {'; '.join(changes)}.")
                break
        for method, runs in self.methods.items():
            for caveat in caveats([run.summary for run in runs]):
                yield printable(f"{method} on {self.name}: {caveat}.")
            seeds = [run.number("seed") for run in runs]
            repeats = [
                run.name for run in runs if (seed := run.number("seed")) is not None and seeds.count(seed) > 1
            ]
            if repeats:
                yield (
                    f"Runs of {method} on {self.name} share a seed. If they are copies, its interval is too "
                    f"narrow: {', '.join(repeats)}."
                )
        yield from (printable(warning) for run in self.runs for warning in run.warnings)
