"""The game of Adversarial Surprise: turns, a model of the episode's observations, and its reward."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import torch
from gymnasium import spaces
from torch import Tensor

from ..core.env import Env, Field, FieldValues, Seed, Step
from ..core.env_wrapper import EnvWrapper, obs_with, require_raw_observations, space_with
from ..core.errors import ConfigError
from ..core.reward import Reward
from ..core.spaces import Leaf, observation_leaves
from ..core.transition import Transition
from ..core.tree import Tree, tree_get

CONTROLS, LOG_LIKELIHOOD = "control_plays", "log_likelihood"
_FIELDS = {
    CONTROLS: Field("1 in Control's turns, and 0 in Explore's"),
    LOG_LIKELIHOOD: Field("That of the observation under the episode's counts, where it is scored; else 0"),
}
_LEAST_PROBABILITY = 1e-3
_MOST_COUNTS = 20_000


def counted_leaves(space: gym.Space[Any]) -> list[Leaf]:
    leaves = [leaf for leaf in observation_leaves(space) if leaf.sizes]
    if not 0 < sum(sum(leaf.sizes) for leaf in leaves) <= _MOST_COUNTS:
        raise ConfigError(
            f"adversarial_surprise counts categories or grid codes, up to {_MOST_COUNTS:,} values in all, "
            f"and the observations are {space}. Use reward=rnd or another bonus."
        )
    return leaves


def space_with_turns(space: gym.Space[Any]) -> spaces.Dict:
    values = sum(sum(leaf.sizes) for leaf in counted_leaves(space))
    return space_with(space, {"probabilities": spaces.Box(0, 1, (values,)), "turn": spaces.Box(0, 1, (3,))})


class TurnsEnv(EnvWrapper):
    """Explore and Control take turns. The second half of each turn of Control's is scored, and then counted.

    The observation gains the model's `probabilities`, and `turn`: whether Control plays, how much of the turn
    has passed, and n / (n + turn_steps) after n counted observations.
    """

    def __init__(self, env: Env, turn_steps: int) -> None:
        super().__init__(env)
        require_raw_observations(env, "The turn")
        self.turn_steps, self.fields = turn_steps, {**env.fields, **_FIELDS}
        self.observation_space = space_with_turns(env.observation_space)
        self._leaves = counted_leaves(env.observation_space)
        sizes = torch.tensor([size for leaf in self._leaves for size in leaf.sizes], device=self.device)
        lowest = torch.tensor([start for leaf in self._leaves for start in leaf.starts], device=self.device)
        self._offsets = sizes.cumsum(0) - sizes - lowest
        self._uniform = (1 / sizes).repeat_interleave(sizes)
        self._counts = torch.zeros(env.num_envs, len(self._uniform), device=self.device)
        self._time = torch.zeros(env.num_envs, dtype=torch.int64, device=self.device)

    def reset(self, seed: Seed | None = None) -> Tree:
        self._counts.zero_()
        self._time.zero_()
        return self._shown(super().reset(seed))

    def step(self, actions: Tensor) -> Step:
        step = self.env.step(actions)
        is_scored = self._control_plays() & (self._time % self.turn_steps >= self.turn_steps // 2)
        seen = torch.cat(
            [tree_get(step.final_obs, leaf.path).reshape(self.num_envs, -1).long() for leaf in self._leaves],
            1,
        )
        index = seen + self._offsets
        log_likelihood = self._probabilities().gather(1, index).clamp(min=_LEAST_PROBABILITY).log().sum(1)
        self._counts.scatter_add_(1, index, is_scored[:, None].float().expand_as(index))
        self._time += 1
        final_obs, fields = (
            self._shown(step.final_obs),
            self._with_own(step.fields, log_likelihood * is_scored),
        )
        goes_on = ~(step.terminated | step.truncated)
        self._counts *= goes_on[:, None]
        self._time *= goes_on
        return dataclasses.replace(step, obs=self._shown(step.obs), final_obs=final_obs, fields=fields)

    def current_fields(self) -> Mapping[str, Tensor]:
        return self._with_own(self.env.current_fields(), torch.zeros_like(self._time))

    def state_dict(self) -> dict[str, Any] | None:
        state = self.env.state_dict()
        own = {"counts": self._counts.to("cpu", copy=True), "time": self._time.to("cpu", copy=True)}
        return None if state is None else {"task": state, **own}

    def load_state_dict(self, state: Mapping[str, Any]) -> Tree:
        self._counts.copy_(state["counts"])
        self._time.copy_(state["time"])
        return self._shown(self.env.load_state_dict(state["task"]))

    def _control_plays(self) -> Tensor:
        return self._time // self.turn_steps % 2 == 1

    def _counted(self) -> Tensor:
        return self._counts.sum(1, keepdim=True) / len(self._offsets)

    def _probabilities(self) -> Tensor:
        counted = self._counted()
        return torch.where(counted > 0, self._counts / counted.clamp(min=1), self._uniform)

    def _shown(self, obs: Tree) -> Tree:
        counted, steps = self._counted()[:, 0], self.turn_steps
        turn = [self._control_plays().float(), self._time % steps / steps, counted / (counted + steps)]
        return obs_with(obs, {"probabilities": self._probabilities(), "turn": torch.stack(turn, 1)})

    def _with_own(self, of_task: Mapping[str, Tensor], log_likelihood: Tensor) -> FieldValues:
        own = {CONTROLS: self._control_plays(), LOG_LIKELIHOOD: log_likelihood}
        return FieldValues(self.fields, lambda name: own[name].float() if name in own else of_task[name])


class Predictability(Reward):
    """What Control earns in a `TurnsEnv`, and Explore loses."""

    fields = (CONTROLS, LOG_LIKELIHOOD)
    task_weight = 0.0
    capturable = True

    def score(self, batch: Transition) -> Tensor:
        return batch.next_fields[LOG_LIKELIHOOD]
