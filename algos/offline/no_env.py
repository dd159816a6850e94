"""What stands in for the environment of a run that has only a dataset."""

from collections.abc import Mapping
from typing import NoReturn

import torch
from torch import Tensor

from ...core.datasets import Dataset
from ...core.env import Env, Seed
from ...core.errors import ConfigError
from ...core.tree import Tree, tree_map


class NoEnv(Env):
    """The dataset's spaces and fields, from which networks and rewards are built. It cannot be stepped."""

    name, backend = "", "none"
    num_envs = 64  # how many episodes a reward is shown side by side

    def __init__(self, dataset: Dataset, device: torch.device) -> None:
        self.device, self.env_kwargs, self.fields = device, {}, dataset.fields
        self.observation_space, self.action_space = dataset.observation_space, dataset.action_space
        self.max_episode_steps = int(dataset.episode_starts.diff().max())
        first = dataset.read(torch.zeros(self.num_envs, dtype=torch.int64, device=dataset.device))
        self._obs = tree_map(lambda values: values.to(device), first.obs)

    def reset(self, seed: Seed | None = None) -> Tree:
        return self._obs

    def step(self, actions: Tensor) -> NoReturn:
        _refuse()

    def current_fields(self) -> Mapping[str, Tensor]:
        _refuse()

    def render(self, index: int = 0) -> NoReturn:
        _refuse()


def _refuse() -> NoReturn:
    raise ConfigError("This agent was given only a dataset, so there is nothing to play in. Name an env.")
