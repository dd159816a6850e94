"""EnvPool as a Stable-Baselines3 environment, with nothing of Scout RL in between."""

from typing import Any

import envpool
import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from ..machine import cores


class PoolVecEnv(VecEnv):
    """A grid's view and direction become one vector of raw codes."""

    def __init__(self, env_id: str, num_envs: int, seed: int) -> None:
        self.pool = envpool.make_gymnasium(env_id, num_envs=num_envs, num_threads=cores(), seed=seed)
        space = gym.spaces.Box(-np.inf, np.inf, self.reset().shape[1:], np.float32)
        super().__init__(num_envs, space, self.pool.action_space)

    def reset(self) -> np.ndarray:
        return _vectors(self.pool.reset()[0])

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> Any:
        obs, reward, terminated, truncated, _ = self.pool.step(self.actions)
        obs, ended = _vectors(obs), terminated | truncated
        infos: list[dict[str, Any]] = [{} for _ in ended]
        for index in (indices := ended.nonzero()[0].astype(np.int32)):
            infos[index] = {
                "terminal_observation": obs[index].copy(),
                "TimeLimit.truncated": not terminated[index],
            }
        if len(indices):
            obs[indices] = _vectors(self.pool.reset(indices)[0])
        return obs, reward, ended, infos

    def close(self) -> None:
        self.pool.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.pool, attr_name, None)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise NotImplementedError("EnvPool's environments are not Python objects.")

    def env_method(self, method_name: str, *arguments: Any, indices: Any = None, **options: Any) -> list[Any]:
        raise NotImplementedError("EnvPool's environments are not Python objects.")


def _vectors(obs: Any) -> np.ndarray:
    if isinstance(obs, dict):
        obs = np.column_stack([obs["image"].reshape(len(obs["image"]), -1), obs["direction"]])
    return np.asarray(obs, np.float32)
