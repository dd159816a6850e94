"""The environment that runs a native task on a batch of tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from torch import Tensor

from ...core.env import Env, Field, FieldValues, Seed, Step
from ...core.errors import ConfigError, StorageError, TrainingError
from ...core.memory import require_memory
from ...core.seeding import instance_seeds
from ...core.tree import Tree
from .buffers import allocate, shape_like
from .in_place import NativeRollout
from .kernels import OBSERVE, RESET, STEP, launcher
from .task import Task

_SAVED = ("state", "rng", "step_count")
_TRIAL_ENVS, _TRIAL_STEPS = 64, 1000


class NativeEnv(Env):
    """`num_envs` instances of a `Task`, stepped in place by one compiled kernel."""

    backend = "native"
    can_restore = True

    def __init__(
        self,
        task: Task,
        *,
        num_envs: int = 1,
        seed: Seed = 0,
        device: torch.device | str = "cpu",
        env_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        if isinstance(num_envs, bool) or not isinstance(num_envs, int | np.integer) or num_envs < 1:
            raise ConfigError(f"num_envs must be a whole number of at least 1, got {num_envs!r}.")
        if not isinstance(task.action_space, spaces.Discrete | spaces.Box):
            raise ConfigError(f"A native task needs Discrete or Box actions, got {task.action_space}.")
        self.task = task
        self.name = task.name
        self.num_envs = int(num_envs)
        self.observation_space = task.observation_space
        self.action_space = task.action_space
        self.env_kwargs = dict(env_kwargs or {})
        self.max_episode_steps = task.max_episode_steps
        self.render_fps = task.render_fps
        self.fields = {name: field.field for name, field in task.fields.items()} | {
            "step_count": Field("Steps taken so far in this episode")
        }

        bytes_each = sum(array.nbytes for arrays in allocate(task, 1, "cpu") for array in arrays)
        what = f"{self.name} × {self.num_envs:,}"
        require_memory(self.num_envs * bytes_each, torch.device(device), what, "num_envs")
        buffers = batch, obs, final_obs = allocate(task, self.num_envs, device)
        self._batch = batch
        self.device = batch.state.device
        self.capturable = self.device.type == "cuda"
        self._seed(seed)
        if self.capturable and not task.is_built_in:
            _try_on_the_cpu(task)
        self._launch = launcher(task, buffers)
        self._started = False

        self._actions: Tensor = batch.action.view(self.num_envs, *(task.action_space.shape or ()))
        self._host_actions = None if self.capturable else self._actions.numpy()
        self._choices = _choices(task.action_space)
        self._current_fields = FieldValues(self.fields, self._current_field)
        self._result = Step(
            obs=shape_like(task.observation_space, iter(obs)),
            reward=batch.reward,
            terminated=batch.terminated,
            truncated=batch.truncated,
            final_obs=shape_like(task.observation_space, iter(final_obs)),
            fields=FieldValues(self.fields, self._final_field),
        )

    def reset(self, seed: Seed | None = None) -> Tree:
        if seed is not None:
            self._seed(seed)
        self._launch(RESET)
        self._started = True
        return self._result.obs

    def step(self, actions: Tensor) -> Step:
        self._require_reset("step")
        self._take(actions)
        self._launch(STEP)
        return self._result

    def in_place_rollout(self, steps: int, fields: Sequence[str]) -> NativeRollout | None:
        if getattr(self.step, "__func__", None) is not _OWN_STEP:
            return None
        return NativeRollout(self.task, self._batch, steps, fields)

    def current_fields(self) -> Mapping[str, Tensor]:
        self._require_reset("current_fields")
        return self._current_fields

    def render(self, index: int = 0, *, final: bool = False) -> np.ndarray:
        """With `final`, the last state of the latest episode that has ended."""
        self._require_reset("render")
        if self.task.render is None:
            raise ConfigError(f"{self.name} cannot be drawn: its Task has no render function.")
        if not 0 <= index < self.num_envs:
            raise ConfigError(f"index must be from 0 to {self.num_envs - 1}, got {index}.")
        return self.task.render(
            (self._batch.final_state if final else self._batch.state)[index].cpu().numpy()
        )

    def state_dict(self) -> dict[str, Any]:
        self._require_reset("state_dict")
        return {"name": self.name} | {key: getattr(self._batch, key).to("cpu", copy=True) for key in _SAVED}

    def load_state_dict(self, state: Mapping[str, Any]) -> Tree:
        if state.get("name") != self.name:
            raise StorageError(f"The saved state is not that of a native {self.name} environment.")
        for key in _SAVED:
            saved, own = state.get(key), getattr(self._batch, key)
            if not isinstance(saved, Tensor) or (saved.shape, saved.dtype) != (own.shape, own.dtype):
                raise StorageError(f"The saved {key} does not fit {self.name} with num_envs={self.num_envs}.")
        for key in _SAVED:
            getattr(self._batch, key).copy_(state[key])
        self._launch(OBSERVE)
        self._started = True
        return self._result.obs

    def save_instances(self, indices: Tensor) -> dict[str, Tensor]:
        self._require_reset("save_instances")
        return {key: getattr(self._batch, key)[indices].cpu() for key in _SAVED}

    def restore_instances(self, indices: Tensor, saved: Mapping[str, Tensor], *, with_rng: bool) -> Tree:
        self._require_reset("restore_instances")
        for key in _SAVED:
            if with_rng or key != "rng":
                getattr(self._batch, key)[indices] = saved[key].to(self.device)
        self._launch(OBSERVE)
        return self._result.obs

    def host_states(self) -> np.ndarray:
        """The states of a batch on the CPU, not copied. Call `observe` after writing to them."""
        return self._batch.state.numpy()

    def observe(self) -> Tree:
        """Compute the observations to act on again, from the states as they are now."""
        self._launch(OBSERVE)
        return self._result.obs

    def _seed(self, seed: Seed) -> None:
        seeds = instance_seeds(seed, self.num_envs).view(np.int64)
        self._batch.rng.copy_(torch.from_numpy(seeds)[:, None])

    def _require_reset(self, method: str) -> None:
        if not self._started:
            raise TrainingError(f"Call reset() on {self.name} before {method}().")

    def _take(self, actions: Tensor) -> None:
        """Check the actions and copy them to where the kernel reads them."""
        if not isinstance(actions, Tensor):
            actions = torch.from_numpy(np.array(actions))
        if actions.shape != self._actions.shape:
            actions = self._reshape(actions)
        self._actions.copy_(actions.detach() if actions.requires_grad else actions)
        if self._choices is None:
            return
        lowest, highest = self._choices
        host = self._host_actions
        if host is None:
            self._actions.clamp_(lowest, highest)  # raising would need a round trip to the host
        elif (
            host[host.argmin()] < lowest
            or host[host.argmax()] > highest
            or (actions.is_floating_point() and bool((actions.cpu() != self._actions).any()))
        ):
            wrong = next(action for action in actions.tolist() if action not in range(lowest, highest + 1))
            raise TrainingError(f"{self.name} takes whole actions from {lowest} to {highest}, got {wrong}.")

    def _reshape(self, actions: Tensor) -> Tensor:
        """Allow (num_envs,) for (num_envs, 1) and the reverse, but nothing that would broadcast."""
        one_each = self._actions.numel() == self.num_envs
        if not (one_each and actions.shape in ((self.num_envs,), (self.num_envs, 1))):
            raise ConfigError(
                f"{self.name} with num_envs={self.num_envs} takes actions of shape "
                f"{tuple(self._actions.shape)}, got {tuple(actions.shape)}."
            )
        return actions.reshape(self._actions.shape)

    def _current_field(self, name: str) -> Tensor:
        if name == "step_count":
            return self._batch.step_count.float()
        return self.task.fields[name].read(self._batch.state).float()

    def _final_field(self, name: str) -> Tensor:
        batch = self._batch
        if name == "step_count":
            return batch.final_step_count.float()
        field = self.task.fields[name]
        ended = batch.ended.view(-1, *[1] * len(field.shape))
        return torch.where(ended, field.read(batch.final_state), field.read(batch.state)).float()


_OWN_STEP = NativeEnv.step


def _try_on_the_cpu(task: Task) -> None:
    """CUDA kernels cannot check their indices, so a user's task first plays at random where they are."""
    env = NativeEnv(task, num_envs=_TRIAL_ENVS)
    actions = batch_space(task.action_space, _TRIAL_ENVS)
    actions.seed(0)
    env.reset()
    for _ in range(_TRIAL_STEPS):
        env.step(torch.from_numpy(actions.sample()))


def _choices(space: spaces.Space[Any]) -> tuple[int, int] | None:
    """The lowest and highest action of a Discrete space."""
    return (int(space.start), int(space.start + space.n - 1)) if isinstance(space, spaces.Discrete) else None
