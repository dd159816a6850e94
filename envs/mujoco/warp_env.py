"""The `warp` backend: physics in MuJoCo Warp and task logic in torch, on one device."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.env import FieldValues, Seed, Step
from ...core.errors import TrainingError
from ...core.graphs import Graphed
from ...core.tree import Tree
from .base import TaskEnv
from .faults import BAD_ACTION_MESSAGE, DIVERGED_MESSAGE
from .noise import Noise
from .rules import storage_key
from .state import State, forget_fields
from .task import MujocoTask
from .warp_physics import WarpPhysics

_FAULT_MESSAGES = (
    BAD_ACTION_MESSAGE,
    DIVERGED_MESSAGE,
    "MuJoCo Warp ran out of room for contacts. Raise env_kwargs.max_contacts and env_kwargs.max_constraints.",
)


class WarpEnv(TaskEnv):
    """All state lives in tensors that are updated in place, so that replaying a graph advances it."""

    backend = "warp"
    _row_type = np.float32

    def __init__(
        self, task: MujocoTask, num_envs: int, seed: Seed, device: torch.device, env_kwargs: Mapping[str, Any]
    ) -> None:
        super().__init__(task, num_envs, seed, device, env_kwargs)
        home_rows = self._home_rows()
        self._home_state = self._view_history([home_rows])
        self._successor_rows, self._rows = (home_rows.repeat(self._steps_back + 1, 1, 1) for _ in range(2))
        self._successor = self._view_history(self._successor_rows.unbind())
        self.state = self._view_history(self._rows.unbind())

        def zeros(dtype: torch.dtype, *shape: int) -> Tensor:
            return torch.zeros(self.num_envs, *shape, dtype=dtype, device=self.device)

        self._actions = zeros(torch.float32, self._rules.action_size)
        self._episode_steps = zeros(torch.int64)
        self._faults = zeros(torch.bool, len(_FAULT_MESSAGES))
        self._obs, self._final_obs = (
            {name: zeros(torch.float64, size) for name, size in self._observation_sizes.items()}
            for _ in range(2)
        )
        self._result = Step(
            obs=self._observation_tree(self._obs),
            final_obs=self._observation_tree(self._final_obs),
            reward=zeros(torch.float32),
            terminated=zeros(torch.bool),
            truncated=zeros(torch.bool),
            fields=FieldValues(self.fields, lambda name: _read(self._successor, name)),
        )
        self._current_fields = FieldValues(self.fields, lambda name: _read(self.state, name))

        self._physics = WarpPhysics(
            task, self.model, self._layout, self.num_envs, self.device, self._keyframe, self._random_physics
        )
        self.capturable = self._physics.capturable
        self._replay = Graphed(self._advance, self.device, enabled=self.capturable)
        # Kernels compile at their first launch, which must not fall inside a capture.
        self._advance()
        self._seed(seed)
        for counts in self._rules.batch_arrays().values():
            counts.zero_()

    def reset(self, seed: Seed | None = None) -> Tree:
        if seed is not None:
            self._seed(seed)
        self._faults.zero_()
        self._restart(torch.ones_like(self._result.terminated))
        self._running = True
        return self._result.obs

    def step(self, actions: Tensor) -> Step:
        self._require_running("step")
        self._check_actions(actions)
        self._actions.copy_(actions.detach())
        if self.device.type == "cuda":
            self._physics.meet_stream()
            if torch.cuda.is_current_stream_capturing():
                self._advance()
                return self._result
        self._replay()  # a step is about a thousand launches, too many to make from Python
        self.check()
        return self._result

    def allow_graphs(self, allowed: bool) -> None:
        self._replay.enabled = allowed and self.capturable

    def close(self) -> None:
        self._replay.release()
        super().close()

    def check(self) -> None:
        """Raise the first fault since the last reset. Inside a graph, a fault shows as a NaN reward."""
        if self._faults.any():
            env, kind = self._faults.nonzero()[0].tolist()
            self._running = False
            raise TrainingError(f"{self.name}, environment {env}: {_FAULT_MESSAGES[kind]}")

    def current_fields(self) -> Mapping[str, Tensor]:
        self._require_running("current_fields")
        return self._current_fields

    def _to_backend(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, device=self.device)

    def _instance_arrays(self) -> dict[str, Tensor]:
        return {
            "physics": self._physics.saved,
            "current": self._rows[0],
            "previous": self._rows[1],
            "earlier": self._rows[2:],
            "episode_steps": self._episode_steps,
            **{storage_key(name): part for name, part in self._obs.items()},
        }

    def _before_saving(self) -> None:
        self._physics.save()

    def _after_loading(self) -> None:
        self._faults.zero_()
        self._physics.load()
        self._scale_models(self.state.rows[:, self._rules.parameter_columns])

    def _advance(self) -> None:
        task, rules, successor, result = self.task, self._rules, self._successor, self._result
        forget_fields(self.state)
        if self.privileged_action is not None:
            rules.use_privileged_action(self.state, self.privileged_action)
            self.privileged_action.zero_()
        controls = task.action_to_ctrl(self.state, self._actions.clone())
        usable = self._actions.isfinite().all(1) & controls.isfinite().all(1)
        if rules.applies_forces:
            self._physics.apply(rules.forces(self.state))
        self._successor_rows[1:] = self._rows[:-1]
        width = self._layout.physics_width
        successor.rows[:, :width] = self._physics.step(torch.where(usable[:, None], controls, 0.0))
        successor.rows[:, width:] = self.state.rows[:, width:]
        successor.rows[:, self._layout.columns["episode_step"]] += 1
        self._faults |= torch.stack([~usable, *self._physics.faults()], dim=1)

        rules.advance(successor, self._actions)
        for name, part in rules.next_observation(successor, self._obs).items():
            self._final_obs[name].copy_(part)
        result.reward.copy_(rules.reward(successor)).masked_fill_(self._faults.any(1), torch.nan)
        if (terminated := task.terminated(successor)) is not None:
            result.terminated.copy_(terminated)
        self._episode_steps += 1
        if self.max_episode_steps is not None:
            result.truncated.copy_((self._episode_steps >= self.max_episode_steps) & ~result.terminated)
        ended = result.terminated | result.truncated
        if (final_reward := task.final_reward(successor)) is not None:
            result.reward.add_(torch.where(ended, final_reward, 0))
        rules.count_step(successor, ended)
        self._restart(ended)

    def _restart(self, starting: Tensor) -> None:
        """Start new episodes where `starting`; elsewhere, carry on from the successor."""
        rules, noise, is_new = self._rules, Noise(self._streams, torch), starting[:, None]
        qpos, qvel, parameters = rules.draw_start(
            self._home_state.qpos.clone(), self._home_state.qvel.clone(), noise
        )
        self._streams.copy_(torch.where(starting, noise.streams, self._streams))
        fresh = torch.zeros_like(self.state.rows)
        if parameters is not None:
            columns = rules.parameter_columns
            fresh[:, columns] = torch.where(is_new, parameters, self._successor.rows[:, columns])
            self._scale_models(fresh[:, columns])
            rules.parameters.begin_episodes(starting)
        fresh[:, : self._layout.physics_width] = self._physics.reset(starting, qpos, qvel)
        self._episode_steps.masked_fill_(starting, 0)
        self._rows.copy_(torch.where(is_new, fresh, self._successor_rows))
        forget_fields(self.state)
        if rules.has_state:
            rules.begin(self.state, starting)
            self._rows.copy_(torch.where(is_new, self.state.rows, self._rows))
            forget_fields(self.state)
        for name, part in rules.first_observation(self.state, starting).items():
            self._obs[name].copy_(torch.where(is_new, part, self._final_obs[name]))

    def _scale_models(self, parameters: Tensor) -> None:
        if self._random_physics.scaled:
            self._physics.set_models(self._random_physics.arrays(parameters, torch))


def _read(state: State, name: str) -> Tensor:
    forget_fields(state)  # a replayed graph changes the arrays without running any Python
    value: Tensor = getattr(state, name).to(torch.float32, copy=True)
    return value
