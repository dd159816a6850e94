"""A report's tables, as plain cells."""

from collections.abc import Iterator, Sequence
from typing import Any

from ..statistics import Estimate
from .analysis import Analysis
from .comparisons import AGGREGATES
from .formats import Span, Table


def summary_tables(analysis: Analysis) -> dict[str, Table]:
    """The tables for people to read, by the names of their files."""
    tasks, comparisons = analysis.tasks, analysis.comparisons
    aggregates = [
        [each.name, method, *estimates.values()]
        for each in comparisons
        for method, estimates in each.aggregates.items()
    ]
    improvements = [
        [each.name, *pair, estimate] for each in comparisons for pair, estimate in each.improvements.items()
    ]
    scales = [[task.name, task.metric, *map(float, task.scale), task.scale_source] for task in tasks]
    runs = [
        [run.name, task.name, method, run.number("seed"), run.score, run.number("steps"), run.seconds]
        for task in tasks
        for method, members in task.methods.items()
        for run in members
    ]
    return {
        "scores": _scores(analysis),
        "aggregates": Table(["tasks", "method", *AGGREGATES], aggregates),
        "improvement": Table(["tasks", "method", "against", "probability"], improvements),
        "normalisation": Table(["task", "metric", "score at 0", "score at 1", "source"], scales),
        "runs": Table(["run", "task", "method", "seed", "score", "steps", "seconds"], runs),
        "left_out": Table(["run", "reason"], [list(each) for each in analysis.left_out.items()]),
    }


def point_tables(analysis: Analysis) -> dict[str, Table]:
    """The points of the curves and profiles, for drawing them elsewhere."""
    curves = [
        [each.task, method, each.quantity, each.axis, *point]
        for each in analysis.by_steps + analysis.by_time
        for method, (grid, estimate) in each.methods.items()
        for point in _points(grid, estimate)
    ]
    profiles = [
        [each.name, method, *point]
        for each in analysis.comparisons
        for method, estimate in each.profiles.items()
        for point in _points(each.thresholds, estimate)
    ]
    return {
        "curves": Table(["task", "method", "quantity", "axis", "x", "IQM"], curves),
        "profiles": Table(["tasks", "method", "threshold", "share"], profiles),
    }


def _scores(analysis: Analysis) -> Table:
    has_populations = any(run.number("evaluations") for task in analysis.tasks for run in task.runs)
    budgets = ["steps", "evaluations"] if has_populations else ["steps"]
    rows = [
        [
            *(task.name, method, task.metric, len(runs), analysis.scores[task.name][method]),
            *(_span([run.number(key) for run in runs]) for key in budgets),
            _span([run.seconds for run in runs]),
        ]
        for task in analysis.tasks
        for method, runs in task.methods.items()
    ]
    return Table(["task", "method", "metric", "runs", "IQM", *budgets, "seconds"], rows)


def _span(values: Sequence[float | None]) -> Span:
    known = [value for value in values if value is not None]
    return Span(min(known, default=None), max(known, default=None))


def _points(grid: Any, estimate: Estimate) -> Iterator[tuple[float, Estimate]]:
    for index, x in enumerate(grid):
        yield x, Estimate(*(part[index] for part in estimate if part is not None))
