"""An environment whose observations also hold the previous action and reward."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from ..core.actions import ActionScaler, ActionSpec
from ..core.env import Env, Seed, Step
from ..core.env_wrapper import EnvWrapper, obs_with, require_raw_observations, space_with
from ..core.tree import Tree

ACTION, REWARD = "previous_action", "previous_reward"


def space_with_previous_step(observations: gym.Space[Any], actions: gym.Space[Any]) -> spaces.Dict:
    action = ActionSpec.of(actions)
    sizes = {ACTION: action.size if action.continuous else sum(action.sizes), REWARD: 1}
    return space_with(observations, {key: spaces.Box(-np.inf, np.inf, (n,)) for key, n in sizes.items()})


class PreviousStepEnv(EnvWrapper):
    """The action is one-hot, or scaled to [-1, 1]. Both are zeros at the start of an episode."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        require_raw_observations(env, "The previous step")
        self.shows_previous_step = True
        self.observation_space = space_with_previous_step(env.observation_space, env.action_space)
        self._scaler = ActionScaler(ActionSpec.of(env.action_space)).to(self.device)
        action_size = self.observation_space[ACTION].shape[0]  # type: ignore[index]
        self._previous = torch.zeros(env.num_envs, action_size + 1, device=self.device)

    def reset(self, seed: Seed | None = None) -> Tree:
        self._previous = torch.zeros_like(self._previous)
        return _shown(super().reset(seed), self._previous)

    def step(self, actions: Tensor) -> Step:
        step = self.env.step(actions)
        action = self._scaler.invert(torch.as_tensor(actions, device=self.device))
        sizes = self._scaler.spec.sizes
        parts = [torch.nn.functional.one_hot(action[:, part], size) for part, size in enumerate(sizes)]
        latest = torch.cat([*(parts or [action]), step.reward[:, None]], 1)
        self._previous = latest.masked_fill((step.terminated | step.truncated)[:, None], 0)
        return dataclasses.replace(
            step, obs=_shown(step.obs, self._previous), final_obs=_shown(step.final_obs, latest)
        )

    def state_dict(self) -> dict[str, Any] | None:
        state = self.env.state_dict()
        return None if state is None else {"task": state, "previous": self._previous.cpu()}

    def load_state_dict(self, state: Mapping[str, Any]) -> Tree:
        self._previous = state["previous"].to(self.device, copy=True)
        return _shown(self.env.load_state_dict(state["task"]), self._previous)


def _shown(obs: Tree, previous: Tensor) -> Tree:
    return obs_with(obs, {ACTION: previous[:, :-1], REWARD: previous[:, -1:]})
