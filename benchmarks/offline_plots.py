"""The learning curve of a run that trained on a dataset."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from ..core.files import PathLike
from ..core.metrics import read_metrics
from ..core.run_directory import RunDirectory
from .plots import save_figure

_RETURNS = {"episode_return": ("training episodes", "-"), "eval_return": ("evaluation", "o")}
_LOSSES = {"actor_loss": ("training", "-"), "held_out/actor_loss": ("held out", "-")}


def plot_offline_curve(run_dir: PathLike) -> None:
    """Draw a run's returns into its curve.png, or the actor's losses if it has no returns."""
    run = RunDirectory(run_dir)
    config, rows = run.read_config(), read_metrics(run.metrics_file) if run.metrics_file.exists() else []
    has_returns = any(name in row for row in rows for name in _RETURNS)
    figure = Figure(figsize=(6.4, 3.8), dpi=130, layout="constrained")
    axes = figure.subplots()
    for name, (label, style) in (_RETURNS if has_returns else _LOSSES).items():
        if points := [(row["steps"], row[name]) for row in rows if name in row]:
            axes.plot(*zip(*points, strict=True), style, label=label, linewidth=1.2)
    if is_fine_tuned := bool(config.get("online_steps")):
        axes.axvline(config["steps"], color="grey", linestyle=":", label="hand-over")
    title = f"{config['algo'].get('name')} on {Path(config['dataset']).name}, seed {config.get('seed')}"
    axes.set_title(title, parse_math=False)
    axes.set_xlabel("updates, then environment steps" if is_fine_tuned else "updates")
    axes.set_ylabel("mean return" if has_returns else "actor loss")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    if axes.lines:
        axes.legend(frameon=False)
    save_figure(figure, run.path / "curve.png")
