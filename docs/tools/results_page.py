"""The page of results: `results.md.jinja`, filled from the files in benchmarks/results."""

import functools
import json
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from scoutrl.benchmarks.harness.jobs import Job
from scoutrl.benchmarks.harness.suite import read_suite

_HERE = Path(__file__).parent
_RESULTS = _HERE.parents[1] / "benchmarks" / "results"
Row = dict[str, Any]


@functools.cache
def stored(suite: str) -> Row:
    return json.loads((_RESULTS / f"{suite}.json").read_text(encoding="utf-8"))


def runs(suite: str, task: str, method: str) -> list[Row]:
    """The summary of each seed."""
    found = [
        run["summary"] for run in stored(suite)["runs"] if (run["task"], run["method"]) == (task, method)
    ]
    if not found:
        raise LookupError(f"{suite}.json has no run of {method} on {task}.")
    return found


def measured(suite: str, *names: str) -> list[Row]:
    """The rows of these measurements, in the order of the names."""
    rows = {each["name"]: each["rows"] for each in stored(suite)["measurements"]}
    return [row for name in names for row in rows[name]]


def first_jobs(suite: str) -> dict[str, Job]:
    """A job of each task, in the suite's order."""
    return {job.label.task: job for job in read_suite(suite, quick=False).jobs if job.label}


def where(rows: Iterable[Row], key: str, value: Any) -> list[Row]:
    return [row for row in rows if row[key] == value]


def at_step(rows: Iterable[Row], steps: float) -> list[Row]:
    """Each run's return at that step, interpolated between its evaluations."""
    return [{"eval_return": np.interp(steps, *zip(*row["eval_curve"], strict=True))} for row in rows]


def number(value: float, form: str = ",.0f") -> str:
    return format(value, f"z{form}").replace("-", "−")


def rounded(value: float) -> str:
    """To three digits, as befits a timing."""
    return format(float(f"{value:.3g}"), ",.12g")


def each(rows: Iterable[Row], key: str = "eval_return", form: str = ",.0f") -> str:
    return " / ".join(number(row[key], form) for row in rows)


def mean(rows: Iterable[Row], key: str = "eval_return") -> float:
    return statistics.fmean(row[key] for row in rows)


def count(value: float) -> str:
    """A budget, which a run overshoots by part of an iteration."""
    size, unit = (1e6, "M") if value >= 995_000 else (1e3, "k")
    return f"{float(f'{value / size:.2g}'):g}{unit}"


def results() -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE), undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    templates.globals |= {f.__name__: f for f in (stored, runs, measured, first_jobs)}
    templates.filters |= {f.__name__: f for f in (where, at_step, number, rounded, each, mean, count)}
    return templates.get_template("results.md.jinja").render()
