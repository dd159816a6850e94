"""A batch that steps in the native kernel on the CPU, and gets a new level from Python for each episode."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.env import Env, FieldValues, Seed, Step, observation_fields
from ...core.errors import TrainingError
from ...core.spaces import observation_leaves
from ...core.tree import Tree, tree_get, tree_map
from ..faults import describe_fault
from ..gymnasium.watchdog import Watchdog
from ..native.driver import NativeEnv
from ..native.grid.state import CELLS, DRAW_BITS, DRAW_PARTS
from .examination import OwnLevel
from .rules import NotNative

_PLACE_VALUES = 1 << DRAW_BITS * np.arange(DRAW_PARTS)


class OwnLevelEnv(Env):
    """The kernel draws each level's seed, so its state alone decides the future."""

    backend = "native"
    can_restore = True
    is_minigrid = True

    def __init__(
        self, level: OwnLevel, *, num_envs: int, seed: Seed, device: torch.device, env_kwargs: dict[str, Any]
    ) -> None:
        self._level, task = level, level.task
        self._kernel = NativeEnv(task, num_envs=num_envs, seed=seed)
        self._watchdog = Watchdog(task.name)  # `place_obj` never returns if no cell is free
        self._states = self._kernel.host_states()
        scratch = CELLS + task.params.width * task.params.height  # type: ignore[attr-defined]
        self._draws = self._states[:, scratch : scratch + DRAW_PARTS]
        self.name, self.task_id, self.env_kwargs = task.name, level.task_id, env_kwargs
        self.num_envs, self.device = num_envs, device
        self.observation_space, self.action_space = task.observation_space, task.action_space
        self.max_episode_steps, self.render_fps = task.max_episode_steps, task.render_fps
        # The parts of the observation are fields on the gymnasium backend, so rewards may name them.
        from_obs = observation_fields(observation_leaves(self.observation_space))
        self._field_paths = {name: path for name, (path, _) in from_obs.items()}
        self.fields = {name: field for name, (_, field) in from_obs.items()} | dict(self._kernel.fields)

    def reset(self, seed: Seed | None = None) -> Tree:
        self._kernel.reset(seed)
        self._lay_out(np.arange(self.num_envs))
        return self._published(self._kernel.observe())

    def step(self, actions: Tensor) -> Step:
        step = self._kernel.step(actions)
        ended = np.flatnonzero(step.terminated.numpy() | step.truncated.numpy())
        if len(ended):
            self._lay_out(ended)
            self._kernel.observe()
        return Step(
            obs=self._on_device(step.obs),
            reward=self._on_device(step.reward),
            terminated=self._on_device(step.terminated),
            truncated=self._on_device(step.truncated),
            final_obs=self._on_device(step.final_obs),
            fields=self._field_values(step.fields, step.final_obs),
        )

    def current_fields(self) -> Mapping[str, Tensor]:
        return self._field_values(self._kernel.current_fields(), self._host_obs)

    def render(self, index: int = 0) -> np.ndarray:
        return self._kernel.render(index)

    def state_dict(self) -> dict[str, Any]:
        return self._kernel.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> Tree:
        return self._published(self._kernel.load_state_dict(state))

    def save_instances(self, indices: Tensor) -> dict[str, Tensor]:
        return self._kernel.save_instances(indices)

    def restore_instances(self, indices: Tensor, saved: Mapping[str, Tensor], *, with_rng: bool) -> Tree:
        return self._published(self._kernel.restore_instances(indices, saved, with_rng=with_rng))

    def close(self) -> None:
        self._watchdog.close()
        self._level.copies.close()

    def _lay_out(self, rows: np.ndarray) -> None:
        seeds = self._draws[rows] @ _PLACE_VALUES
        if allowed := self._level.seeds:
            seeds = allowed.start + seeds % len(allowed)
        try:
            self._states[rows] = self._watchdog.run(
                "_gen_grid", self._level.generator.lay_out, seeds.tolist()
            )
        except NotNative as reason:
            raise TrainingError(
                f"{self.name} laid out a level that the native backend cannot play, unlike those that were "
                f"tried at the start: {reason}. Use backend=gymnasium."
            ) from None
        except Exception as error:
            raise TrainingError(f"{self.name} failed to lay out a level: {describe_fault(error)}") from error

    def _published(self, obs: Tree) -> Tree:
        self._host_obs = obs  # the kernel's own tensors, which every step updates
        return self._on_device(obs)

    def _on_device(self, tree: Any) -> Any:
        return tree if self.device.type == "cpu" else tree_map(lambda each: each.to(self.device), tree)

    def _field_values(self, of_kernel: Mapping[str, Tensor], obs: Tree) -> FieldValues:
        return FieldValues(self.fields, functools.partial(self._field, of_kernel, obs))

    def _field(self, of_kernel: Mapping[str, Tensor], obs: Tree, name: str) -> Tensor:
        value = of_kernel[name] if name in of_kernel else tree_get(obs, self._field_paths[name])
        return value.to(self.device, torch.float32)
