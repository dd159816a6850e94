"""Choosing which methods to compare on which tasks, and estimating how they differ."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from .. import statistics
from ..statistics import Estimate, Scores
from .tasks import Task

AGGREGATES = {
    "IQM": statistics.interquartile_mean,
    "median": statistics.median,
    "mean": statistics.mean,
    "optimality gap": statistics.optimality_gap,
}
_THRESHOLDS = 201

Bootstrap: TypeAlias = Callable[..., Estimate]


@dataclass(frozen=True)
class Comparison:
    """Methods that all ran on the same tasks. Every estimate is of normalised scores."""

    name: str
    tasks: list[str]
    aggregates: dict[str, dict[str, Estimate]]
    """By method, best first, and then by the names in `AGGREGATES`."""
    thresholds: np.ndarray
    profiles: dict[str, Estimate]
    improvements: dict[tuple[str, str], Estimate]


def compare(
    tasks: Sequence[Task], baseline: str | None, intervals: Bootstrap, bands: Bootstrap
) -> list[Comparison]:
    groups, comparisons = shared_tasks(tasks), []
    has_several = sum(len(shared) > 1 for _, shared in groups) > 1
    for number, (methods, shared) in enumerate(groups, 1):
        name = shared[0].name if len(shared) == 1 else f"{len(shared)} tasks"
        if has_several and len(shared) > 1:
            name = f"Group {number} ({name})"
        scores = {method: [task.normalised(method) for task in shared] for method in methods}
        ranked = sorted(methods, key=lambda method: -statistics.interquartile_mean(scores[method]))
        pairs = list(itertools.combinations(ranked, 2))
        if baseline in ranked:
            pairs = [(method, baseline) for method in ranked if method != baseline]
        thresholds = _thresholds([each for method in methods for each in scores[method]])
        profile = functools.partial(statistics.performance_profile, thresholds=thresholds)
        aggregates = {
            method: {key: intervals(each, scores[method]) for key, each in AGGREGATES.items()}
            for method in ranked
        }
        profiles = {method: bands(profile, scores[method]) for method in methods}
        improvements = {(a, b): _improvement(scores[a], scores[b], intervals) for a, b in pairs}
        names = [task.name for task in shared]
        comparisons.append(Comparison(name, names, aggregates, thresholds, profiles, improvements))
    return comparisons


def shared_tasks(tasks: Sequence[Task]) -> list[tuple[list[str], list[Task]]]:
    """Sets of methods, each with every task that all of them ran on.

    The largest come first, and a later one must bring in another task or another pair of methods.
    """
    sets = [tuple(task.methods) for task in tasks]
    overlaps = [*itertools.combinations_with_replacement(sets, 2), sets]
    candidates = dict.fromkeys(
        tuple(method for method in overlap[0] if all(method in each for each in overlap))
        for overlap in overlaps
    )
    fewest = min(2, max(map(len, sets)))  # a lone method is described only if nothing can be compared
    groups = [
        (list(methods), [task for task in tasks if set(methods) <= task.methods.keys()])
        for methods in candidates
        if len(methods) >= fewest
    ]
    groups.sort(key=lambda group: (0, -len(group[0]) * len(group[1])) if len(group[1]) > 1 else (1, 0))
    chosen, covered = [], set[object]()
    for methods, shared in groups:
        brings = {*(task.name for task in shared), *itertools.combinations(methods, 2)}
        if not brings <= covered:
            chosen.append((methods, shared))
            covered |= brings
    return chosen


def _improvement(first: Scores, second: Scores, intervals: Bootstrap) -> Estimate:
    """Where every run of one method is ahead, so is every resample, and the bootstrap would claim certainty.

    The interval is then Wilson's for a share among as many independent pairs as the runs make.
    """
    value, low, high = intervals(statistics.probability_of_improvement, first, second)
    if low is None or low < high:
        return Estimate(value, low, high)
    pairs = sum(min(len(a), len(b)) for a, b in zip(first, second, strict=True))
    return Estimate(value, *statistics.wilson_interval(value, pairs))


def _thresholds(scores: Scores) -> np.ndarray:
    """From 0 to 1, or further where scores are, with a margin that shows each profile's two ends."""
    pooled = np.concatenate([*scores, [0, 1]])
    margin = 0.02 * np.ptp(pooled)
    return np.linspace(pooled.min() - margin, pooled.max() + margin, _THRESHOLDS)
