"""Figures from run directories."""

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from ..core.files import PathLike, atomic_write
from ..core.metrics import read_metrics
from ..core.run_directory import RunDirectory


def plot_learning_curve(run_dir: PathLike) -> None:
    """Draw a run's training and evaluation returns into its curve.png."""
    run = RunDirectory(run_dir)
    config = run.read_config()
    rows = read_metrics(run.metrics_file) if run.metrics_file.exists() else []
    figure = Figure(figsize=(6.4, 3.8), dpi=130, layout="constrained")
    axes = figure.subplots()
    series = (("episode_return", "training episodes", "-"), ("eval_return", "evaluation", "o"))
    for key, label, style in series:
        if points := [(row["steps"], row[key]) for row in rows if key in row]:
            axes.plot(*zip(*points, strict=True), style, label=label, linewidth=1.2)
    axes.set_title(
        f"{config['algo'].get('name')} on {config['env']}, seed {config.get('seed')}", parse_math=False
    )
    axes.set(xlabel="environment steps", ylabel="mean return")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    if axes.lines:
        axes.legend(frameon=False)
    with atomic_write(run.path / "curve.png") as file:
        figure.savefig(file, format="png")
