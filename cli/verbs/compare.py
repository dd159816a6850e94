"""`scoutrl compare`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...algos.loading import load_with_controller
from ...benchmarks.plots.training import plot_overoptimisation
from ...core.errors import ConfigError
from ...core.files import write_text
from ...core.reward import Reward
from ...core.run.directory import RunDirectory
from ...core.run.metrics import read_metrics
from ...rewards import Program, load_reward
from ...rewards.analysis import Comparison, compare_rewards
from ..hydra_app import verb_main
from ..registry import build_reward, reward_configs
from .run_task import stored_task, task_of


@verb_main("compare")
def main(values: dict[str, Any]) -> None:
    entries = values["rewards"] if isinstance(values["rewards"], list) else [values["rewards"]]
    run = None if values["run"] is None else Path(str(values["run"])).expanduser()
    if run is None and not (entries and values["env"]):
        raise ConfigError(
            "Give env= and rewards=[task,my_reward.py], or a run= that was trained on a reward."
        )
    if run and not entries and not run.is_dir():
        raise ConfigError(f"There is no run directory {run}.")
    out = Path(str(values["out"])).expanduser() if values["out"] else run if run and run.is_dir() else None
    if entries:
        policy = None if run is None else load_with_controller(run)
        env, env_kwargs = task_of(run, values) if run else stored_task({}, values)
        rewards = {
            each if isinstance(each, str) else f"reward {index}": _reward(each)
            for index, each in enumerate(entries, 1)
        }
        options = {key: values[key] for key in ("episodes", "gamma", "seed")}
        result = compare_rewards(rewards, env, policy=policy, env_kwargs=env_kwargs, **options)
        print("\n".join(_lines(result)))
        if out:
            distances = [
                {"rewards": pair, "starc": result.starc[pair], "epic": result.epic[pair]}
                for pair in result.starc
            ]
            contents = {"distances": distances, "returns": result.returns, "shares": result.shares}
            write_text(out / "comparison.json", json.dumps(contents, indent=1) + "\n")
    if run and out and (not entries or _has_curve(run)):
        plot_overoptimisation(run, out / "overoptimisation.png")
        print(f"Wrote {out / 'overoptimisation.png'}")


def _has_curve(run: Path) -> bool:
    """Whether the run played episodes under a reward of its own."""
    file = RunDirectory(run).metrics_file
    played = file.exists() and any("episode_return" in row for row in read_metrics(file))
    return played and bool(RunDirectory(run).read_config().get("reward"))


def _reward(entry: Any) -> Reward | None:
    if entry == "task":
        return None
    if isinstance(entry, str) and "???" in reward_configs().get(entry, {}).values():
        raise ConfigError(f"{entry} needs settings. In its place, give the run that used it, or its file.")
    if not isinstance(entry, str) or entry in reward_configs():
        return build_reward(entry)
    path = Path(entry).expanduser()
    if not path.exists():
        raise ConfigError(
            f"rewards has {entry!r}, which is no file, nor `task` or one of: {', '.join(reward_configs())}."
        )
    path = path / "reward.py" if (path / "reward.py").exists() else path
    return Program(path) if path.suffix == ".py" else load_reward(path)


def _lines(result: Comparison) -> Iterator[str]:
    if result.starc:
        yield "STARC  EPIC   between (0 is equivalent; opposites are 2 and 1)"
        for (first, second), starc in result.starc.items():
            epic = result.epic[first, second]
            yield f"{starc:.3f}  {'  -  ' if epic is None else f'{epic:.3f}'}  {first} and {second}"
        if None in result.epic.values():
            yield "EPIC needs made-up steps, which the task's reward and a reward with memory cannot score."
        if not result.terminations:
            yield "No episode terminated, so a constant counts for nothing. It matters if episodes can end."
        yield ""
    yield "share      return  term"
    for name, terms in result.returns.items():
        for term, total in terms.items():
            yield f"{result.shares[name][term]:5.0%}  {total:10.4g}  {name}: {term}"
