"""What the threaded and the Warp backend share: the model, spaces, fields, checks and rendering."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import mujoco
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from ...core.env import Env, Field
from ...core.errors import ConfigError, StorageError, TrainingError
from ...core.memory import require_memory
from .model_fields import RESERVED_NAMES
from .model_guard import ModelGuard
from .noise import Noise
from .rendering import Camera
from .state import Array, BeyondHistory, State, StateLayout
from .task import MujocoTask

_COPIES_OF_A_ROW = 6  # four views of the state, the physics' own, and the observations

_LONGEST_HISTORY = 32


class TaskEnv(Env):
    """A batch of one `MujocoTask`. A backend adds the physics."""

    state: State
    """The arrays of the simulations that will be acted on next. For their fields, use `current_fields`."""

    def __init__(
        self, task: MujocoTask, num_envs: int, device: torch.device, env_kwargs: Mapping[str, Any]
    ) -> None:
        if isinstance(num_envs, bool) or not isinstance(num_envs, int | np.integer) or num_envs < 1:
            raise ConfigError(f"num_envs must be a whole number of at least 1, got {num_envs!r}.")
        self.task, self.name = task, task.title
        self.num_envs, self.device, self.env_kwargs = int(num_envs), torch.device(device), dict(env_kwargs)
        self.max_episode_steps = task.max_episode_steps
        self.model = task.load_model()
        if self.model.nu == 0:
            raise ConfigError(f"{task.xml_file} has no actuators, so an agent would have nothing to do.")
        task.setup(self.model)
        self._model_guard = ModelGuard(self.name, self.model)
        self.dt = float(self.model.opt.timestep * task.frame_skip)
        self.render_fps = max(1, round(1 / self.dt))
        ranges = self.model.actuator_ctrlrange
        low, high = np.where(ranges[:, :1] < ranges[:, 1:], ranges, [-np.inf, np.inf]).astype(np.float32).T
        self.action_space = spaces.Box(low, high, dtype=np.float32)

        self._layout = StateLayout(mujoco.MjData(self.model), task.arrays)
        size = self.num_envs * _COPIES_OF_A_ROW * 8 * self._layout.width
        require_memory(size, torch.device("cpu"), f"{self.name} × {self.num_envs:,}", "num_envs")
        self._quantities = task.quantities(self.model)
        if taken := RESERVED_NAMES.intersection(self._quantities):
            raise ConfigError(f"{self.name} cannot name a field {min(taken)}: the state uses that name.")
        self._constants: dict[Any, Array] = {}
        self._action_shape = (self.num_envs, self.model.nu)
        self._running = False
        self._camera: Camera | None = None

    def render(self, index: int = 0) -> np.ndarray:
        self._require_running("render")
        if not 0 <= index < self.num_envs:
            raise ConfigError(f"There is no environment {index} in a batch of {self.num_envs}.")
        if self._camera is None:
            self._camera = Camera(self.model, self.task)
        return self._camera.render(torch.as_tensor(self.state.qpos[index]).cpu().numpy())

    def close(self) -> None:
        if self._camera is not None:
            self._camera.close()
            self._camera = None

    def _view(self, rows: Array, previous: State | None = None) -> State:
        return State(rows, self._layout, self._quantities, self.dt, previous, self._constants)

    def _view_history(self, rows: Sequence[Array]) -> State:
        """The state of `rows[0]`, whose earlier ones are the rest."""
        return self._view(rows[0], self._view_history(rows[1:]) if len(rows) > 1 else None)

    def _resting_rows(self) -> np.ndarray:
        """The model's pose at rest, once for each environment."""
        data = mujoco.MjData(self.model)
        mujoco.mj_kinematics(self.model, data)
        rows = np.zeros((self.num_envs, self._layout.width))
        for name in ("qpos", "xpos", "xquat"):
            rows[:, self._layout.columns[name]] = getattr(data, name).ravel()
        return rows

    def _describe(self, resting_rows: Array) -> None:
        """Try the task with more and more earlier states, so that only those that it reads are kept."""
        for steps in range(1, _LONGEST_HISTORY + 1):
            self._steps_back = steps
            with contextlib.suppress(BeyondHistory), self._model_guard.unchanged():
                return self._try_task(self._view_history([resting_rows] * (steps + 1)))
        raise ConfigError(
            f"{self.name} reads more than {_LONGEST_HISTORY} steps back, as a field does that reads its own "
            "previous value. Compute it from MuJoCo's arrays."
        )

    def _try_task(self, state: State) -> None:
        """Run the task once, to learn the shapes of its results and to refuse wrong ones before training."""
        resting_rows, xp, task, count = state.rows, state.xp, self.task, self.num_envs

        def shape_of(what: str, value: Array, expected: str, rank: int | None) -> tuple[int, ...]:
            shape = tuple(value.shape) if isinstance(value, type(resting_rows)) else None
            if shape is None or shape[:1] != (count,) or rank not in (None, len(shape)):
                got = type(value).__name__ if shape is None else f"shape {shape}"
                raise ConfigError(f"{self.name}.{what} must return an array of shape {expected}, got {got}.")
            return shape[1:]

        with np.errstate(all="ignore"):
            size = shape_of("observation", task.observation(state), f"({count}, size)", 2)
            shape_of("reward", task.reward(state), f"({count},)", 1)
            if (final_reward := task.final_reward(state)) is not None:
                shape_of("final_reward", final_reward, f"({count},)", 1)
            if (terminated := task.terminated(state)) is not None:
                shape_of("terminated", terminated, f"({count},)", 1)
                if terminated.dtype != xp.bool:
                    raise ConfigError(f"{self.name}.terminated must return booleans, got {terminated.dtype}.")
            self.fields = {
                name: Field(
                    quantity.description, shape_of(name, getattr(state, name), f"({count}, ...)", None)
                )
                for name, quantity in self._quantities.items()
            }
            noise = Noise(xp.arange(count, device=resting_rows.device), xp)
            start = task.initial_state(state.qpos + 0, state.qvel + 0, noise)
        expected = [(count, self.model.nq), (count, self.model.nv)]
        if not isinstance(start, tuple) or [tuple(np.shape(part)) for part in start] != expected:
            raise ConfigError(f"{self.name}.initial_state must return qpos and qvel, of shapes {expected}.")
        self.observation_space = spaces.Box(-np.inf, np.inf, size, np.float64)

    def _require_running(self, method: str) -> None:
        if not self._running:
            raise TrainingError(f"Call reset() on {self.name} before {method}(), and again after a fault.")

    def _check_actions(self, actions: Tensor) -> None:
        if not isinstance(actions, Tensor) or actions.shape != self._action_shape:
            got = f"shape {tuple(actions.shape)}" if isinstance(actions, Tensor) else type(actions).__name__
            raise ConfigError(
                f"{self.name} takes a tensor of actions of shape {self._action_shape}, got {got}."
            )

    def _restore(self, saved: Mapping[str, Any], targets: Mapping[str, Tensor]) -> None:
        """Copy a `state_dict` into `targets`, once all of it is known to fit."""
        if "earlier" in targets and "earlier" not in saved and isinstance(saved.get("previous"), Tensor):
            # The first release kept one earlier state, which stood for all before it.
            saved = {**saved, "earlier": torch.stack([saved["previous"]] * len(targets["earlier"]))}
        for key, target in targets.items():
            value = saved.get(key)
            if not isinstance(value, Tensor) or (value.shape, value.dtype) != (target.shape, target.dtype):
                raise StorageError(
                    f"The saved state does not fit {self.num_envs} environments of {self.name} "
                    f"on the {self.backend} backend: its {key} entry is missing or has another shape."
                )
        for key, target in targets.items():
            target.copy_(saved[key])
        self._running = bool(saved.get("running", True))
