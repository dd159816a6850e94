"""The base of what a learner puts between an environment and its collector."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from torch import Tensor

from .env import Env, Infos, Seed, Step
from .errors import ConfigError
from .normalizers import Moments
from .tree import Tree

_WHOLE_OBSERVATION = "observation"


def space_with(space: gym.Space[Any], added: Mapping[str, gym.Space[Any]]) -> spaces.Dict:
    """A Dict gains keys. Any other space becomes the key `observation` of one."""
    parts = space.spaces if isinstance(space, spaces.Dict) else {_WHOLE_OBSERVATION: space}
    for key in added.keys() & parts.keys():
        raise ConfigError(
            f"The observation already has the key {key!r}, which training would add. Rename it."
        )
    return spaces.Dict([*parts.items(), *added.items()])


def obs_with(obs: Tree, added: Mapping[str, Tensor]) -> Tree:
    """An observation of `space_with`."""
    return {**(obs if isinstance(obs, dict) else {_WHOLE_OBSERVATION: obs}), **added}


def require_raw_observations(env: Env, addition: str) -> None:
    """A policy applies that wrapper's statistics to the whole of what it is given."""
    if any(each.of == "observation" for each in env.normalizers):
        raise ConfigError(f"{addition} cannot be shown under NormalizeObservation. Leave that wrapper out.")


def own_part(space: gym.Space[Any], shown: Env) -> Callable[[Tree], Tree]:
    """From an observation of `shown` to the one in `space` that it extends."""
    if space == shown.observation_space:
        return lambda obs: obs
    if isinstance(space, gym.spaces.Dict):
        return lambda obs: {key: obs[key] for key in space}
    return lambda obs: obs[_WHOLE_OBSERVATION]


class EnvWrapper(Env):
    """`env`, with the methods that a subclass overrides. Those run in Python, so no CUDA graph holds it."""

    def __init__(self, env: Env) -> None:
        vars(self).update({name: getattr(env, name) for name in Env.__annotations__})
        self.capturable = self.can_restore = False
        self.env = env

    def reset(self, seed: Seed | None = None) -> Tree:
        self.env.was_borrowed = False
        return self.env.reset(seed)

    def step(self, actions: Tensor) -> Step:
        return self.env.step(actions)

    def current_fields(self) -> Mapping[str, Tensor]:
        return self.env.current_fields()

    def render(self, index: int = 0) -> np.ndarray:
        return self.env.render(index)

    def check(self) -> None:
        self.env.check()

    @property
    def was_borrowed(self) -> bool:
        return self.env.was_borrowed

    @was_borrowed.setter
    def was_borrowed(self, value: bool) -> None:
        self.env.was_borrowed = value

    def compute_reward(
        self, achieved_goal: Tensor, desired_goal: Tensor, infos: Infos | None = None
    ) -> Tensor:
        return self.env.compute_reward(achieved_goal, desired_goal, infos)

    def compute_terminated(
        self, achieved_goal: Tensor, desired_goal: Tensor, infos: Infos | None = None
    ) -> Tensor:
        return self.env.compute_terminated(achieved_goal, desired_goal, infos)

    def step_infos(self) -> Infos:
        return self.env.step_infos()

    def wrapper_moments(self) -> list[Moments]:
        return self.env.wrapper_moments()

    def set_wrapper_moments(self, moments: Sequence[Moments], frozen: bool) -> None:
        self.env.set_wrapper_moments(moments, frozen)

    def take_metrics(self) -> dict[str, float]:
        return self.env.take_metrics()

    def finish_curricula(self) -> None:
        self.env.finish_curricula()

    def allow_graphs(self, allowed: bool) -> None:
        self.env.allow_graphs(allowed)

    def close(self) -> None:
        self.env.close()

    def state_dict(self) -> dict[str, Any] | None:
        return self.env.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> Tree:
        return self.env.load_state_dict(state)
