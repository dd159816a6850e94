"""Estimates from few runs, after Agarwal et al. (2021), "Deep RL at the Edge of the Statistical Precipice".

`scores` is one array for each task, shape (..., runs). Tasks may have different numbers of runs, and each
weighs the same. Leading axes are kept, so a whole curve or all resamples go through in one call.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import stats

Scores: TypeAlias = Sequence[np.ndarray]
_BATCH = 500  # resamples in memory at once


class Estimate(NamedTuple):
    """Floats, or arrays of one shape. The ends are None where there is no interval."""

    value: Any
    low: Any = None
    high: Any = None


def interquartile_mean(scores: Scores) -> np.ndarray:
    """The mean of all runs but the lowest and the highest quarter, each rounded down to whole runs."""
    pooled, counts = np.concatenate(scores, axis=-1), [each.shape[-1] for each in scores]
    if len(set(counts)) == 1:
        return np.asarray(stats.trim_mean(pooled, 0.25, axis=-1))
    # The same share is cut, but of weight, so that a task with more seeds does not count for more.
    cut = (sum(counts) // 4) / sum(counts)
    order = np.argsort(pooled, axis=-1)
    weights = np.repeat(1 / (len(counts) * np.array(counts)), counts)[order]
    kept = np.diff(weights.cumsum(-1).clip(cut, 1 - cut), axis=-1, prepend=cut)
    return np.average(np.take_along_axis(pooled, order, axis=-1), axis=-1, weights=kept)


def mean(scores: Scores) -> np.ndarray:
    return np.mean([each.mean(-1) for each in scores], axis=0)


def median(scores: Scores) -> np.ndarray:
    """The median of the tasks' means."""
    return np.median([each.mean(-1) for each in scores], axis=0)


def optimality_gap(scores: Scores) -> np.ndarray:
    """How far runs fall short of a score of 1, on average. Exceeding it earns nothing."""
    return 1 - mean([np.minimum(each, 1) for each in scores])


def performance_profile(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """The share of runs above each threshold, shape (thresholds, ...)."""
    return mean([np.less.outer(thresholds, each) for each in scores])


def probability_of_improvement(first: Scores, second: Scores) -> np.ndarray:
    """The probability that a run of `first` beats one of `second` on a random task. A tie counts half."""
    signs = (np.sign(a[..., :, None] - b[..., None, :]) for a, b in zip(first, second, strict=True))
    return (1 + np.mean([each.mean((-2, -1)) for each in signs], axis=0)) / 2


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """The 95% interval of a share that was seen in `count` independent trials."""
    pull = stats.norm.ppf(0.975) ** 2 / count
    spread = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return max(0.0, (share + pull / 2 - spread) / (1 + pull)), min(
        1.0, (share + pull / 2 + spread) / (1 + pull)
    )


def stratified_bootstrap(
    statistic: Callable[..., np.ndarray], *methods: Scores, repetitions: int = 10_000, seed: int = 0
) -> Estimate:
    """`statistic(*methods)` with its 95% percentile interval, redrawing runs within each task and method.

    There is no interval if a task has a single run, since its variance would count as none.
    """
    value = np.asarray(statistic(*methods))[()]
    strata = [each for scores in methods for each in scores]
    if min(each.shape[-1] for each in strata) < 2:
        return Estimate(value)

    def of_resamples(*resamples: np.ndarray, axis: int) -> np.ndarray:
        remaining = iter(resamples)
        return statistic(*([next(remaining) for _ in scores] for scores in methods))

    options: dict[str, Any] = {"n_resamples": repetitions, "batch": _BATCH, "method": "percentile"}
    options["random_state"] = np.random.default_rng(seed)  # `rng` needs scipy 1.15
    result = stats.bootstrap(strata, of_resamples, vectorized=True, axis=-1, **options)
    return Estimate(value, *result.confidence_interval)
