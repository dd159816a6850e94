"""Who won, by how much and how surely, in sentences."""

import math

import numpy as np
from scipy import stats

from .analysis import Analysis
from .comparisons import Comparison
from .formats import shown
from .tasks import Task

_LEVEL = 0.05
_RESAMPLES = 9999


def verdicts(analysis: Analysis) -> list[str]:
    """One for each group of pooled tasks, and then for each task with several methods."""
    pooled = [each for each in analysis.comparisons if len(each.tasks) > 1 and len(each.aggregates) > 1]
    return [
        *map(_across_tasks, pooled),
        *(_on_task(task, analysis) for task in analysis.tasks if len(task.methods) > 1),
    ]


def _across_tasks(comparison: Comparison) -> str:
    (first, ours), (second, theirs) = [(name, each["IQM"]) for name, each in comparison.aggregates.items()][
        :2
    ]
    if ours.low is None or theirs.low is None:
        surety = "A single run gives no interval, so this may be luck."
    else:
        surety = "The intervals do not overlap." if ours.low > theirs.high else "The intervals overlap."
    if ours.value == theirs.value:
        return f"{comparison.name}: {first} and {second} tie, with a normalised score of {shown(ours)}."
    return (
        f"{comparison.name}: {first} leads with a normalised score of {shown(ours)}, "
        f"against {shown(theirs)} for {second}. {surety}"
    )


def _on_task(task: Task, analysis: Analysis) -> str:
    first, second = task.ranked[:2]
    ours, theirs = (float(analysis.scores[task.name][method].value) for method in (first, second))
    if ours == theirs:
        return f"{task.name}: {first} and {second} tie at {shown(ours)}."
    return (
        f"{task.name}: {first} leads {second} by {shown(abs(ours - theirs))}, with {shown(ours)} against "
        f"{shown(theirs)}. {surety(task.normalised(first), task.normalised(second))}"
    )


def surety(ours: np.ndarray, theirs: np.ndarray) -> str:
    """By a two-sided permutation test of the means, which holds however few the runs are."""
    runs = f"{len(ours)} and {len(theirs)} runs"
    if min(len(ours), len(theirs)) < 2 or 2 / math.comb(len(ours) + len(theirs), len(ours)) > _LEVEL:
        overlap = "Every run of the first is ahead, but with" if ours.min() > theirs.max() else "With"
        return f"{overlap} {runs} no test can rule out luck."
    p = stats.permutation_test(
        (ours, theirs),
        lambda a, b, axis: a.mean(axis) - b.mean(axis),
        n_resamples=_RESAMPLES,
        random_state=np.random.default_rng(0),
    ).pvalue
    return f"That {'is unlikely to' if p <= _LEVEL else 'may well'} be luck (p = {p:.2g}, from {runs})."
