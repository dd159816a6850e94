"""`scoutrl train`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from ...algos import STAX, TAXONS, Agent, PolicySearch, ResetFree, Residual
from ...algos.offline import WithDataset
from ...algos.offline.agent import OfflineAgent
from ...algos.qd import Search
from ...algos.residual_base.controllers import base_name
from ...algos.training.origin import Elite, origin_name
from ...core.distributed import join_processes
from ...core.errors import ConfigError
from ...core.nn.networks import seeded_initialization
from ...core.seeding import GlobalGenerators, branch
from ...core.settings import Settings, Threads, Whole, checked
from ...envs.gymnasium.wrappers import checked_wrappers
from ...rewards import Visits
from ..hydra_app import resolved, run_verb
from ..launch import swept_keys
from ..naming import open_named_run, run_name
from ..registry import (
    METHODS,
    Method,
    build_algorithm,
    build_descriptor,
    build_encoder,
    build_reward,
    register_algorithms,
)

_RUN_KEYS = (
    *("seed", "init_from", "fresh", "allow_code_change", "num_envs", "device", "backend", "workers"),
    *("env_kwargs", "wrappers", "eval_env", "eval_env_kwargs", "eval_wrappers"),
)
_OPTIONAL = ("wrappers", "eval_env", "eval_env_kwargs", "eval_wrappers", "init_from", "critic_warmup_steps")
_LEARN_KEYS = (
    "eval_episodes",
    "eval_every",
    "target_return",
    "log_every",
    "logger",
    "video_every",
    "checkpoint_seconds",
    "progress",
)
_DATASET_KEYS = ("columns", "max_episode_steps")
_ALSO_PRINTED = {
    "train_env_return": "on the task of training",
    "normalized_score": "normalised score",
}
# These leave a run's name alone, so that it can be extended or moved, unless a sweep varies them.
_SHARE_A_NAME = {"steps", "online_steps", "evaluations", "device", "threads", "workers", *_LEARN_KEYS}
_ONLY_FOR_AGENTS = ("steps", "encoder", "visits", "init_near", "critic_warmup_steps")
_ONLY_FOR_SEARCHES = ("evaluations", "descriptor")
_ONLY_FOR: dict[str, type[Agent]] = {"base": Residual, "backward_dataset": ResetFree}


def main(arguments: Sequence[str]) -> None:
    register_algorithms()
    run_verb("train", train, arguments)


def train(config: DictConfig) -> float | None:
    """One run. Returns its evaluation return or its QD score, which Hydra's sweepers optimise."""
    values = resolved(config, "train")
    algorithm, settings = build_algorithm(values["algo"])  # a class, such as SAC, and its Config
    _check_sources(algorithm, values)
    is_search = issubclass(algorithm, Search)
    for key in _ONLY_FOR_AGENTS if is_search else _ONLY_FOR_SEARCHES:
        if values[key] is not None:
            budget = "evaluations" if is_search else "steps"
            hint = f"Its budget is {budget}=." if key in ("steps", "evaluations") else "Leave it out."
            raise ConfigError(f"{key} does not apply to algo={algorithm.name}. {hint}")
    plot = checked("plot", values["plot"], bool)
    if values["threads"] is not None:
        torch.set_num_threads(checked("threads", values["threads"], Threads))

    def build(run_dir: Path) -> Agent | PolicySearch:
        # The user's modules and constructors may draw random numbers too.
        with GlobalGenerators(branch(checked("seed", values["seed"], Whole), "construction")).active():
            return _build(algorithm, settings, values, run_dir)

    run_dir = Path(str(values["run_dir"] or "runs")).expanduser()
    if values["run_dir"] is None or HydraConfig.get().mode == RunMode.MULTIRUN:
        run_dir, learner = open_named_run(run_dir / _name(algorithm, settings, values), build)
    else:
        learner = build(run_dir)
    if isinstance(learner, PolicySearch):
        return _search(learner, values, run_dir, plot)
    return _learn(learner, values, run_dir, plot)


def _name(algorithm: Method, settings: Settings, values: Mapping[str, Any]) -> str:
    reward, processes = build_reward(values["reward"], values["llm"]), join_processes().world_size
    words = [algorithm.name, reward.name if reward else None]
    more = {"visits": values["visits"] or None, "processes": processes if processes > 1 else None}
    more |= {key: values[key] for key in swept_keys() & _SHARE_A_NAME}
    more |= {key: values[key] for key in ("eval_env", "eval_env_kwargs", "init_near", "critic_warmup_steps")}
    more["init_from"] = values["init_from"] and origin_name(values["init_from"])
    more["llm"] = values["llm"] and reward and reward.settings().get("llm")
    more["base"] = values["base"] and base_name(values["base"])
    more["backward_dataset"] = values["backward_dataset"] and _dataset_name(values["backward_dataset"])
    if values["eval_wrappers"] is not None:
        more["eval_wrappers"] = checked_wrappers(values["eval_wrappers"])
    if issubclass(algorithm, WithDataset):
        words.insert(0, Path(str(values["dataset"])).stem[:60])
        more |= {key: values[key] for key in _DATASET_KEYS} | {"dataset": _dataset_name(values["dataset"])}
    return run_name(values, settings, words, more)


def _build(
    algorithm: Method, settings: Any, values: Mapping[str, Any], run_dir: Path
) -> Agent | PolicySearch:
    options: dict[str, Any] = {key: values[key] for key in _RUN_KEYS} | {"run_dir": run_dir}
    if issubclass(algorithm, Search):
        descriptor = build_descriptor(values["descriptor"])
        options |= {
            "reward": build_reward(values["reward"], values["llm"]),
            "task_weight": values["task_weight"],
        }
        return PolicySearch(algorithm, values["env"], settings, descriptor=descriptor, **options)
    with seeded_initialization(checked("seed", values["seed"], Whole)):
        options["encoder"] = build_encoder(values["encoder"])
    if wanted := values["visits"]:
        options["visits"] = Visits(() if wanted is True else wanted)
    if values["init_near"] is not None:
        if values["init_from"] is None:
            raise ConfigError("init_near picks a policy from an archive. Name its run with init_from=.")
        options["init_from"] = Elite(str(values["init_from"]), values["init_near"])
    options["critic_warmup_steps"] = values["critic_warmup_steps"]
    options |= {key: values[key] for key in _ONLY_FOR if values[key] is not None}
    source = values["env"]
    if issubclass(algorithm, WithDataset):
        source = str(values["dataset"])
        options |= {key: values[key] for key in ("env", *_DATASET_KEYS)}
    reward = build_reward(values["reward"], values["llm"])
    # A user's constructor that lists its arguments need not have those that a command leaves out.
    options = {
        key: value for key, value in options.items() if key not in _OPTIONAL or value not in (None, {})
    }
    return algorithm(source, settings, reward=reward, task_weight=values["task_weight"], **options)


def _check_sources(algorithm: Method, values: Mapping[str, Any]) -> None:
    """Refuse an environment or a dataset that is missing, or that `method` has no use for."""
    for key, owner in _ONLY_FOR.items():
        if values[key] is not None and not issubclass(algorithm, owner):
            raise ConfigError(f"{key} does not apply to algo={algorithm.name}. It is for algo={owner.name}.")
    if not issubclass(algorithm, WithDataset):
        for key in ("dataset", *_DATASET_KEYS, "online_steps"):
            if values[key] not in (None, {}):
                hint = "env_kwargs.max_episode_steps sets a time limit." if key == "max_episode_steps" else ""
                others = ", ".join(name for name, each in METHODS.items() if issubclass(each, WithDataset))
                hint = hint or f"These learn from a dataset: {others}."
                raise ConfigError(f"{key} does not apply to algo={algorithm.name}. {hint}")
    elif values["dataset"] is None:
        raise ConfigError(
            f"algo={algorithm.name} learns from a dataset. Say which, such as dataset=logs.hdf5."
        )
    elif values["online_steps"] is not None and not issubclass(algorithm, OfflineAgent):
        raise ConfigError(f"algo={algorithm.name} is online from the start, so its budget is steps=.")
    if not (isinstance(values["env"], str) or (values["env"] is None and issubclass(algorithm, WithDataset))):
        raise ConfigError("Say which environment, such as env=CartPole-v1. `scoutrl list envs` shows them.")


def _dataset_name(dataset: Any) -> str:
    """So that data/x, ./data/x/ and its absolute path name the same run."""
    source = os.path.expanduser(str(dataset))
    return origin_name(source) if os.path.exists(source) else source


def _search(run: PolicySearch, values: Mapping[str, Any], run_dir: Path, plot: bool) -> float:
    with run:
        summary = run.learn(values["evaluations"], **{key: values[key] for key in _LEARN_KEYS})
    if plot:
        from ...benchmarks.plots import search

        search.plot_search_curves(run_dir)
        search.plot_archive_map(run_dir)
        if isinstance(run.search, STAX | TAXONS):
            search.plot_reconstructions(run.search, run_dir)
    line = f"{run_dir}: {summary['evaluations']:,} evaluations, {_archive_figures(summary)}"
    if "rescored_qd_score" in summary:
        line += f". On new episodes: {_archive_figures(summary, 'rescored_')}"
    print(line)
    score: float = summary.get("rescored_qd_score", summary["qd_score"])
    return score


def _archive_figures(summary: Mapping[str, Any], prefix: str = "") -> str:
    coverage, score, best = (summary[prefix + key] for key in ("coverage", "qd_score", "best_reward"))
    return f"coverage {coverage:.3f}, QD score {score:,.1f}, best reward {best:.5g}"


def _learn(agent: Agent, values: Mapping[str, Any], run_dir: Path, plot: bool) -> float | None:
    is_offline, visits = isinstance(agent, OfflineAgent), agent.objective.monitor
    budgets = ("steps", "online_steps") if is_offline else ("steps",)
    with agent:
        summary = agent.learn(**{key: values[key] for key in (*budgets, *_LEARN_KEYS)})
    if not join_processes().is_rank_zero:
        return None
    if plot:
        from ...benchmarks.plots.training import plot_learning_curve, plot_visits

        plot_learning_curve(run_dir)
        if isinstance(visits, Visits) and visits.map:
            plot_visits(visits, run_dir / "visits.png")
    score: float | None = summary["eval_return"]
    evaluated = "" if score is None else f", return {score:.5g} ({summary['eval_actions']} actions)"
    for key, label in _ALSO_PRINTED.items():
        evaluated += "" if summary.get(key) is None else f", {label} {summary[key]:.4g}"
    if (error := summary.get("held_out/action_error")) is not None:
        is_continuous = agent.policy.spec.action.continuous
        unit = "mean square, for actions scaled to [-1, 1]" if is_continuous else "the share that differ"
        evaluated += f", held-out action error {error:.4g} ({unit})"
    print(f"{run_dir}: {summary['steps']:,} steps at {summary['steps_per_second']:,.0f} steps/s{evaluated}")
    return score
