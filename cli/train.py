"""`scoutrl train`."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from ..algos import STAX, TAXONS, Agent, PolicySearch
from ..algos.qd import Search
from ..core.errors import ConfigError
from ..core.networks import seeded_initialization
from ..core.reward import Reward
from ..core.settings import Count, Settings, Threads, Whole, checked, plain
from ..rewards import Visits
from .hydra_app import resolved, run_verb
from .main import prepare_process
from .registry import (
    Method,
    build_algorithm,
    build_descriptor,
    build_encoder,
    build_reward,
    register_algorithms,
)

_ENV_KEYS = ("seed", "num_envs", "device", "backend", "env_kwargs", "workers")
_LEARN_KEYS = ("eval_episodes", "target_return", "log_every", "checkpoint_seconds", "progress")
_ONLY_FOR_AGENTS = {
    "steps": None,
    "reward": None,
    "task_weight": None,
    "encoder": None,
    "visits": None,
    "eval_every": 0,
}
_ONLY_FOR_SEARCHES = {"evaluations": None, "descriptor": None}


def main(arguments: Sequence[str]) -> None:
    register_algorithms()
    run_verb("train", train, arguments)


def train(config: DictConfig) -> float | None:
    """One run. Returns its evaluation return or its QD score, which Hydra's sweepers optimise."""
    prepare_process()  # a launcher may have sent this job to a new process
    values = resolved(config, "train")
    if not isinstance(values["env"], str):
        raise ConfigError("Say which environment, such as env=CartPole-v1. `scoutrl list envs` shows them.")
    method, settings = build_algorithm(values["algo"])
    is_search = issubclass(method, Search)
    for key, unset in (_ONLY_FOR_AGENTS if is_search else _ONLY_FOR_SEARCHES).items():
        if values[key] != unset:
            budget = "evaluations" if is_search else "steps"
            hint = f"Its budget is {budget}=." if key in ("steps", "evaluations") else "Leave it out."
            raise ConfigError(f"{key} does not apply to algo={method.name}. {hint}")
    reward = build_reward(values["reward"])
    plot = checked("plot", values["plot"], bool)
    if values["threads"] is not None:
        torch.set_num_threads(checked("threads", values["threads"], Threads))
    if values["run_dir"] is None or HydraConfig.get().mode == RunMode.MULTIRUN:
        run_dir = Path(str(values["run_dir"] or "runs"), run_name(values, method, settings, reward))
    else:
        run_dir = Path(str(values["run_dir"]))
    if issubclass(method, Search):
        return _search(method, settings, values, run_dir.expanduser(), plot)
    return _learn(method, settings, reward, values, run_dir.expanduser(), plot)


def _search(
    method: type[Search], settings: Any, values: Mapping[str, Any], run_dir: Path, plot: bool
) -> float:
    options = {key: values[key] for key in _ENV_KEYS}
    options["descriptor"] = build_descriptor(values["descriptor"])
    with PolicySearch(method, values["env"], settings, run_dir=run_dir, **options) as run:
        summary = run.learn(values["evaluations"], **{key: values[key] for key in _LEARN_KEYS})
    if plot:
        from ..benchmarks import search_plots

        search_plots.plot_search_curves(run_dir)
        search_plots.plot_archive_map(run_dir)
        if isinstance(run.search, STAX | TAXONS):
            search_plots.plot_reconstructions(run.search, run_dir)
    score: float = summary["qd_score"]
    print(
        f"{run_dir}: {summary['evaluations']:,} evaluations, coverage {summary['coverage']:.3f}, "
        f"QD score {score:,.1f}, best reward {summary['best_reward']:.5g}"
    )
    return score


def _learn(
    agent_class: type[Agent],
    settings: Settings,
    reward: Reward | None,
    values: Mapping[str, Any],
    run_dir: Path,
    plot: bool,
) -> float | None:
    options = {key: values[key] for key in (*_ENV_KEYS, "task_weight")}
    with seeded_initialization(checked("seed", values["seed"], Whole)):
        options["encoder"] = build_encoder(values["encoder"])
    wanted = values["visits"]
    visits = options["visits"] = Visits(() if wanted is True else wanted) if wanted else None
    with agent_class(values["env"], settings, reward=reward, run_dir=run_dir, **options) as agent:
        summary = agent.learn(**{key: values[key] for key in ("steps", "eval_every", *_LEARN_KEYS)})
    if plot:
        from ..benchmarks.plots import plot_learning_curve, plot_visits

        plot_learning_curve(run_dir)
        if visits and visits.map:
            plot_visits(visits, run_dir / "visits.png")
    score: float | None = summary["eval_return"]
    evaluated = "" if score is None else f", return {score:.5g} ({summary['eval_actions']} actions)"
    print(f"{run_dir}: {summary['steps']:,} steps at {summary['steps_per_second']:,.0f} steps/s{evaluated}")
    return score


def run_name(values: Mapping[str, Any], method: Method, settings: Settings, reward: Reward | None) -> str:
    """A name that depends only on the seed and on the user's own settings that affect learning."""
    chosen = {
        "algo": {
            key: value for key, value in settings.explicit().items() if key not in settings.execution_only
        },
        "reward": values["reward"],
        "encoder": values["encoder"],
        "descriptor": values["descriptor"],
        "visits": values["visits"] or None,
        "env_kwargs": values["env_kwargs"],
        "num_envs": None if values["num_envs"] is None else checked("num_envs", values["num_envs"], Count),
        "backend": None if values["backend"] == "auto" else values["backend"],
        "task_weight": values["task_weight"],
    }
    chosen = _whole_floats_as_ints(
        {key: value for key, value in plain(chosen).items() if value not in (None, {})}
    )
    digest = hashlib.sha256(json.dumps(chosen, sort_keys=True).encode()).hexdigest()[:8] if chosen else None
    seed = checked("seed", values["seed"], Whole)
    parts = (values["env"], method.name, reward.name if reward else None, digest, f"seed{seed}")
    return re.sub(r"[^\w.-]+", "_", "-".join(part for part in parts if part))


def _whole_floats_as_ints(value: Any) -> Any:
    """So that 1e3 and 1000 name the same run."""
    if isinstance(value, dict):
        return {key: _whole_floats_as_ints(entry) for key, entry in value.items()}
    return int(value) if isinstance(value, float) and value.is_integer() else value
