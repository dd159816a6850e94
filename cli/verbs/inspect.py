"""`scoutrl inspect`."""

from typing import Any

from ...core.datasets import load_dataset
from ...core.errors import ConfigError
from ...envs import make_reference
from ..hydra_app import verb_main


@verb_main("inspect")
def main(values: dict[str, Any]) -> None:
    if values["dataset"] is None:
        raise ConfigError("Say which dataset to inspect, such as dataset=logs.csv.")
    task: dict[str, Any] = {}
    if values["env"] is not None:
        with make_reference(
            values["env"], env_kwargs=values["env_kwargs"], wrappers=values["wrappers"]
        ) as env:
            task = {
                key: getattr(env, key) for key in ("observation_space", "action_space", "max_episode_steps")
            }
    if values["max_episode_steps"] is not None:
        task["max_episode_steps"] = values["max_episode_steps"]
    print(load_dataset(str(values["dataset"]), columns=values["columns"], **task).describe())
