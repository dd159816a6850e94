"""Figures from the run directory of a population method."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Polygon
from matplotlib.ticker import EngFormatter

from ...algos.qd import STAX, TAXONS, PolicyArchive, load_archive
from ...algos.qd.policy_archive import is_rescored
from ...core.files import PathLike
from ...core.run.directory import RunDirectory
from ...core.run.metrics import read_metrics
from ...envs.arenas import ARENAS, Arena
from .training import run_title, save_figure

_EXAMPLES = 8


def plot_search_curves(run_dir: PathLike) -> None:
    """Draw coverage, the QD score and the best rewards into the run's curve.png."""
    run = RunDirectory(run_dir)
    rows = read_metrics(run.metrics_file) if run.metrics_file.exists() else []
    figure = Figure(figsize=(10, 3.3), dpi=130, layout="constrained")
    goals = [key for key in (rows[-1] if rows else ()) if key.startswith("best_reward_goal_")]
    panels = {"coverage": ["coverage"], "QD score": ["qd_score"], "best reward": goals or ["best_reward"]}
    for axes, (quantity, keys) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        for key in keys:
            label = key.removeprefix("best_reward_").replace("_", " ")
            axes.plot([row["evaluations"] for row in rows], [row[key] for row in rows], label=label)
        axes.set(xlabel="evaluations", ylabel=quantity, xlim=(0, None))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
        if keys is goals:
            axes.legend(frameon=False)
    figure.suptitle(run_title(run), parse_math=False)
    save_figure(figure, run.path / "curve.png")


def plot_archive_map(run_dir: PathLike) -> None:
    """Draw the best return at each place into the run's map.png, over the arena if the task has one."""
    run = RunDirectory(run_dir)
    archive = load_archive(run.path)
    label = "best mean return on new episodes" if is_rescored(run.path) else "best return"
    figure = Figure(figsize=(5.8, 5), dpi=130, layout="constrained")
    axes = figure.subplots()
    edges, best = _best_returns(archive)
    figure.colorbar(axes.pcolormesh(*edges, best.T, cmap="viridis"), label=label)
    names = archive.fields
    if len(names) == len(archive.ranges):
        axes.set_xlabel(names[0], parse_math=False)
        axes.set_ylabel(names[1] if len(names) > 1 else "", parse_math=False)
    else:
        axes.set_xlabel(f"the first two numbers of {', '.join(names)}", parse_math=False)
    if len(archive.ranges) == 1:
        axes.set_yticks([])
    if names == ("position",) and (arena := ARENAS.get(run.read_config()["env"])):
        _draw_arena(axes, arena)
    elif names == ("agent_position",):
        axes.invert_yaxis()
    axes.set_title(run_title(run), parse_math=False)
    save_figure(figure, run.path / "map.png")


def plot_reconstructions(search: STAX | TAXONS, run_dir: PathLike) -> None:
    """Draw last images of the population, above the autoencoder's copies, into reconstructions.png."""
    frames = search.parents["frames"][:, -1]
    frames = frames[:: -(-len(frames) // _EXAMPLES)]
    figure = Figure(figsize=(1.2 * len(frames) + 0.4, 2.6), dpi=130, layout="constrained")
    rows = {"seen": frames, "reconstructed": search.autoencoder.reconstruct(frames)}
    for line, (label, images) in zip(
        figure.subplots(2, len(frames), squeeze=False), rows.items(), strict=True
    ):
        line[0].set_ylabel(label)
        for axes, image in zip(line, images, strict=True):
            axes.imshow(image, interpolation="nearest")
            axes.set(xticks=[], yticks=[])
    save_figure(figure, RunDirectory(run_dir).path / "reconstructions.png")


def _best_returns(archive: PolicyArchive) -> tuple[list[np.ndarray], np.ndarray]:
    """The edges of the cells on the first two axes, and the best return in each, or NaN."""
    edges = [np.linspace(low, high, archive.map_cells + 1) for low, high in archive.ranges[:2]]
    cells = [
        np.digitize(values, each[1:-1]) for values, each in zip(archive.positions.T, edges, strict=False)
    ]
    if len(edges) == 1:
        edges, cells = [*edges, np.arange(2.0)], [*cells, np.zeros_like(cells[0])]
    best = np.full([len(each) - 1 for each in edges], np.nan)
    np.fmax.at(best, tuple(cells), archive.returns)
    return edges, best


def _draw_arena(axes: Axes, arena: Arena) -> None:
    for wall in arena.walls:
        axes.add_patch(Polygon(wall.corners(), color="0.6", linewidth=0))
    for number, (x, y, radius) in enumerate(arena.goals, start=1):
        axes.add_patch(Circle((x, y), radius, fill=False, color="tab:red", linewidth=1.5))
        axes.text(x + radius, y, f" {number}", color="tab:red", weight="bold", va="center")
    axes.set(xlim=arena.extent, ylim=arena.extent[:: -1 if arena.y_down else 1], aspect="equal")
    axes.set(xlabel="x", ylabel="y")
