"""Figures from run directories."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from ...core.errors import ConfigError
from ...core.files import PathLike, atomic_write
from ...core.run.directory import RunDirectory
from ...core.run.metrics import read_metrics
from ...rewards import Visits
from ..json_files import Row
from ..training_returns import with_unbiased_returns

_STRETCHES = 40  # of training, each averaged into one point
_RETURNS = {"episode_return": ("training episodes", "-"), "eval_return": ("evaluation", "o")}
_LOSSES = {"actor_loss": ("training", "-"), "held_out/actor_loss": ("held out", "-")}


def plot_learning_curve(run_dir: PathLike) -> None:
    """Draw a run's returns into its curve.png, or the actor's losses if it had a dataset and no returns."""
    run = RunDirectory(run_dir)
    config, rows = run.read_config(), logged_rows(run)
    shows_returns = not config.get("dataset") or any(name in row for row in rows for name in _RETURNS)
    figure = Figure(figsize=(6.4, 3.8), dpi=130, layout="constrained")
    axes = figure.subplots()
    for name, (label, style) in (_RETURNS if shows_returns else _LOSSES).items():
        if points := [(row["steps"], row[name]) for row in rows if name in row]:
            axes.plot(*zip(*points, strict=True), style, label=label, linewidth=1.2)

    unit = "updates" if config.get("dataset") else "environment steps"
    if config.get("online_steps"):
        axes.axvline(config["steps"], color="grey", linestyle=":", label="hand-over")
        unit = "updates, then environment steps"
    axes.set_title(run_title(run), parse_math=False)
    axes.set(xlabel=unit, ylabel="mean return" if shows_returns else "actor loss", xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    if axes.lines:
        axes.legend(frameon=False)
    save_figure(figure, run.path / "curve.png")


def plot_visits(visits: Visits, file: PathLike) -> None:
    """Draw where training has been into a PNG file."""
    counts, x, y = visits.grid()
    figure = Figure(figsize=(5.4, 4.4), dpi=130, layout="constrained")
    axes = figure.subplots()
    cells = axes.pcolormesh(x, y, np.ma.masked_equal(counts, 0).T, norm="log")
    figure.colorbar(cells, label="visits")
    names = visits.map if len(visits.map) == 2 else [f"{visits.map[0]}[{axis}]" for axis in range(2)]
    axes.set_xlabel(names[0], parse_math=False)
    axes.set_ylabel(names[1], parse_math=False)
    places = np.count_nonzero(counts)
    more = "over " if visits.table.uncounted else ""
    axes.set_title(
        f"{counts.sum():,} steps, {more}{visits.table.size:,} distinct states in {places:,} places"
    )
    if len(visits.map) == 1:
        axes.set_aspect("equal")
    if visits.map == ("agent_position",):  # MiniGrid counts its rows from the top
        axes.invert_yaxis()
    save_figure(figure, Path(file).expanduser())


def plot_overoptimisation(run_dir: PathLike, file: PathLike) -> None:
    """Draw a run's true return against the reward that it trained on. Exploiting it bends the curve."""
    run = RunDirectory(run_dir)
    title, points, is_refitted = run_title(run), [], False
    for row in logged_rows(run):
        own = [value for key, value in row.items() if key.startswith("reward/")]
        is_refitted |= any(key.endswith("/loss") for key in row)
        points.append((row["steps"], sum(own) if len(own) > 1 else np.nan, row.get("episode_return", np.nan)))
    table = np.array(points).reshape(-1, 3)
    parts = [part for part in np.array_split(table, _STRETCHES) if np.isfinite(part).any(0).all()]
    if not parts:
        raise ConfigError(
            f"{run.path} was not trained on a reward= for a whole episode, so there is nothing to plot."
        )
    steps, own_reward, true_return = np.array([np.nanmean(part, 0) for part in parts]).T
    figure = Figure(figsize=(6.4, 4.2), dpi=130, layout="constrained")
    axes = figure.subplots()
    axes.plot(own_reward, true_return, color="0.75", linewidth=1, zorder=1)
    dots = axes.scatter(own_reward, true_return, c=steps, s=22, zorder=2)
    best = true_return.argmax()
    axes.plot(
        own_reward[best],
        true_return[best],
        "o",
        color="tab:red",
        fillstyle="none",
        markersize=11,
        label="best true return",
    )
    figure.colorbar(dots, label="environment steps", format=EngFormatter(sep=""))
    axes.set_title(title, parse_math=False)
    axes.set(xlabel="the reward that it trained on, mean for a step", ylabel="true return")
    caution = "The reward itself was still learning, so its scale drifts." if is_refitted else None
    figure.legend(loc="outside lower left", frameon=False, title=caution, alignment="left")
    axes.spines[["top", "right"]].set_visible(False)
    save_figure(figure, Path(file).expanduser())


def logged_rows(run: RunDirectory) -> list[Row]:
    rows = read_metrics(run.metrics_file) if run.metrics_file.exists() else []
    return with_unbiased_returns(rows, run.read_config()["num_envs"])


def run_title(run: RunDirectory) -> str:
    config = run.read_config()
    source = Path(config["dataset"]).name if config.get("dataset") else config["env"]
    return f"{config['algo'].get('name')} on {source}, seed {config.get('seed')}"


def save_figure(figure: Figure, path: Path) -> None:
    """As a PDF if the path says so, or else a PNG. Neither records the time."""
    with atomic_write(path) as file:
        if path.suffix.lower() == ".pdf":
            figure.savefig(file, format="pdf", metadata={"CreationDate": None})
        else:
            figure.savefig(file, format="png")


def text_legend(
    owner: Axes | Figure, handles: Sequence[Artist], names: Sequence[str], **options: Any
) -> None:
    """A legend that shows names as they are. matplotlib would drop `_name` and typeset `$name$`."""
    legend = owner.legend(handles, ["name"] * len(names), frameon=False, **options)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, parse_math=False)
