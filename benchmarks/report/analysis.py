"""Every number in a report, before any of it is drawn or written."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from ...core.errors import ConfigError, did_you_mean
from ...core.files import PathLike
from ..statistics import Estimate, interquartile_mean, stratified_bootstrap
from .comparisons import Comparison, compare
from .curves import Curves, learning_curves
from .finding import find_runs
from .looks import Looks
from .names import name_runs, natural_order
from .runs import read_runs
from .tasks import Task

_USUAL_LOOKS = Looks()
BAND_REPETITIONS = 2000  # at most: a band has a hundred points or more


@dataclass(frozen=True)
class Analysis:
    tasks: list[Task]
    methods: list[str]
    looks: Looks
    scores: dict[str, dict[str, Estimate]]
    """The IQM in the task's own units, by task and then by method."""
    comparisons: list[Comparison]
    by_steps: list[Curves]
    by_time: list[Curves]
    left_out: dict[str, str]
    warnings: list[str]
    repetitions: int


def analyse(
    places: Sequence[PathLike],
    *,
    metric: str | None,
    baseline: str | None,
    repetitions: int,
    seed: int,
    evaluations: Sequence[str] = (),
    looks: Looks = _USUAL_LOOKS,
) -> Analysis:
    runs, left_out = read_runs(find_runs(places), metric, evaluations)
    named = name_runs(runs)
    looks = looks.checked({method for methods in named.values() for method in methods}, named)
    tasks = [
        Task(looks.names.get(name, name), looks.renamed(methods)).in_order(looks.order)
        for name, methods in named.items()
    ]
    known = sorted({method for task in tasks for method in task.methods}, key=natural_order)
    methods = list(dict.fromkeys([*looks.order, *known]))
    baseline = baseline and looks.names.get(baseline, baseline)
    if baseline is not None and baseline not in methods:
        hint = did_you_mean(baseline, methods) or f" Choose from: {', '.join(methods)}."
        raise ConfigError(f"The baseline {baseline!r} is not among the methods.{hint}")
    # Each estimate starts from the seed, so adding a method leaves the others' resamples as they were.
    intervals = functools.partial(stratified_bootstrap, repetitions=repetitions, seed=seed)
    bands = functools.partial(intervals, repetitions=min(repetitions, BAND_REPETITIONS))
    scores = {
        task.name: {method: intervals(interquartile_mean, [task.scores(method)]) for method in task.methods}
        for task in tasks
    }
    by_steps = [learning_curves(task, bands, against_time=False) for task in tasks]
    by_time = [learning_curves(task, bands, against_time=True) for task in tasks]
    return Analysis(
        tasks=tasks,
        methods=methods,
        looks=looks,
        scores=scores,
        comparisons=compare(tasks, baseline, intervals, bands),
        by_steps=by_steps,
        by_time=by_time,
        left_out=left_out,
        warnings=[warning for task in tasks for warning in task.warnings()],
        repetitions=repetitions,
    )
