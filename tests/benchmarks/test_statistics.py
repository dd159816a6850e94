import functools

import numpy as np
import pytest

from scoutrl.benchmarks.statistics import (
    interquartile_mean,
    mean,
    median,
    optimality_gap,
    performance_profile,
    probability_of_improvement,
    stratified_bootstrap,
)

AGGREGATES = (interquartile_mean, median, mean, optimality_gap)
THRESHOLDS = np.array([0.25, 0.5, 0.75, 1.0])
_random = np.random.RandomState(0)  # its stream is frozen across numpy's releases
FIRST, SECOND = _random.normal(0.7, 0.4, (6, 3)).round(2), _random.normal(0.5, 0.4, (5, 3)).round(2)


def tasks(*scores):
    return [np.array(each, dtype=float) for each in scores]


def test_aggregates_of_worked_scores():
    scores = tasks([0, 0.2, 0.4, 100], [0.6, 0.8, 1, 2])
    assert interquartile_mean(scores) == pytest.approx((0.4 + 0.6 + 0.8 + 1) / 4)
    assert optimality_gap(scores) == pytest.approx((1 + 0.8 + 0.6 + 0.4 + 0.2) / 8)
    assert interquartile_mean(tasks([1, 2, 9])) == 4
    assert median(tasks([0, 2], [3], [50, 70])) == 3
    assert mean(tasks([0, 2], [5])) == 3


def test_a_task_with_more_seeds_does_not_weigh_more():
    few, many = [1, 5], [2, 2, 2, 9, 9, 9]
    assert interquartile_mean(tasks(few, many)) == pytest.approx(interquartile_mean(tasks(few, [2, 9])))
    assert performance_profile(tasks([1], [0, 0, 0]), np.array([-1, 0, 1])).tolist() == [1, 0.5, 0]


def test_improvement_counts_a_tie_as_half_and_ignores_the_margin():
    first, second = tasks([1, 2], [0]), tasks([1, 0, 1000], [0, 0])
    assert probability_of_improvement(first, second) == pytest.approx((3.5 / 6 + 0.5) / 2)


def test_runs_are_redrawn_within_their_task_and_from_the_seed():
    assert stratified_bootstrap(mean, tasks([0, 0], [1, 1, 1]), repetitions=200) == (0.5, 0.5, 0.5)
    once, again, other = (stratified_bootstrap(mean, FIRST.T, repetitions=200, seed=s) for s in (0, 0, 1))
    assert once == again != other


def test_one_run_gives_no_interval():
    assert stratified_bootstrap(mean, tasks([1, 3], [4])) == (3, None, None)


def test_a_curve_is_estimated_as_each_of_its_points_would_be():
    points = [tasks([1, 5, 2], [3, 8]), tasks([7, 0, 4], [6, 1])]
    curve = stratified_bootstrap(interquartile_mean, [*map(np.stack, zip(*points, strict=True))])
    apart = [stratified_bootstrap(interquartile_mean, point) for point in points]
    assert np.allclose(np.transpose(curve), apart)


def test_estimates_match_those_recorded_from_rliable_1_2():
    recorded = [
        (0.939, 0.793, 1.129),
        (0.96, 0.77, 1.16),
        (0.9655555555555555, 0.8278, 1.1078),
        (0.15722222222222226, 0.0844, 0.2367),
    ]
    for statistic, (value, *ends) in zip(AGGREGATES, recorded, strict=True):
        estimate = stratified_bootstrap(statistic, FIRST.T)
        assert estimate.value == pytest.approx(value, abs=1e-12)
        assert estimate[1:] == pytest.approx(ends, abs=0.01)
    improvement = stratified_bootstrap(probability_of_improvement, FIRST.T, SECOND.T)
    assert improvement.value == pytest.approx(0.8, abs=1e-12)
    assert improvement[1:] == pytest.approx((0.6222, 0.9444), abs=0.025)
    profile = stratified_bootstrap(functools.partial(performance_profile, thresholds=THRESHOLDS), FIRST.T)
    assert np.allclose(np.multiply(profile, 18), [[18, 17, 13, 7], [18, 15, 10, 3], [18, 18, 16, 11]])


def test_estimates_match_rliable():
    library = pytest.importorskip("rliable.library", exc_type=ImportError)
    metrics = pytest.importorskip("rliable.metrics")
    names = ("iqm", "median", "mean", "optimality_gap")
    for ours, name in zip(AGGREGATES, names, strict=True):
        assert ours(FIRST.T) == pytest.approx(getattr(metrics, f"aggregate_{name}")(FIRST), abs=1e-12)
    improvement = metrics.probability_of_improvement(FIRST, SECOND)
    assert probability_of_improvement(FIRST.T, SECOND.T) == pytest.approx(improvement, abs=1e-12)
    assert np.allclose(
        performance_profile(FIRST.T, THRESHOLDS), library.score_distributions(FIRST, THRESHOLDS)
    )
    np.random.seed(0)
    _, ends = library.get_interval_estimates({"a": FIRST}, metrics.aggregate_iqm, reps=2000)
    assert stratified_bootstrap(interquartile_mean, FIRST.T)[1:] == pytest.approx(ends["a"].ravel(), abs=0.03)
