"""Learning curves: runs that logged at different moments, brought onto one axis."""

from dataclasses import dataclass

import numpy as np

from ..json_files import is_number
from ..statistics import Estimate, interquartile_mean
from .comparisons import Bootstrap
from .runs import Run, printable
from .tasks import Task

_POINTS = 100
_STRETCHES = 50  # of a run's training returns, equal in steps and each averaged into one point
_ENOUGH_POINTS = 5
SECONDS = "wall-clock seconds"


@dataclass(frozen=True)
class Curves:
    task: str
    axis: str
    quantity: str
    methods: dict[str, tuple[np.ndarray, Estimate]]
    missing: list[str]
    """The runs that logged too little to be drawn."""


def learning_curves(task: Task, bands: Bootstrap, *, against_time: bool) -> Curves:
    key = _quantity(task)
    column, axis = ("train_seconds", SECONDS) if against_time else _budget_axis(task)
    methods, missing = {}, []
    for method, runs in task.methods.items():
        lines = {run.name: _line(run, column, key) for run in runs}
        missing += [name for name, line in lines.items() if line is None]
        if drawn := [line for line in lines.values() if line is not None]:
            # A run that has ended keeps its last value. Dropping it would make the curve jump.
            # One slow start-up must not hide the others' rise.
            start = float(np.median([x[0] for x, _ in drawn]))
            grid = np.linspace(start, max(x[-1] for x, _ in drawn), _POINTS)
            values = np.stack([np.interp(grid, x, y) for x, y in drawn], axis=-1)
            methods[method] = grid, bands(interquartile_mean, [values])
    return Curves(task.name, axis, printable(key), methods, missing)


def _quantity(task: Task) -> str:
    """The score itself if it was logged along the way, or else the return that most runs logged."""

    def coverage(key: str) -> tuple[int, int]:
        counts = [sum(is_number(row.get(key)) for row in run.rows) for run in task.runs]
        return sum(count > 1 for count in counts), sum(count >= _ENOUGH_POINTS for count in counts)

    keys = (task.runs[0].metric, "eval_return", "episode_return", "qd_score")
    return max((key for key in keys if key not in ("steps", "train_seconds")), key=coverage)


def _budget_axis(task: Task) -> tuple[str, str]:
    if all(run.number("evaluations") for run in task.runs):
        return "evaluations", "evaluations"
    if not any(run.number("offline_steps") for run in task.runs):
        return "steps", "environment steps"
    is_offline = all(run.number("offline_steps") == run.number("steps") for run in task.runs)
    return "steps", "updates" if is_offline else "updates, then environment steps"


def _line(run: Run, column: str, key: str) -> tuple[np.ndarray, np.ndarray] | None:
    rows = [row for row in run.rows if is_number(row.get(column)) and is_number(row.get(key))]
    if len(rows) < 2:
        return None
    x, y = np.array([(row[column], row[key]) for row in rows], dtype=float).T
    if column == "train_seconds":
        x = x + (run.number("startup_seconds") or 0)
    if key != "episode_return" or len(rows) <= _STRETCHES:
        return x, y
    # Rows count equally. Weighting them by their episodes would favour the times of short ones.
    steps = np.array([row["steps"] for row in rows])
    edges = np.linspace(steps[0], steps[-1], _STRETCHES, endpoint=False)
    starts = np.unique(np.searchsorted(steps, edges))
    sizes = np.diff(starts, append=len(rows))
    at, means = (np.add.reduceat(each, starts) / sizes for each in (x, y))
    return np.append(at, x[-1]), np.append(means, means[-1])
