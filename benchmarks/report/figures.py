"""A report's figures. They must be drawn and saved within `matplotlib.rc_context(SETTINGS)`."""

from collections.abc import Iterator, Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from .analysis import Analysis
from .comparisons import AGGREGATES, Comparison
from .curves import SECONDS, Curves
from .panels import Styles, add_legends, draw_band, draw_intervals, grid, method_styles, rows_height, wrapped

FIGURES = ("aggregates", "scores", "curves_steps", "curves_time", "profiles", "improvement")
MOST_PAIRS = 10
SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "pdf.fonttype": 42,  # TrueType: conferences refuse the default, Type 3
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.3,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_QUANTITIES = {
    "episode_return": "return in training",
    "eval_return": "return in evaluation",
    "qd_score": "QD score",
}
_PANEL_HEIGHT = 2.0  # inches


def draw_figures(analysis: Analysis) -> Iterator[tuple[str, Figure]]:
    """Those of `FIGURES` that have something to show."""
    styles, comparisons = method_styles(analysis), analysis.comparisons
    if pooled := [each for each in comparisons if len(each.tasks) > 1]:
        yield "aggregates", _aggregates(pooled, styles)
    yield "scores", _scores(analysis, styles)
    for name, curves in (("curves_steps", analysis.by_steps), ("curves_time", analysis.by_time)):
        if drawn := [each for each in curves if each.methods]:
            yield name, _curves(drawn, styles)
    yield "profiles", _profiles(comparisons, styles)
    if paired := [each for each in comparisons if each.improvements]:
        yield "improvement", _improvement(paired, styles)


def _aggregates(comparisons: Sequence[Comparison], styles: Styles) -> Figure:
    names = [[wrapped(method) for method in each.aggregates] for each in comparisons]
    heights = [rows_height(each) for each in names]
    figure = Figure(figsize=(9.6, sum(heights) + 0.75 * len(heights)), dpi=200, layout="constrained")
    rows = figure.subplots(len(names), len(AGGREGATES), squeeze=False, height_ratios=heights)
    for comparison, labels, panels in zip(comparisons, names, rows, strict=True):
        colours = [styles[method]["color"] for method in comparison.aggregates]
        for axes, key in zip(panels, AGGREGATES, strict=True):
            draw_intervals(axes, labels, [each[key] for each in comparison.aggregates.values()], colours)
            axes.tick_params(labelleft=axes is panels[0])
            axes.locator_params(axis="x", nbins=4)
            axes.set_title(f"{key}: {comparison.name}" if axes is panels[0] else key)
            axes.set_xlabel("lower is better" if key == "optimality gap" else "normalised score")
    return figure


def _scores(analysis: Analysis, styles: Styles) -> Figure:
    tasks = analysis.tasks
    names = [[wrapped(method) for method in task.methods] for task in tasks]
    figure, panels = grid([task.name for task in tasks], [rows_height(each) for each in names], wide=True)
    for axes, task, labels in zip(panels, tasks, names, strict=True):
        colours = [styles[method]["color"] for method in task.methods]
        draw_intervals(axes, labels, list(analysis.scores[task.name].values()), colours)
        for row, method in enumerate(task.methods):
            scores = task.scores(method)
            axes.plot(scores, [row] * len(scores), ".", color="0.25", markersize=3.5, zorder=3)
        axes.set_xlabel(_quantity(task.metric) + (" (lower is better)" if task.lower_is_better else ""))
    return figure


def _curves(curves: Sequence[Curves], styles: Styles) -> Figure:
    figure, panels = grid([each.task for each in curves], [_PANEL_HEIGHT] * len(curves))
    for axes, each in zip(panels, curves, strict=True):
        for method, (x, estimate) in each.methods.items():
            draw_band(axes, x, estimate, styles[method])
        axes.set(xlabel=each.axis, ylabel=_quantity(each.quantity), xlim=(0, None))
        axes.locator_params(axis="x", nbins=5)
        if each.axis != SECONDS:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    shown = [{method: estimate for method, (_, estimate) in each.methods.items()} for each in curves]
    add_legends(figure, shown, styles)
    return figure


def _profiles(comparisons: Sequence[Comparison], styles: Styles) -> Figure:
    figure, panels = grid([each.name for each in comparisons], [_PANEL_HEIGHT] * len(comparisons))
    for axes, each in zip(panels, comparisons, strict=True):
        for method, estimate in each.profiles.items():
            draw_band(axes, each.thresholds, estimate, styles[method])
        axes.set(xlabel="normalised score τ", ylabel="share of runs above τ", ylim=(-0.03, 1.03), xmargin=0)
    add_legends(figure, [each.profiles for each in comparisons], styles)
    return figure


def _improvement(comparisons: Sequence[Comparison], styles: Styles) -> Figure:
    pairs = [_pairs_to_draw(each) for each in comparisons]
    names = [[_pair_name(*pair) for pair in each] for each in pairs]
    titles = [each.name for each in comparisons]
    figure, panels = grid(titles, [rows_height(each) for each in names], wide=True)
    for axes, comparison, drawn, labels in zip(panels, comparisons, pairs, names, strict=True):
        estimates = [comparison.improvements[pair] for pair in drawn]
        draw_intervals(axes, labels, estimates, [styles[first]["color"] for first, _ in drawn])
        axes.axvline(0.5, color="0.4", linestyle=":", linewidth=1)
        axes.set(xlabel="probability of improvement", xlim=(-0.03, 1.03), xticks=[0, 0.25, 0.5, 0.75, 1])
    return figure


def _pairs_to_draw(comparison: Comparison) -> list[tuple[str, str]]:
    """Pairs come best method first, so of too many, these are the best one's or the baseline's."""
    pairs = list(comparison.improvements)
    return pairs if len(pairs) <= MOST_PAIRS else pairs[: len(comparison.aggregates) - 1]


def _pair_name(first: str, second: str) -> str:
    line = f"{first} over {second}"
    return line if wrapped(line) == line else f"{wrapped(first)}\nover {wrapped(second)}"


def _quantity(key: str) -> str:
    return wrapped(_QUANTITIES.get(key, key))
