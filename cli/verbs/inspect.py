"""`scoutrl inspect`."""

from collections.abc import Sequence
from typing import Any

from omegaconf import DictConfig

from ...core.datasets import load_dataset
from ...core.errors import ConfigError
from ...envs import make_reference
from ..hydra_app import resolved, run_verb


def main(arguments: Sequence[str]) -> None:
    run_verb("inspect", inspect_dataset, arguments)


def inspect_dataset(config: DictConfig) -> None:
    values = resolved(config, "inspect")
    if values["dataset"] is None:
        raise ConfigError("Say which dataset to inspect, such as dataset=logs.csv.")
    task: dict[str, Any] = {}
    if values["env"] is not None:
        with make_reference(values["env"], env_kwargs=values["env_kwargs"]) as env:
            task = {
                key: getattr(env, key) for key in ("observation_space", "action_space", "max_episode_steps")
            }
    if values["max_episode_steps"] is not None:
        task["max_episode_steps"] = values["max_episode_steps"]
    print(load_dataset(str(values["dataset"]), columns=values["columns"], **task).describe())
