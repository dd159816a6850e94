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

from ..algos import Agent
from ..core.errors import ConfigError
from ..core.networks import seeded_initialization
from ..core.reward import Reward
from ..core.settings import Count, Settings, Threads, Whole, checked, plain
from .hydra_app import resolved, run_verb
from .main import prepare_process
from .registry import build_algorithm, build_encoder, build_reward, register_algorithms

_AGENT_KEYS = ("task_weight", "seed", "num_envs", "device", "backend", "env_kwargs", "workers")
_LEARN_KEYS = (
    "steps",
    "eval_episodes",
    "eval_every",
    "target_return",
    "log_every",
    "checkpoint_seconds",
    "progress",
)


def main(arguments: Sequence[str]) -> None:
    register_algorithms()
    run_verb("train", train, arguments)


def train(config: DictConfig) -> float | None:
    """One run. Returns its evaluation return, which Hydra's sweepers optimise."""
    prepare_process()  # a launcher may have sent this job to a new process
    values = resolved(config, "train")
    if not isinstance(values["env"], str):
        raise ConfigError("Say which environment, such as env=CartPole-v1. `scoutrl list envs` shows them.")
    agent_class, settings = build_algorithm(values["algo"])
    reward = build_reward(values["reward"])
    plot = checked("plot", values["plot"], bool)
    if values["threads"] is not None:
        torch.set_num_threads(checked("threads", values["threads"], Threads))
    if values["run_dir"] is None or HydraConfig.get().mode == RunMode.MULTIRUN:
        run_dir = Path(str(values["run_dir"] or "runs"), run_name(values, agent_class, settings, reward))
    else:
        run_dir = Path(str(values["run_dir"]))
    run_dir = run_dir.expanduser()
    options = {key: values[key] for key in _AGENT_KEYS}
    with seeded_initialization(checked("seed", values["seed"], Whole)):
        options["encoder"] = build_encoder(values["encoder"])
    with agent_class(values["env"], settings, reward=reward, run_dir=run_dir, **options) as agent:
        summary = agent.learn(**{key: values[key] for key in _LEARN_KEYS})
    if plot:
        from ..benchmarks.plots import plot_learning_curve

        plot_learning_curve(run_dir)
    score: float | None = summary["eval_return"]
    evaluated = "" if score is None else f", return {score:.5g} ({summary['eval_actions']} actions)"
    print(f"{run_dir}: {summary['steps']:,} steps at {summary['steps_per_second']:,.0f} steps/s{evaluated}")
    return score


def run_name(values: Mapping[str, Any], agent: type[Agent], settings: Settings, reward: Reward | None) -> str:
    """A name that depends only on the seed and on the user's own settings that affect learning."""
    chosen = {
        "algo": {
            key: value for key, value in settings.explicit().items() if key not in settings.execution_only
        },
        "reward": values["reward"],
        "encoder": values["encoder"],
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
    parts = (values["env"], agent.name, reward.name if reward else None, digest, f"seed{seed}")
    return re.sub(r"[^\w.-]+", "_", "-".join(part for part in parts if part))


def _whole_floats_as_ints(value: Any) -> Any:
    """So that 1e3 and 1000 name the same run."""
    if isinstance(value, dict):
        return {key: _whole_floats_as_ints(entry) for key, entry in value.items()}
    return int(value) if isinstance(value, float) and value.is_integer() else value
