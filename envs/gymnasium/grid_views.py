"""The `env_kwargs` that change what the agent sees of a MiniGrid level."""

from collections.abc import Mapping
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from ...core.errors import ConfigError

FULL_VIEW, NOISY_TV = "full_view", "noisy_tv"
"""The names in `env_kwargs`."""

Mode = bool | Literal["remote"]
DIGITS, VALUES = 5, 8
_REMOTE_ACTION = 6  # MiniGrid's `done`, which does nothing else


def views_among(env_kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Like wrappers, these belong to a policy, in whichever level it plays."""
    return {key: env_kwargs[key] for key in (FULL_VIEW, NOISY_TV) if key in env_kwargs}


def picture_space() -> spaces.MultiDiscrete:
    return spaces.MultiDiscrete([VALUES] * DIGITS)


def checked_mode(value: Any) -> Mode:
    if isinstance(value, bool) or (isinstance(value, str) and value == "remote"):
        return value  # type: ignore[return-value]
    raise ConfigError(f"{NOISY_TV} must be true, false or remote, got {value!r}.")


def _grid_space(env: gym.Env[Any, Any], key: str) -> spaces.Dict:
    space = env.observation_space
    is_grid = hasattr(env.unwrapped, "agent_dir")
    if not (is_grid and isinstance(space, spaces.Dict) and {"direction", "image"} <= space.spaces.keys()):
        raise ConfigError(f"{key} is for MiniGrid levels, whose observations hold direction and image.")
    return space


def with_full_view(env: gym.Env[Any, Any], value: Any) -> gym.Env[Any, Any]:
    if value is not True:
        raise ConfigError(f"{FULL_VIEW} must be true or false, got {value!r}.")
    _grid_space(env, FULL_VIEW)
    from minigrid.wrappers import FullyObsWrapper

    return FullyObsWrapper(env)


class NoisyTV(gym.Wrapper[Any, Any, Any, Any]):
    """Adds `tv` to the observation: a source of novelty that never runs out, and leads nowhere.

    It starts blank, and changes at each step, or at each use of a remote.
    """

    def __init__(self, env: gym.Env[Any, Any], mode: Mode = True) -> None:
        super().__init__(env)
        self.mode = checked_mode(mode)
        space = _grid_space(env, NOISY_TV)
        if mode == "remote" and _REMOTE_ACTION not in env.action_space:
            raise ConfigError(f"{NOISY_TV}=remote needs the action {_REMOTE_ACTION}, which this level lacks.")
        self.observation_space = spaces.Dict({**space.spaces, "tv": picture_space()})
        self._noise = np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self._noise = np.random.default_rng([seed, 1])  # the level is drawn from the seed alone
        observation, info = self.env.reset(seed=seed, options=options)
        self._picture = np.zeros(DIGITS, np.int64)
        return {**observation, "tv": self._picture}, info

    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(action)
        if self.mode is True or (self.mode == "remote" and action == _REMOTE_ACTION):
            self._picture = self._noise.integers(VALUES, size=DIGITS)
        return {**observation, "tv": self._picture}, *rest
