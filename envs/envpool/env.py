"""The envpool backend.

Left alone, EnvPool spends the step after an episode's end on the reset, and ignores that action. Here
finished environments are reset by their ids straight away, so that step never happens.
"""

import functools
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from ...core.env import Env, FieldValues, Seed, Step, observation_fields
from ...core.errors import ConfigError, TrainingError
from ...core.host_memory import bytes_for_each, host_room
from ...core.kernels.threads import kernel_threads
from ...core.spaces import GridCodes, Words, observation_leaves
from ...core.tree import Tree, tree_get
from ...core.words import encode_words
from ..batches import ActionConverter, StepBlock, small_seeds, step_layout
from ..missions import mission_length
from . import catalog, library
from .fields import Reading, task_readings

_MISSION = ("mission",)
_MEASURED_FROM = 64  # an environment takes between 8 kB and 20 MB, so larger batches may not fit


def make_envpool(
    env_id: str, *, num_envs: int, seed: Seed, device: torch.device, env_kwargs: Mapping[str, Any]
) -> Env:
    if reason := catalog.supports(env_id, env_kwargs):
        raise ConfigError(f"The envpool backend cannot run {env_id}: {reason}")
    return EnvPoolEnv(env_id, num_envs, seed, device, env_kwargs)


class EnvPoolEnv(Env):
    backend = "envpool"

    def __init__(
        self, env_id: str, num_envs: int, seed: Seed, device: torch.device, env_kwargs: Mapping[str, Any]
    ) -> None:
        self.name, self.num_envs, self.device, self.env_kwargs = env_id, num_envs, device, dict(env_kwargs)
        self._id, self._family = env_id, catalog.family(env_id)
        if num_envs > _MEASURED_FROM:
            size = num_envs * bytes_for_each(lambda count: self._new_pool([0] * count))
            host_room().require(size, f"{env_id} × {num_envs:,}", "num_envs")
        self._pool = self._new_pool(small_seeds(seed, num_envs))
        self._started = False
        with warnings.catch_warnings(action="ignore"):  # Gymnasium remarks on EnvPool's float64 bounds
            self.observation_space = _true_space(env_id, self._pool.observation_space)
            self.action_space = self._pool.action_space
        self.max_episode_steps = self._pool.config["max_episode_steps"] or None
        self.render_fps = {"minigrid": 10.0, "mujoco.metaworld": 80.0}.get(self._family, 30.0)
        self._convert_actions = ActionConverter(self.action_space, num_envs)
        leaves = observation_leaves(self.observation_space)
        self._paths = [leaf.path for leaf in leaves if leaf.path != _MISSION]
        self._has_mission = len(self._paths) < len(leaves)

        # The first reset shows what `info` holds. It is kept for the caller's first reset.
        self._unused_reset = self._pool.reset()
        self._readings = {
            name: Reading(field, path=path) for name, (path, field) in observation_fields(leaves).items()
        }
        self._readings |= task_readings(self._family, self._pool.config, self._unused_reset[1])
        self.fields = {name: reading.field for name, reading in self._readings.items()}
        self._current_fields = FieldValues(self.fields, functools.partial(self._field, final=False))
        self._block = StepBlock(
            step_layout(leaves, self.action_space, num_envs),
            self.observation_space,
            FieldValues(self.fields, functools.partial(self._field, final=True)),
            device,
        )
        self._info: Mapping[str, Any] = {}
        self._restarts: tuple[np.ndarray, Mapping[str, Any]] | None = None

    def reset(self, seed: Seed | None = None) -> Tree:
        self._require_open()
        if seed is not None:  # a pool takes seeds only when it is built
            self._pool, self._unused_reset = self._new_pool(small_seeds(seed, self.num_envs)), None
        observation, self._info = self._unused_reset or self._pool.reset()
        self._unused_reset, self._restarts, self._started = None, None, True
        self._begin_episodes(slice(None), observation)
        return self._block.publish().obs

    def step(self, actions: Tensor) -> Step:
        self._require_started()
        arrays = self._block.arrays
        observation, reward, terminated, truncated, self._info = self._pool.step(
            self._convert_actions(actions)
        )
        if self._family == "minigrid":
            # EnvPool calls any ending at the time limit a truncation, but only success has a reward here.
            terminated = terminated | (truncated & (reward > 0))
        arrays["reward"][...], arrays["terminated"][...] = reward, terminated
        arrays["truncated"][...] = truncated & ~terminated
        for path in self._paths:
            arrays["obs", path][...] = arrays["final_obs", path][...] = tree_get(observation, path)
        if self._has_mission:  # it lasts for the whole episode
            arrays["final_obs", _MISSION][...] = arrays["obs", _MISSION]
        self._restarts = None
        if len(ended := np.flatnonzero(terminated | truncated)):
            observation, info = self._pool.reset(ended.astype(np.int32))
            self._restarts = (info["env_id"], info)
            self._begin_episodes(info["env_id"], observation)
        return self._block.publish()

    def current_fields(self) -> Mapping[str, Tensor]:
        self._require_started()
        return self._current_fields

    def render(self, index: int = 0) -> np.ndarray:
        self._require_started()
        if self._family.startswith("mujoco.") and (obstacle := library.rendering_obstacle()):
            raise ConfigError(f"EnvPool cannot draw {self.name}: {obstacle}.")
        return self._pool.render(range(self.num_envs)[index])[0]

    def close(self) -> None:
        self._pool = None  # its threads end when the last reference goes

    def _new_pool(self, seeds: list[int]) -> Any:
        # Meta-World's own default hides the goal, which leaves most of its tasks unsolvable.
        defaults = {"partially_observable": False} if self._family == "mujoco.metaworld" else {}
        return library.load().make_gymnasium(
            self._id,
            num_envs=len(seeds),
            num_threads=min(len(seeds), kernel_threads()),
            seed=seeds,  # one number would give environment i the seed plus i
            render_mode="rgb_array",
            **{**defaults, **self.env_kwargs},
        )

    def _begin_episodes(self, rows: np.ndarray | slice, observation: Tree) -> None:
        for path in self._paths:
            self._block.arrays["obs", path][rows] = tree_get(observation, path)
        if self._has_mission:
            missions, letters = self._block.arrays["obs", _MISSION], observation["mission"]
            texts = letters.view(f"S{letters.shape[1]}")[:, 0].tolist()  # which drops the padding
            missions[rows] = [encode_words(text.decode(), missions.shape[1]) for text in texts]

    def _require_open(self) -> None:
        if self._pool is None:
            raise TrainingError(f"{self.name} has been closed.")

    def _require_started(self) -> None:
        self._require_open()
        if not self._started:
            raise TrainingError(f"Call reset() on {self.name} first.")

    def _field(self, name: str, final: bool) -> Tensor:
        reading = self._readings[name]
        if reading.info_key is None:
            step = self._block.step
            array: Tensor = tree_get(step.final_obs if final else step.obs, reading.path)
            return array[(slice(None), *np.index_exp[reading.columns])].float()
        values = self._info[reading.info_key].astype(np.float32)
        if not final and self._restarts is not None:
            rows, info = self._restarts
            values[rows] = info[reading.info_key]
        return torch.from_numpy(values).to(self.device)


def _true_space(env_id: str, space: spaces.Space[Any]) -> spaces.Space[Any]:
    if not isinstance(space, spaces.Dict):
        return space
    if catalog.family(env_id) == "minigrid":
        height, width, _ = space["image"].shape or ()
        parts: dict[str, spaces.Space[Any]] = {
            "direction": spaces.Discrete(4),
            "image": GridCodes(height, width),
        }
        suite, _, task = env_id.partition("-")
        if length := mission_length(task, babyai=suite == "BabyAI"):
            parts["mission"] = Words(length)
        return spaces.Dict(parts)
    # DeepMind Control's arrays are unbounded, but EnvPool gives the smallest positive number as their low.
    return spaces.Dict(
        [(key, spaces.Box(-np.inf, np.inf, part.shape, np.float64)) for key, part in space.spaces.items()]
    )
