"""`scoutrl design`."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from ...algos import BARFI, Agent, DesignSettings, design_reward
from ...algos.design import Design
from ...algos.offline import WithDataset
from ...core.errors import ConfigError, TrainingError
from ...core.settings import Threads, checked
from ...rewards.design.directory import DesignDirectory
from ..hydra_app import resolved, run_verb
from ..launch import Failure, launch, runs_elsewhere, swept_keys
from ..naming import open_named_run, run_name
from ..registry import build_algorithm, build_model, register_algorithms

_PASSED_ON = (
    "steps",
    "task_weight",
    "seed",
    "env_kwargs",
    "wrappers",
    "num_envs",
    "backend",
    "workers",
    "device",
)
_SWITCHES = ("video", "progress", "fresh", "allow_code_change")


def main(arguments: Sequence[str]) -> None:
    register_algorithms()
    run_verb("design", design, arguments)


def design(config: DictConfig) -> float:
    values = resolved(config, "design")
    if not isinstance(values["env"], str):
        raise ConfigError(
            "Say which environment, such as env=HalfCheetah-v5. `scoutrl list envs` shows them."
        )
    algo, algo_settings = build_algorithm(values["algo"])
    if not issubclass(algo, Agent) or issubclass(algo, WithDataset | BARFI):
        raise ConfigError(f"Reward design trains with ppo or sac, not with {algo.name}.")
    texts: dict[str, Any] = {
        key: "" if values[key] is None else str(values[key])
        for key in ("task", "fitness", "control", "feedback")
    }
    names = [field.name for field in dataclasses.fields(DesignSettings)]
    settings = DesignSettings(**{name: (values | texts)[name] for name in names if values[name] is not None})
    if values["threads"] is not None:
        torch.set_num_threads(checked("threads", values["threads"], Threads))
    model = build_model(values["llm"])

    def search_in(run_dir: Path) -> Design:
        return design_reward(
            values["env"],
            texts["task"],
            model,
            settings,
            run_dir=run_dir,
            algo=algo,
            config=algo_settings,
            feedback=texts["feedback"],
            mapper=functools.partial(_map_on_workers, values["threads"]) if runs_elsewhere() else map,
            ask_feedback=_ask_feedback if sys.stdin and sys.stdin.isatty() else None,
            **{key: checked(key, values[key], bool) for key in _SWITCHES},
            **{key: values[key] for key in _PASSED_ON},
        )

    def search_with_one_model(run_dir: Path) -> Design:
        if not (values["fresh"] or values["allow_code_change"]):
            DesignDirectory(run_dir).require_same_model(model)
        return search_in(run_dir)

    run_dir = Path(str(values["run_dir"] or "runs"))
    if values["run_dir"] is None or HydraConfig.get().mode == RunMode.MULTIRUN:
        # Those that a search may be extended with leave its name alone, unless a sweep varies them.
        unnamed = set(settings.execution_only) - swept_keys()
        chosen = {name: values[name] for name in (*names, "task", "steps") if name not in unnamed}
        chosen["llm"] = values["llm"].get("model")
        chosen |= {key: values["llm"].get(key[4:]) for key in swept_keys() if key.startswith("llm.")}
        name = run_name(values, algo_settings, ["design", settings.method, algo.name], chosen)
        _, found = open_named_run(run_dir / name, search_with_one_model)
    else:
        found = search_in(run_dir)
    print(f"{found.folder}: fitness {found.fitness:.4g}. See reward.py and report.html there.")
    return found.fitness


def _map_on_workers(threads: int | None, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    def with_threads(item: Any) -> Any:
        if threads is not None:
            torch.set_num_threads(checked("threads", threads, Threads))
        return function(item)

    results = launch(with_threads, items)
    return [TrainingError(each.message) if isinstance(each, Failure) else each for each in results]


def _ask_feedback(video: Path) -> str:
    try:
        return input(
            f"{f'Watch {video}. ' if video.exists() else ''}What should change? (Enter ends the run) "
        )
    except EOFError:
        return ""
