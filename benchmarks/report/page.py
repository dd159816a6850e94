"""The report's HTML page, with its figures inside it."""

import base64
from collections.abc import Iterator, Mapping, Sequence

from ...core.pages import Markup, page, tag
from .analysis import BAND_REPETITIONS, Analysis
from .figures import MOST_PAIRS
from .formats import Table, as_html

_FEW_RUNS = 5
_PIXELS_PER_POINT = 2  # the figures are finer than the page


def report_page(
    analysis: Analysis,
    title: str,
    notes: Sequence[str],
    tables: Mapping[str, Table],
    images: Mapping[str, bytes],
) -> str:
    def figure(name: str, caption: str) -> list[Markup]:
        if name not in images:
            return []
        source = f"data:image/png;base64,{base64.b64encode(images[name]).decode()}"
        width = int.from_bytes(images[name][16:20]) // _PIXELS_PER_POINT  # from the PNG's header
        files = tag("small", f" {name}.pdf, {name}.png")
        return [tag("p", caption, files), tag("img", src=source, alt=caption, width=width)]

    def folded(name: str, summary: str) -> list[Markup]:
        table = tables[name]
        return [tag("details", tag("summary", summary), as_html(table))] if table.rows else []

    parts = [tag("p", _overview(analysis)), *(tag("p", note) for note in notes)]
    parts += [tag("p", warning, class_="warning") for warning in _cautions(analysis)]
    if len(analysis.tasks) > 1:
        parts += [tag("h2", "Across tasks"), *(tag("p", line) for line in _pooling(analysis))]
        parts += figure("aggregates", "Aggregates of normalised scores, with their intervals.")
    parts += folded("aggregates", "Aggregates of normalised scores") if "aggregates" in images else []
    parts += [tag("h2", "Final scores")]
    parts += figure("scores", "Lines are the IQM, bars its interval, and dots single runs.")
    parts += [as_html(tables["scores"]), tag("h2", "Learning curves")]
    parts += figure(
        "curves_steps",
        "The IQM over runs, with its interval at each point. A run that ends early keeps its last value. "
        "Returns in training include exploration, so they can differ from the final scores.",
    )
    parts += figure(
        "curves_time",
        "The same against wall-clock time, which includes start-up and excludes evaluation and saving. "
        "It compares only runs from the same machine under the same load.",
    )
    parts += [tag("p", line, class_="warning") for line in _missing_curves(analysis)]
    parts += [tag("h2", "Performance profiles")]
    parts += figure("profiles", "The share of runs whose normalised score exceeds τ. Higher is better.")
    if "improvement" in images:
        parts += [tag("h2", "Probability of improvement")]
        is_cut = any(len(each.improvements) > MOST_PAIRS for each in analysis.comparisons)
        cut = f" Of over {MOST_PAIRS} pairs, only the best method's or the baseline's are drawn."
        parts += figure(
            "improvement",
            "The chance that a run of the first method beats a run of the second on the same task, by any "
            "margin. An interval that includes 0.5 does not show a difference." + (cut if is_cut else ""),
        )
        parts += folded("improvement", "The probabilities as a table")
    parts += [
        tag("h2", "Normalisation"),
        tag("p", _normalisation(analysis)),
        as_html(tables["normalisation"]),
    ]
    if analysis.left_out:
        parts += [tag("h2", "Left out"), as_html(tables["left_out"])]
    parts += [tag("h2", "Method"), tag("p", _method(analysis)), *folded("runs", "Every run")]
    return page(title, *parts)


def _overview(analysis: Analysis) -> str:
    runs = _counted(sum(len(task.runs) for task in analysis.tasks), "run")
    return (
        f"{runs} of {_counted(len(analysis.methods), 'method')} on {_counted(len(analysis.tasks), 'task')}. "
        "Scores are interquartile means (IQM), with 95% bootstrap intervals in brackets."
    )


def _cautions(analysis: Analysis) -> Iterator[str]:
    counts = [len(runs) for task in analysis.tasks for runs in task.methods.values()]
    if analysis.left_out:
        yield f"Left out: {_counted(len(analysis.left_out), 'run')}, listed below with the reasons."
    if 1 in counts:
        yield (
            "One seed gives no interval. Where a method has a single run on a task, its estimates are "
            "hollow diamonds and lines without a band."
        )
    if any(1 < count < _FEW_RUNS for count in counts):
        yield f"Some methods have fewer than {_FEW_RUNS} runs on a task, so their intervals are too narrow."
    if uneven := [task.name for task in analysis.tasks if task.has_uneven_budgets]:
        yield f"Budgets differ between runs on {', '.join(uneven)}. The table of final scores shows them."
    yield from analysis.warnings


def _pooling(analysis: Analysis) -> Iterator[str]:
    pooled = [each for each in analysis.comparisons if len(each.tasks) > 1]
    if not pooled:
        yield "No two tasks have the same methods to compare, so nothing is pooled. Each is reported alone."
        return
    yield "Methods are pooled only over the tasks that all of them ran on."
    for each in pooled:
        yield f"{each.name}: {', '.join(each.tasks)}. Methods: {', '.join(each.profiles)}."
    alone = [task.name for task in analysis.tasks if all(task.name not in each.tasks for each in pooled)]
    alone += [method for method in analysis.methods if all(method not in each.profiles for each in pooled)]
    if alone:
        yield f"Not pooled: {', '.join(alone)}."


def _missing_curves(analysis: Analysis) -> Iterator[str]:
    for task, by_steps, by_time in zip(analysis.tasks, analysis.by_steps, analysis.by_time, strict=True):
        if by_steps.quantity == "episode_return" and task.biased_curves:
            yield (
                f"On {task.name}, the curves of {', '.join(task.biased_curves)} favour short episodes. "
                "Add num_envs to their summary.json to correct that."
            )
        if not by_steps.methods:
            yield f"{by_steps.task} has no curves: no run logged a return twice. Train with eval_every=."
        elif by_steps.missing:
            yield f"Not drawn, for lack of logged {by_steps.quantity}: {', '.join(by_steps.missing)}."
        if untimed := [name for name in by_time.missing if name not in by_steps.missing]:
            yield f"Not drawn against time, for lack of logged train_seconds: {', '.join(untimed)}."


def _normalisation(analysis: Analysis) -> str:
    text = "Aggregates and profiles put each task's scores on a scale from 0 to 1."
    if any(len(task.label_ranges) != 1 for task in analysis.tasks):
        text += (
            " A scale that comes from the worst and best run only ranks the runs in this report: it makes "
            "small differences look large, and changes when runs are added."
        )
    return text


def _method(analysis: Analysis) -> str:
    return (
        "The IQM is the mean without the lowest and highest quarter of the runs; with fewer than four it is "
        f"their mean. Intervals are percentiles of {analysis.repetitions:,} resamples "
        f"({min(analysis.repetitions, BAND_REPETITIONS):,} for bands) that redraw the runs within each task. "
        "Every task weighs the same. See Agarwal et al., “Deep Reinforcement Learning at the Edge of the "
        "Statistical Precipice”, NeurIPS 2021."
    )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
