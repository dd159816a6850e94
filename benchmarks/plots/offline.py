"""The learning curve of a run that trained on a dataset."""

from pathlib import Path

from ...core.files import PathLike
from ...core.run.directory import RunDirectory
from .training import Series, curve_axes, logged_rows, save_curves

_RETURNS = {"episode_return": ("training episodes", "-"), "eval_return": ("evaluation", "o")}
_LOSSES = {"actor_loss": ("training", "-"), "held_out/actor_loss": ("held out", "-")}


def plot_offline_curve(run_dir: PathLike) -> None:
    """Draw a run's returns into its curve.png, or the actor's losses if it has no returns."""
    run = RunDirectory(run_dir)
    config, rows = run.read_config(), logged_rows(run)
    has_returns = any(name in row for row in rows for name in _RETURNS)
    series = [
        Series(label, style, [(row["steps"], row[name]) for row in rows if name in row])
        for name, (label, style) in (_RETURNS if has_returns else _LOSSES).items()
    ]
    title = f"{config['algo'].get('name')} on {Path(config['dataset']).name}, seed {config.get('seed')}"
    axes = curve_axes(series, title, "mean return" if has_returns else "actor loss")
    if is_fine_tuned := bool(config.get("online_steps")):
        axes.axvline(config["steps"], color="grey", linestyle=":", label="hand-over")
    axes.set_xlabel("updates, then environment steps" if is_fine_tuned else "updates")
    save_curves(axes, run.path / "curve.png")
