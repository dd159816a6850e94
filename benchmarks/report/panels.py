"""What a report's figures are made of: styles, grids, bands, intervals and legends."""

import itertools
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from ..plots.training import text_legend
from ..statistics import Estimate
from .analysis import Analysis

# Okabe and Ito's palette for colour-blind readers, less its yellow, which fades on white.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", ":", "-.")
_NAME_WIDTH = 30
_TITLE_WIDTH = 40
_LINE_HEIGHT = 0.16  # inches

Styles: TypeAlias = Mapping[str, Mapping[str, Any]]


def method_styles(analysis: Analysis) -> Styles:
    """One style for each method. When colours run out, those that share no task reuse them before dashes."""
    choices = [{"color": colour, "linestyle": dash} for dash, colour in itertools.product(_DASHES, _COLOURS)]
    taken: dict[str, int] = {}
    for method in analysis.methods:
        beside = {other for task in analysis.tasks if method in task.methods for other in task.methods}
        near, used = [taken[other] for other in beside if other in taken], list(taken.values())
        taken[method] = min(
            (near.count(index), index // len(_COLOURS), used.count(index), index)
            for index in range(len(choices))
        )[-1]
    own = {method: {"color": color} for method, color in analysis.looks.colors.items()}
    return {method: choices[index] | own.get(method, {}) for method, index in taken.items()}


def grid(titles: Sequence[str], heights: Sequence[float], *, wide: bool = False) -> tuple[Figure, list[Axes]]:
    """A panel for each title, at least as many inches high as asked. `wide` leaves room for names."""
    columns = _columns(len(titles), wide=wide)
    rows = [max(heights[start : start + columns]) for start in range(0, len(titles), columns)]
    width = 5.5 if columns == 1 else columns * (4.8 if wide else 3.3)
    figure = Figure(figsize=(width, sum(rows) + 0.8 * len(rows)), dpi=200, layout="constrained")
    cells = figure.add_gridspec(len(rows), columns, height_ratios=rows)
    panels = [figure.add_subplot(cells[index]) for index in range(len(titles))]
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(wrapped(title, _TITLE_WIDTH))
    return figure, panels


def draw_band(axes: Axes, x: np.ndarray, estimate: Estimate, style: Mapping[str, Any]) -> None:
    axes.plot(x, estimate.value, linewidth=1.4, **style)
    if estimate.low is not None:
        axes.fill_between(x, estimate.low, estimate.high, color=style["color"], alpha=0.18, linewidth=0)


def draw_intervals(
    axes: Axes, names: Sequence[str], estimates: Sequence[Estimate], colours: Sequence[str]
) -> None:
    """A row for each estimate, from the top. One without an interval is a hollow diamond."""
    for row, ((value, low, high), colour) in enumerate(zip(estimates, colours, strict=True)):
        if low is None:
            axes.plot(value, row, "D", color=colour, markerfacecolor="white", markersize=5, zorder=4)
        else:
            axes.plot([low, high], [row, row], color=colour, alpha=0.5, linewidth=11, solid_capstyle="butt")
            axes.plot(value, row, "|", color="black", markersize=11, markeredgewidth=1.4, zorder=4)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.locator_params(axis="x", nbins=5)
    axes.tick_params(axis="y", length=0)
    axes.grid(visible=False, axis="y")
    axes.spines["left"].set_visible(False)


def rows_height(names: Sequence[str]) -> float:
    lines = max(name.count("\n") + 1 for name in names)
    return len(names) * (0.1 + _LINE_HEIGHT * lines)


def add_legends(figure: Figure, panels: Sequence[Mapping[str, Estimate]], styles: Styles) -> None:
    """One legend if the panels' methods can be told apart in it, or else one under each panel."""

    def entries(
        methods: Sequence[str], shown: Sequence[Mapping[str, Estimate]]
    ) -> tuple[list[Any], list[str]]:
        names = []
        for method in methods:
            is_single = all(each[method].low is None for each in shown if method in each)
            names.append(wrapped(method) + (" (no interval)" if is_single else ""))
        return [Line2D([], [], **styles[method]) for method in methods], names

    methods = [method for method in styles if any(method in each for each in panels)]
    width, height = figure.get_size_inches()
    if len(panels) == 1 or len({str(styles[method]) for method in methods}) == len(methods):
        handles, names = entries(methods, panels)
        longest = max(len(line) for name in names for line in name.splitlines())
        columns = max(1, min(len(names), int(width / (0.6 + 0.07 * longest))))
        text_legend(figure, handles, names, loc="outside lower center", ncols=columns)
        lines = math.ceil(len(names) / columns) * max(name.count("\n") + 1 for name in names)
    else:
        counts = []
        for axes, shown in zip(figure.axes, panels, strict=True):
            handles, names = entries(list(shown), [shown])
            # A fixed distance below the axis's label, however high the panel becomes.
            below = axes.transAxes + ScaledTranslation(0, -0.38, figure.dpi_scale_trans)
            text_legend(axes, handles, names, loc="upper left", bbox_to_anchor=(0, 0), bbox_transform=below)
            counts.append(sum(name.count("\n") + 1 for name in names))
        columns = _columns(len(panels), wide=False)
        lines = sum(max(counts[start : start + columns]) for start in range(0, len(counts), columns))
    figure.set_size_inches(width, height + 1.15 * _LINE_HEIGHT * lines)


def wrapped(name: str, width: int = _NAME_WIDTH) -> str:
    """A name of over three lines loses its middle, since settings differ at its end."""
    if len(name) > 3 * width:
        name = f"{name[:width]}…{name[-width:]}"
    # A setting that is too long for a line breaks after its `=`, which the tab marks.
    words = (word.replace("=", "=\t") if len(word) > width else word for word in name.split(" "))
    wrapper = textwrap.TextWrapper(width, expand_tabs=False, replace_whitespace=False, break_on_hyphens=False)
    return wrapper.fill(" ".join(words)).replace("\t", "")


def _columns(panels: int, *, wide: bool) -> int:
    return min(panels, 2 if wide or panels == 4 else 3)
