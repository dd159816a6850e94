"""The `mujoco` backend: physics on CPU threads, task logic in NumPy."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.env import FieldValues, Seed, Step
from ...core.errors import TrainingError
from ...core.tree import Tree
from .base import TaskEnv
from .faults import BAD_ACTION_MESSAGE
from .noise import Noise
from .pool import SimulationPool
from .rules import storage_key
from .state import State, forget_fields
from .task import MujocoTask


class ThreadedEnv(TaskEnv):
    backend = "mujoco"
    _row_type = np.float64

    def __init__(
        self, task: MujocoTask, num_envs: int, seed: Seed, device: torch.device, env_kwargs: Mapping[str, Any]
    ) -> None:
        super().__init__(task, num_envs, seed, device, env_kwargs)
        self._pool = SimulationPool(
            self.name,
            self.model,
            self._layout,
            self.num_envs,
            task.frame_skip,
            self._keyframe,
            self._random_physics,
        )
        # What came before the pool's `previous`. For most tasks that is nothing.
        self._earlier = np.zeros((self._steps_back - 1, *self._pool.current.shape))
        self._successor = self._view_history([self._pool.successor, self._pool.previous, *self._earlier])
        self._past = np.zeros((self._steps_back, *self._pool.current.shape))
        self.state = self._view_history([self._pool.current, *self._past])
        self._state_is_linked = False
        self._episode_steps = np.zeros(self.num_envs, np.int64)

        # Each environment's next start is drawn ahead.
        self._start_is_spent = np.ones(self.num_envs, bool)
        self._streams_after_start = self._streams.copy()
        self._start_levels: dict[str, float] = {}
        self._start_parameters = np.zeros((self.num_envs, self._rules.parameters.width))
        self._start_model_values = np.zeros_like(self._pool.model_values)

        # The results are written through NumPy, whose calls cost a fraction of torch's on small batches.
        self._obs, self._final_obs = (
            {name: np.zeros((self.num_envs, size)) for name, size in self._observation_sizes.items()}
            for _ in range(2)
        )
        self._reward = np.zeros(self.num_envs, np.float32)
        self._terminated, self._truncated = np.zeros(self.num_envs, bool), np.zeros(self.num_envs, bool)
        self._uploads: list[tuple[Tensor, Tensor]] = []
        self._result = Step(
            obs=self._observation_tree({name: self._deliver(part) for name, part in self._obs.items()}),
            final_obs=self._observation_tree(
                {name: self._deliver(part) for name, part in self._final_obs.items()}
            ),
            reward=self._deliver(self._reward),
            terminated=self._deliver(self._terminated),
            truncated=self._deliver(self._truncated),
            fields=FieldValues(self.fields, lambda name: self._read(self._successor, name)),
        )
        self._current_fields = FieldValues(self.fields, lambda name: self._read(self._linked_state(), name))

    def reset(self, seed: Seed | None = None) -> Tree:
        if seed is not None:
            self._seed(seed)
            self._start_is_spent[:] = True
        self._running = False
        self._restart(np.ones(self.num_envs, bool))
        self._running = True
        self._upload()
        return self._result.obs

    def step(self, actions: Tensor) -> Step:
        self._require_running("step")
        self._check_actions(actions)
        self._running = False  # a fault leaves the batch half stepped
        self._simulate(actions.numpy(force=True))

        task, rules, successor = self.task, self._rules, self._successor
        for name, part in rules.next_observation(successor, self._obs).items():
            self._obs[name][:] = self._final_obs[name][:] = part
        self._reward[:] = rules.reward(successor)
        self._episode_steps += 1
        if self.max_episode_steps is not None:
            np.greater_equal(self._episode_steps, self.max_episode_steps, self._truncated)
        done = self._truncated
        if (terminated := task.terminated(successor)) is not None:
            self._terminated[:] = terminated
            done = done | terminated
        rules.count_step(successor, done)
        if np.count_nonzero(done):
            self._truncated &= ~self._terminated
            if (final_reward := task.final_reward(successor)) is not None:
                self._reward[done] += final_reward[done]
            self._restart(done)
        self._running = True
        self._upload()
        return self._result

    def current_fields(self) -> Mapping[str, Tensor]:
        self._require_running("current_fields")
        return self._current_fields

    def _to_backend(self, values: np.ndarray) -> np.ndarray:
        return values

    def _instance_arrays(self) -> dict[str, np.ndarray]:
        # After a step, MuJoCo's derived arrays lag the positions by a substep, so recomputing them from
        # the integration state would change Ant's next reward. They are saved as they are.
        return {
            "physics": self._pool.states,
            "model": self._pool.model_values,
            "current": self._pool.current,
            "previous": self._pool.previous,
            "earlier": self._earlier,
            "episode_steps": self._episode_steps,
            **{storage_key(name): part for name, part in self._obs.items()},
        }

    def _after_loading(self) -> None:
        self._start_is_spent[:] = True
        self._state_is_linked = False
        self._upload()

    def _simulate(self, actions: np.ndarray) -> None:
        rules, pool = self._rules, self._pool
        if self.privileged_action is not None:
            rules.use_privileged_action(self.state, self.privileged_action.numpy(force=True))
            self.privileged_action.zero_()
        if rules.maps_actions:
            if not np.isfinite(actions).all():  # the kernel sees only the controls, which may hide it
                env = np.isfinite(actions).all(1).argmin()
                raise TrainingError(f"{self.name}, environment {env}: {BAD_ACTION_MESSAGE}")
            pool.actions[:] = self.task.action_to_ctrl(self._linked_state(), actions.astype(np.float64))
        else:
            pool.actions[:] = actions
        if rules.applies_forces:
            for applied in pool.applied.values():
                applied[:] = 0.0
            for array, columns, values in rules.forces(self._linked_state()):
                pool.applied[array][:, columns] = values
        if self._steps_back > 1:
            self._linked_state()
            self._earlier[:] = self._past[:-1]
        self._state_is_linked = False
        pool.step()
        rules.advance(self._successor, actions)
        if rules.maps_actions or rules.has_state:
            own = self._layout.physics_width
            pool.current[:, own:] = pool.successor[:, own:]

    def _restart(self, starting: np.ndarray) -> None:
        rules, pool, indices = self._rules, self._pool, starting.nonzero()[0]
        if (levels := rules.parameters.levels()) != self._start_levels:
            self._start_levels, self._start_is_spent[:] = levels, True
        if np.count_nonzero(self._start_is_spent[indices]):
            self._draw_starts()
        if self._random_physics.scaled:
            pool.model_values[indices] = self._start_model_values[indices]
        pool.reset(indices)
        if rules.parameters.width:
            pool.current[indices, rules.parameter_columns] = self._start_parameters[indices]
            rules.parameters.begin_episodes(starting)
        self._start_is_spent[indices] = True
        self._streams[indices] = self._streams_after_start[indices]
        self._episode_steps[indices] = 0
        self._state_is_linked = False
        if rules.has_state:
            rules.begin(self._linked_state(), starting)
            self._state_is_linked = False
        for name, part in rules.first_observation(self._linked_state(), starting).items():
            self._obs[name][indices] = part[indices]

    def _draw_starts(self) -> None:
        """Draw ahead for every environment that lacks a start: one costs about as much as all of them."""
        spent = self._start_is_spent.nonzero()[0]
        noise = Noise(self._streams[spent], np)
        qpos, qvel = (home[None].repeat(len(spent), 0) for home in (self._home.qpos, self._home.qvel))
        with self._model_guard.unchanged():
            qpos, qvel, parameters = self._rules.draw_start(qpos, qvel, noise)
        self._pool.starts[spent] = np.concatenate([qpos, qvel], axis=1)
        if parameters is not None:
            self._start_parameters[spent] = parameters
        if self._random_physics.scaled:
            scaled = np.concatenate(list(self._random_physics.arrays(parameters, np).values()), axis=1)
            self._start_model_values[spent, : scaled.shape[1]] = scaled
        self._streams_after_start[spent] = noise.streams
        self._start_is_spent[:] = False

    def _linked_state(self) -> State:
        """`state`, with its `previous` brought up to date. Most steps never need that."""
        if not self._state_is_linked:
            fresh = (self._episode_steps == 0).nonzero()[0]
            self._past[0], self._past[1:] = self._pool.previous, self._earlier
            self._past[:, fresh] = self._pool.current[fresh]
            forget_fields(self.state)
            self._state_is_linked = True
        return self.state

    def _read(self, state: State, name: str) -> Tensor:
        return torch.from_numpy(getattr(state, name).astype(np.float32)).to(self.device)

    def _deliver(self, result: np.ndarray) -> Tensor:
        """A tensor on the device that `_upload` keeps equal to `result`."""
        on_host = torch.from_numpy(result)
        on_device = on_host.to(self.device)
        if on_device is not on_host:
            self._uploads.append((on_device, on_host))
        return on_device

    def _upload(self) -> None:
        for on_device, on_host in self._uploads:
            on_device.copy_(on_host)
