"""The `mujoco` backend: physics on CPU threads, task logic in NumPy."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.env import FieldValues, Seed, Step
from .base import TaskEnv
from .noise import Noise, seed_streams
from .pool import SimulationPool
from .state import State, history
from .task import MujocoTask


class ThreadedEnv(TaskEnv):
    backend = "mujoco"

    def __init__(
        self, task: MujocoTask, num_envs: int, seed: Seed, device: torch.device, env_kwargs: Mapping[str, Any]
    ) -> None:
        super().__init__(task, num_envs, device, env_kwargs)
        self._describe(self._resting_rows())
        self._pool = SimulationPool(self.name, self.model, self._layout, self.num_envs, task.frame_skip)
        # What came before the pool's `previous`. For most tasks that is nothing.
        self._earlier = np.zeros((self._steps_back - 1, *self._pool.current.shape))
        self._successor = self._view_history([self._pool.successor, self._pool.previous, *self._earlier])
        self._successor_history = history(self._successor)
        self._past = np.zeros((self._steps_back, *self._pool.current.shape))
        self.state = self._view_history([self._pool.current, *self._past])
        self._state_is_linked = False
        self._streams = seed_streams(seed, self.num_envs)
        self._streams_after_start = self._streams.copy()
        self._start_is_spent = np.ones(self.num_envs, bool)
        self._episode_steps = np.zeros(self.num_envs, np.int64)

        # The results are written through NumPy, whose calls cost a fraction of torch's on small batches.
        obs_shape = (self.num_envs, *(self.observation_space.shape or ()))
        self._obs, self._final_obs = np.zeros(obs_shape), np.zeros(obs_shape)
        self._reward = np.zeros(self.num_envs, np.float32)
        self._terminated, self._truncated = np.zeros(self.num_envs, bool), np.zeros(self.num_envs, bool)
        on_host = {
            "obs": torch.from_numpy(self._obs),
            "final_obs": torch.from_numpy(self._final_obs),
            "reward": torch.from_numpy(self._reward),
            "terminated": torch.from_numpy(self._terminated),
            "truncated": torch.from_numpy(self._truncated),
        }
        delivered = {name: tensor.to(self.device) for name, tensor in on_host.items()}
        self._uploads = [
            (delivered[key], host) for key, host in on_host.items() if delivered[key] is not host
        ]
        fields = FieldValues(self.fields, lambda name: self._read(self._successor, name))
        self._result = Step(**delivered, fields=fields, beneath_wrappers=None)
        self._current_fields = FieldValues(self.fields, lambda name: self._read(self._linked_state(), name))

    def reset(self, seed: Seed | None = None) -> Tensor:
        if seed is not None:
            self._streams[:] = seed_streams(seed, self.num_envs)
            self._start_is_spent[:] = True
        self._running = False
        self._restart(np.arange(self.num_envs))
        self._running = True
        self._upload()
        obs: Tensor = self._result.obs
        return obs

    def step(self, actions: Tensor) -> Step:
        self._require_running("step")
        self._check_actions(actions)
        self._pool.actions[:] = actions.numpy(force=True)
        if self._steps_back > 1:
            self._linked_state()
            self._earlier[:] = self._past[:-1]
        self._running = self._state_is_linked = False  # a fault leaves the batch half stepped
        self._pool.step()

        task, successor = self.task, self._successor
        for state in self._successor_history:
            state.forget_fields()
        self._obs[:] = self._final_obs[:] = task.observation(successor)
        self._reward[:] = task.reward(successor)
        self._episode_steps += 1
        if self.max_episode_steps is not None:
            np.greater_equal(self._episode_steps, self.max_episode_steps, self._truncated)
        done = self._truncated
        if (terminated := task.terminated(successor)) is not None:
            self._terminated[:] = terminated
            done = done | terminated
        if np.count_nonzero(done):
            finished = done.nonzero()[0]
            self._truncated &= ~self._terminated
            if (final_reward := task.final_reward(successor)) is not None:
                self._reward[finished] += final_reward[finished]
            self._restart(finished)
        self._running = True
        self._upload()
        return self._result

    def current_fields(self) -> Mapping[str, Tensor]:
        self._require_running("current_fields")
        return self._current_fields

    def state_dict(self) -> dict[str, Any]:
        return {"running": self._running} | {key: value.clone() for key, value in self._saved().items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> Tensor:
        self._restore(state, self._saved())
        self._start_is_spent[:] = True
        self._state_is_linked = False
        self._upload()
        obs: Tensor = self._result.obs
        return obs

    def _saved(self) -> dict[str, Tensor]:
        # After a step, MuJoCo's derived arrays lag the positions by a substep, so recomputing them from
        # the integration state would change Ant's next reward. They are saved as they are.
        arrays = {
            "physics": self._pool.states,
            "current": self._pool.current,
            "previous": self._pool.previous,
            "obs": self._obs,
            "streams": self._streams,
            "episode_steps": self._episode_steps,
        }
        if self._steps_back > 1:
            arrays["earlier"] = self._earlier
        return {key: torch.from_numpy(array) for key, array in arrays.items()}

    def _restart(self, indices: np.ndarray) -> None:
        if np.count_nonzero(self._start_is_spent[indices]):
            self._draw_starts()
        self._pool.reset(indices)
        self._start_is_spent[indices] = True
        self._streams[indices] = self._streams_after_start[indices]
        self._episode_steps[indices] = 0
        self._state_is_linked = False
        self._obs[indices] = self.task.observation(self._linked_state())[indices]

    def _draw_starts(self) -> None:
        """Draw ahead for every environment that lacks a start: one costs about as much as all of them."""
        spent = self._start_is_spent.nonzero()[0]
        noise = Noise(self._streams[spent], np)
        qpos, qvel = self.model.qpos0[None].repeat(len(spent), 0), np.zeros((len(spent), self.model.nv))
        with self._model_guard.unchanged():
            self._pool.starts[spent] = np.concatenate(self.task.initial_state(qpos, qvel, noise), axis=1)
        self._streams_after_start[spent] = noise.streams
        self._start_is_spent[:] = False

    def _linked_state(self) -> State:
        """`state`, with its `previous` brought up to date. Most steps never need that."""
        if not self._state_is_linked:
            fresh = (self._episode_steps == 0).nonzero()[0]
            self._past[0], self._past[1:] = self._pool.previous, self._earlier
            self._past[:, fresh] = self._pool.current[fresh]
            for state in history(self.state):
                state.forget_fields()
            self._state_is_linked = True
        return self.state

    def _read(self, state: State, name: str) -> Tensor:
        return torch.from_numpy(getattr(state, name).astype(np.float32)).to(self.device)

    def _upload(self) -> None:
        for on_device, on_host in self._uploads:
            on_device.copy_(on_host)
