"""The report's HTML page, with its figures inside it."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...core.pages import render
from .analysis import BAND_REPETITIONS, Analysis
from .figures import MOST_PAIRS
from .formats import Table, shown
from .verdicts import verdicts

_FEW_RUNS = 5
_PIXELS_PER_POINT = 2  # the figures are finer than the page


def report_page(
    analysis: Analysis,
    title: str,
    notes: Sequence[str],
    tables: Mapping[str, Table],
    images: Mapping[str, bytes],
) -> str:
    pooled = [each for each in analysis.comparisons if len(each.tasks) > 1]
    tasks = [task.name for task in analysis.tasks if all(task.name not in each.tasks for each in pooled)]
    methods = [method for method in analysis.methods if all(method not in each.profiles for each in pooled)]
    return render(
        Path(__file__).with_name("report.html"),
        title=title,
        notes=notes,
        verdicts=verdicts(analysis),
        analysis=analysis,
        tables=tables,
        shown=shown,
        images={name: _embedded(png) for name, png in images.items()},
        run_counts=[len(runs) for task in analysis.tasks for runs in task.methods.values()],
        pooled=pooled,
        not_pooled=tasks + methods,
        has_relative_scales=any(len(task.label_ranges) != 1 for task in analysis.tasks),
        band_repetitions=min(analysis.repetitions, BAND_REPETITIONS),
        few_runs=_FEW_RUNS,
        most_pairs=MOST_PAIRS,
    )


def _embedded(png: bytes) -> dict[str, Any]:
    width = int.from_bytes(png[16:20])  # from its header
    return {"data": base64.b64encode(png).decode(), "width": width // _PIXELS_PER_POINT}
