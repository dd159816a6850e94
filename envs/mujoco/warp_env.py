"""The `warp` backend: physics in MuJoCo Warp and task logic in torch, on one device."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ...core.env import FieldValues, Seed, Step
from ...core.errors import TrainingError
from ...core.graphs import Graphed
from .base import TaskEnv
from .faults import BAD_ACTION_MESSAGE, DIVERGED_MESSAGE
from .noise import Noise, seed_streams
from .state import State, history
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

    def __init__(
        self, task: MujocoTask, num_envs: int, seed: Seed, device: torch.device, env_kwargs: Mapping[str, Any]
    ) -> None:
        super().__init__(task, num_envs, device, env_kwargs)
        resting_rows = torch.tensor(self._resting_rows(), dtype=torch.float32, device=self.device)
        self._describe(resting_rows)
        self._resting = self._view(resting_rows)
        self._successor, self.state = (
            self._view_history([resting_rows.clone() for _ in range(self._steps_back + 1)]) for _ in range(2)
        )
        self._streams = torch.tensor(seed_streams(seed, self.num_envs), device=self.device)

        def zeros(dtype: torch.dtype, *shape: int) -> Tensor:
            return torch.zeros(self.num_envs, *shape, dtype=dtype, device=self.device)

        self._actions = zeros(torch.float32, self.model.nu)
        self._episode_steps = zeros(torch.int64)
        self._faults = zeros(torch.bool, len(_FAULT_MESSAGES))
        obs_shape = self.observation_space.shape or ()
        self._obs = zeros(torch.float64, *obs_shape)
        self._result = Step(
            obs=self._obs,
            final_obs=zeros(torch.float64, *obs_shape),
            reward=zeros(torch.float32),
            terminated=zeros(torch.bool),
            truncated=zeros(torch.bool),
            fields=FieldValues(self.fields, lambda name: _read(self._successor, name)),
        )
        self._current_fields = FieldValues(self.fields, lambda name: _read(self.state, name))

        self._physics = WarpPhysics(task, self.model, self._layout, self.num_envs, self.device)
        self.capturable = self._physics.capturable
        self._replay = Graphed(self._advance, self.device, enabled=self.capturable)
        # Kernels compile at their first launch, which must not fall inside a capture.
        self._advance()
        self._streams.copy_(torch.from_numpy(seed_streams(seed, self.num_envs)))

    def reset(self, seed: Seed | None = None) -> Tensor:
        if seed is not None:
            self._streams.copy_(torch.from_numpy(seed_streams(seed, self.num_envs)))
        self._faults.zero_()
        self._restart(torch.ones_like(self._result.terminated))
        self._running = True
        return self._obs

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

    def state_dict(self) -> dict[str, Any]:
        self._physics.save()
        copies = {key: value.to("cpu", copy=True) for key, value in self._saved().items()}
        return {"running": self._running, **copies}

    def load_state_dict(self, state: Mapping[str, Any]) -> Tensor:
        targets = self._saved()
        self._restore(state, targets)
        for earlier, rows in zip(history(self.state)[2:], targets.get("earlier", ()), strict=True):
            earlier.rows.copy_(rows)
        self._faults.zero_()
        self._physics.load()
        return self._obs

    def _saved(self) -> dict[str, Tensor]:
        earlier = [state.rows for state in history(self.state)[2:]]
        return ({"earlier": torch.stack(earlier)} if earlier else {}) | {
            "physics": self._physics.saved,
            "current": self.state.rows,
            "previous": self.state.previous.rows,
            "obs": self._obs,
            "streams": self._streams,
            "episode_steps": self._episode_steps,
        }

    def _advance(self) -> None:
        task, successor, result = self.task, self._successor, self._result
        usable = self._actions.isfinite().all(1)
        for target, source in zip(history(successor)[1:], history(self.state), strict=False):
            target.rows.copy_(source.rows)
        successor.rows.copy_(self._physics.step(torch.where(usable[:, None], self._actions, 0.0)))
        self._faults |= torch.stack([~usable, *self._physics.faults()], dim=1)

        _forget_fields(successor)
        result.final_obs.copy_(task.observation(successor))
        result.reward.copy_(task.reward(successor)).masked_fill_(self._faults.any(1), torch.nan)
        if (terminated := task.terminated(successor)) is not None:
            result.terminated.copy_(terminated)
        self._episode_steps += 1
        if self.max_episode_steps is not None:
            result.truncated.copy_((self._episode_steps >= self.max_episode_steps) & ~result.terminated)
        ended = result.terminated | result.truncated
        if (final_reward := task.final_reward(successor)) is not None:
            result.reward.add_(torch.where(ended, final_reward, 0))
        self._restart(ended)

    def _restart(self, finished: Tensor) -> None:
        """Start new episodes where `finished`; elsewhere, carry on from the successor."""
        noise = Noise(self._streams, torch)
        qpos, qvel = self.task.initial_state(self._resting.qpos.clone(), self._resting.qvel.clone(), noise)
        fresh = self._physics.reset(finished, qpos, qvel)
        self._streams.copy_(torch.where(finished, noise.streams, self._streams))
        self._episode_steps.masked_fill_(finished, 0)
        for target, source in zip(history(self.state), history(self._successor), strict=True):
            target.rows.copy_(torch.where(finished[:, None], fresh, source.rows))
        _forget_fields(self.state)
        self._obs.copy_(
            torch.where(finished[:, None], self.task.observation(self.state), self._result.final_obs)
        )


def _forget_fields(state: State) -> None:
    for each in history(state):
        each.forget_fields()


def _read(state: State, name: str) -> Tensor:
    _forget_fields(state)  # a replayed graph changes the arrays without running any Python
    value: Tensor = getattr(state, name).to(torch.float32, copy=True)
    return value
