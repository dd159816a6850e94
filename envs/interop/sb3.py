"""A batch as a Stable-Baselines3 `VecEnv`."""

import operator
import time
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvObs, VecEnvStepReturn

from ...core.env import ACTION_MASK, Env, Step
from ...core.errors import ConfigError
from ...core.spaces import GridCodes, Leaf, observation_leaves
from ...core.tree import Tree, path_name, tree_get, tree_map
from .arrays import require_batch, step_with, successes, to_array, to_arrays, view


class SB3VecEnv(VecEnv):
    def __init__(self, batch: Env, flatten: bool) -> None:
        require_batch(batch, "to_sb3")
        self.batch = batch
        self._flatten, self._leaves = flatten, observation_leaves(batch.observation_space)
        space = (_flat_space if flatten else _plain_space)(batch.observation_space, self._leaves)
        super().__init__(batch.num_envs, space, batch.action_space)
        self.metadata["render_fps"] = batch.render_fps  # type: ignore[assignment]
        self._returns, self._lengths = np.zeros(self.num_envs), np.zeros(self.num_envs, np.int64)
        self._started = time.monotonic()

    def reset(self) -> VecEnvObs:
        if any(self._options):
            raise ConfigError(f"{self.batch.name} takes no options at a reset. Use env_kwargs in make.")
        obs = self.batch.reset(self._seeds[0])  # the batch spawns a seed for each environment
        self._reset_seeds()
        self._returns[:] = self._lengths[:] = 0
        return self._observations(obs)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        step = step_with(self.batch, self._actions)
        rewards, truncated = to_array(step.reward), view(step.truncated)
        dones = view(step.terminated) | truncated
        true = step.beneath_wrappers
        self._returns += view(true.reward) if true else rewards
        self._lengths += view(true.length).astype(np.int64) if true else 1
        infos: list[dict[str, Any]] = [{"TimeLimit.truncated": cut} for cut in truncated.tolist()]
        if self.batch.goals_need_info:
            infos = [{**own, **info} for own, info in zip(self.batch.step_infos(), infos, strict=True)]
        if len(ended := dones.nonzero()[0]):
            self._report_endings(step, ended, infos)
        return self._observations(step.obs), rewards, dones, infos

    def action_masks(self) -> np.ndarray:
        """Bools of shape (num_envs, choices), as sb3-contrib's MaskablePPO reads them."""
        if (masks := self.batch.current_action_mask()) is None:
            raise AttributeError(f"{self.batch.name} has no action masks.")
        return to_array(masks)

    def get_images(self) -> Sequence[np.ndarray]:
        return [self.batch.render(index) for index in range(self.num_envs)]

    def close(self) -> None:
        self.batch.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """An attribute of the batch, once for each index."""
        value: Any
        if attr_name == "render_mode":
            value = "rgb_array"
        elif attr_name == "action_masks" and ACTION_MASK in self.batch.fields:
            value = self.action_masks
        else:
            value = getattr(self.batch, attr_name)
        return [value for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise AttributeError(f"A batch has no single environments to set {attr_name} on. Use env_kwargs.")

    def env_method(
        self, method_name: str, *method_args: Any, indices: VecEnvIndices = None, **method_kwargs: Any
    ) -> list[Any]:
        rows = list(self._get_indices(indices))
        if method_name == "action_masks":
            return list(self.action_masks()[rows])
        if method_name == "render":
            return [self.batch.render(row) for row in rows]
        if method_name == "compute_reward" and self.batch.goal_conditioned:  # for HerReplayBuffer
            achieved, desired = (torch.tensor(goal, device=self.batch.device) for goal in method_args[:2])
            infos = list(method_args[2]) if self.batch.goals_need_info else None
            return [to_array(self.batch.compute_reward(achieved, desired, infos))] * len(rows)
        raise AttributeError(f"A batch has no single environments to call {method_name} on.")

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]

    def _observations(self, obs: Tree, rows: np.ndarray | slice = slice(None)) -> Any:
        if not self._flatten:
            return to_arrays(self.observation_space, obs, rows)
        arrays = [view(tree_get(obs, leaf.path))[rows].reshape(-1, leaf.size) for leaf in self._leaves]
        return np.concatenate(arrays, axis=1, dtype=np.float32)

    def _report_endings(self, step: Step, rows: np.ndarray, infos: list[dict[str, Any]]) -> None:
        final_obs, solved = self._observations(step.final_obs, rows), successes(step)
        seconds = round(time.monotonic() - self._started, 6)
        is_over = view(step.true.ended)  # not where only a life was lost
        for index, row in enumerate(rows.tolist()):
            info = infos[row]
            info["terminal_observation"] = tree_map(operator.itemgetter(index), final_obs)
            if is_over[row]:
                total, length = round(self._returns.item(row), 6), self._lengths.item(row)
                info["episode"] = {"r": total, "l": length, "t": seconds}
            if solved is not None:
                info["is_success"] = solved.item(row)
        self._returns[is_over] = self._lengths[is_over] = 0


def _plain_leaf(space: spaces.Space[Any]) -> spaces.Space[Any]:
    """Gymnasium's own classes, so that a saved agent loads without this package."""
    if isinstance(space, GridCodes):
        # SB3 takes any three axes of bytes from 0 to 255 for an image, so give the codes their true range.
        highest = np.resize(np.subtract(space.sizes, 1), space.shape).astype(space.dtype)
        return spaces.Box(np.zeros_like(highest), highest, dtype=highest.dtype.type)
    if isinstance(space, spaces.Box):
        return spaces.Box(space.low, space.high, dtype=space.low.dtype.type)
    return space


def _plain_space(space: spaces.Space[Any], leaves: list[Leaf]) -> spaces.Space[Any]:
    for leaf in leaves:
        if len(leaf.path) > 1 or isinstance(space, spaces.Tuple):
            raise ConfigError(
                f"Stable-Baselines3 reads neither Tuples nor nested Dicts, such as {path_name(leaf.path)}. "
                "Use to_sb3(env, flatten=True)."
            )
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _plain_leaf(branch)) for key, branch in space.spaces.items()])
    return _plain_leaf(space)


def _flat_space(space: spaces.Space[Any], leaves: list[Leaf]) -> spaces.Space[Any]:
    lows, highs = [], []
    for leaf in leaves:
        part = tree_get(space, leaf.path)
        if leaf.sizes:
            low, high = np.array(leaf.starts), np.add(leaf.starts, leaf.sizes) - 1
        elif isinstance(part, spaces.Box):
            low, high = part.low.ravel(), part.high.ravel()
        else:
            low, high = np.zeros(leaf.size), np.ones(leaf.size)
        lows.append(low)
        highs.append(high)
    with np.errstate(over="ignore"):  # a bound beyond float32 becomes infinite
        return spaces.Box(np.concatenate(lows, dtype=np.float32), np.concatenate(highs, dtype=np.float32))
