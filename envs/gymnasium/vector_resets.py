"""Making a Gymnasium `VectorEnv` give both the true successor and the next start within one step.

In the NextStep mode, an environment spends the step after an ending on its reset. The others need real
actions for that step, so it cannot be taken and thrown away. Instead, the finished ones are reset at once
through `reset_mask`, as in the Disabled mode. A vector environment that cannot do that is refused.
"""

import contextlib
import copy
import functools
from collections.abc import Iterator
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate
from gymnasium.wrappers.vector import NormalizeObservation, NormalizeReward

from ...core.errors import ConfigError, TrainingError
from ...core.normalizers import layers
from .recipe import PlainEnv
from .values import same_values

Vector: TypeAlias = gym.vector.VectorEnv[Any, Any, Any]

_OTHERWISE = "Or give make the id, or a function that returns one environment."


def holds_plain_envs(env: Vector) -> bool:
    return isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)


def autoreset_mode(name: str, env: Vector) -> AutoresetMode:
    try:
        return AutoresetMode(env.metadata["autoreset_mode"])
    except (KeyError, ValueError):
        raise ConfigError(
            f"{name} does not say when it resets, so its episodes cannot be told apart. "
            "Set its metadata['autoreset_mode'] to a gymnasium.vector.AutoresetMode."
        ) from None


@contextlib.contextmanager
def one_member(env: Vector) -> Iterator[PlainEnv | None]:
    """One of the plain environments inside, or a spare copy where they are in other processes."""
    base = env.unwrapped
    if isinstance(base, AsyncVectorEnv):
        with base.env_fns[0]() as spare:
            yield spare
    else:
        yield base.envs[0] if isinstance(base, SyncVectorEnv) else None


def keep_final_results(name: str, env: Vector, member: PlainEnv | None) -> None:
    """In the SameStep mode, Gymnasium keeps a last observation uncopied, where the reset may overwrite it."""
    base = env.unwrapped
    if isinstance(base, SyncVectorEnv):
        base.envs = [each if isinstance(each, _CopyLastStep) else _CopyLastStep(each) for each in base.envs]
    elif member is not None and _reset_overwrites_results(member):
        raise ConfigError(
            f"The environments of {name} overwrite the observation or info of their last step when they "
            f"reset, which loses it in the SameStep mode. Return copies, or use another mode. {_OTHERWISE}"
        )


def with_partial_resets(name: str, env: Vector) -> Vector:
    """`env`, with a layer right above its innermost one that sees to `reset_mask`."""
    *wrappers, base = layers(env)
    if isinstance(base, AsyncVectorEnv) and not base.shared_memory:
        raise ConfigError(
            f"{name} has shared_memory=False, with which Gymnasium's workers do not notice that they have "
            f"been reset after an episode. Use shared_memory=True or the SameStep mode. {_OTHERWISE}"
        )
    for wrapper in wrappers:
        if isinstance(wrapper, NormalizeObservation | NormalizeReward):
            vars(wrapper)["reset"] = functools.partial(_reset_normalizer, wrapper)
    if not wrappers:
        return _PartialResets(base)
    if not isinstance(wrappers[-1], _PartialResets):
        vars(wrappers[-1])["env"] = _PartialResets(base)
    return env


def _reset_normalizer(wrapper: Any, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
    """Gymnasium's NormalizeObservation refuses a `reset_mask`, and its NormalizeReward ignores it."""
    rows = (options or {}).get("reset_mask")
    if rows is None:
        return type(wrapper).reset(wrapper, seed=seed, options=options)
    obs, info = wrapper.env.reset(seed=seed, options=options)
    if isinstance(wrapper, NormalizeReward):
        wrapper.accumulated_reward[rows] = wrapper._prev_dones[rows] = 0
    else:
        obs, started = np.zeros(obs.shape, np.float32), obs[rows]
        obs[rows] = wrapper.observations(started)  # the other rows have been counted, and are not read
    return obs, info


class _PartialResets(VectorWrapper[Any, Any, Any, Any, Any]):
    def __init__(self, env: Vector) -> None:
        super().__init__(env)
        self._is_cart_pole = type(env) is CartPoleVectorEnv
        self._is_known = self._is_cart_pole or holds_plain_envs(env)
        self._last_obs: Any = None

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        self._last_obs = None if self._is_known else copy.deepcopy(result[0])
        return result

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        rows, before = (options or {}).get("reset_mask"), self._last_obs
        self._last_obs = None
        if rows is not None and self._is_cart_pole:
            return _reset_some_poles(self.env, rows)
        # A copy, since Gymnasium removes the mask before the wrappers above have seen it.
        obs, info = self.env.reset(seed=seed, options=options and dict(options))
        if rows is not None and before is not None:
            space = self.observation_space
            pairs = zip(rows, iterate(space, before), iterate(space, obs), strict=True)
            if not all(was_reset or same_values(old, new) for was_reset, old, new in pairs):
                raise TrainingError(
                    "it ignores options['reset_mask'] and resets every environment, so a finished one cannot "
                    f"restart without a step that is no transition. Honour the mask, or use the SameStep "
                    f"mode. {_OTHERWISE}"
                )
        return obs, info


def _reset_some_poles(env: Any, rows: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
    """`gymnasium.make_vec("CartPole-v1")` ignores the mask, but its whole state is in plain view."""
    state, steps = env.state, env.steps
    env.reset()
    env.state, env.steps = np.where(rows, env.state, state), np.where(rows, env.steps, steps)
    return env.state.T.astype(np.float32), {}


class _CopyLastStep(gym.Wrapper[Any, Any, Any, Any]):
    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:  # the vector environment copies `info` before it resets
            observation = copy.deepcopy(observation)
        return observation, reward, terminated, truncated, info


def _reset_overwrites_results(env: PlainEnv) -> bool:
    env.reset(seed=0)
    try:
        observation, *_, info = env.step(copy.deepcopy(env.action_space).sample())
    except Exception:  # the action may have been illegal; what two resets return tells nearly as much
        observation, info = env.reset(seed=1)
    arrays = {key: value for key, value in info.items() if isinstance(value, np.ndarray)}
    kept = copy.deepcopy((observation, arrays))
    start, start_info = env.reset(seed=2)
    is_reused = (bool(info) and start_info is info) or (
        isinstance(start, np.ndarray) and start is observation
    )
    return is_reused or not same_values(kept, (observation, arrays))
