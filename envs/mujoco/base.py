"""What the threaded and the Warp backend share: the model, spaces, fields, saving and rendering."""

import contextlib
import logging
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import mujoco
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from ...core.env import PRIVILEGE, Env, Field, Seed, Step
from ...core.errors import ConfigError, StorageError, TrainingError, did_you_mean
from ...core.memory import require_memory
from ...core.seeding import branch
from ...core.tree import Tree
from .model_fields import RESERVED_NAMES
from .model_guard import ModelGuard
from .noise import seed_streams
from .randomization import RandomPhysics, task_parameters
from .rendering import Camera
from .rules import VECTOR, Rules
from .state import Array, BeyondHistory, Quantity, State, StateLayout
from .task import MujocoTask
from .trial import Trial

logger = logging.getLogger("scoutrl")
Result = TypeVar("Result")

_COPIES_OF_A_ROW = 6  # four views of the state, the physics' own, and the observations
_LONGEST_HISTORY = 32
_STREAMS = ("streams", "step_streams")


class TaskEnv(Env):
    """A batch of one `MujocoTask`. A backend adds the physics."""

    can_restore = True
    state: State
    """The arrays of the simulations that will be acted on next. For their fields, use `current_fields`."""
    _result: Step
    _row_type: ClassVar[type]

    def __init__(
        self, task: MujocoTask, num_envs: int, seed: Seed, device: torch.device, env_kwargs: Mapping[str, Any]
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
        self._keyframe = task.find_keyframe(self.model)
        self._home = mujoco.MjData(self.model)
        mujoco.mj_resetDataKeyframe(self.model, self._home, self._keyframe)
        mujoco.mj_kinematics(self.model, self._home)

        fields = task.quantities(self.model)
        self._layout = StateLayout(
            self._home, task.arrays, [name for each in fields.values() for name in each.arrays]
        )
        size = self.num_envs * _COPIES_OF_A_ROW * 8 * self._layout.width
        require_memory(size, torch.device("cpu"), f"{self.name} × {self.num_envs:,}", "num_envs")
        parameters, factors = task_parameters(task, self.model, self.num_envs, self._to_backend)
        self._random_physics = RandomPhysics(self.model, factors, parameters, self._to_backend)
        self._streams, step_streams = (self._to_backend(np.zeros(self.num_envs, np.int64)) for _ in _STREAMS)
        self._rules = Rules(task, self.model, self._layout, parameters, step_streams)
        self._seed(seed)

        self._quantities = dict(self._rules.attributes)
        self._descriptions: dict[str, str] = {}
        self._add_fields(fields)
        for name in parameters.columns:
            text = factors[name].description if name in factors else f"The task's parameter {name}"
            self._add_fields({name: self._rules.parameter_field(name, text)})
        self._constants: dict[Any, Array] = {}
        self._steps_back = 1
        self._describe()
        self._action_shape = (self.num_envs, self._rules.action_size)
        if self._rules.privileged_size and PRIVILEGE in parameters.curricula:
            self.privileged_action = torch.zeros(
                self.num_envs, self._rules.privileged_size, device=self.device
            )
        self._running = False
        self._camera: Camera | None = None

    def take_metrics(self) -> dict[str, float]:
        return self._rules.take_metrics()

    def finish_curricula(self) -> None:
        self._rules.parameters.finish_curricula()

    def state_dict(self) -> dict[str, Any]:
        self._before_saving()
        return {"running": self._running} | {
            key: each.to("cpu", copy=True) for key, each in self._saved().items()
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> Tree:
        targets = self._saved()
        saved = self._from_first_release(state)
        self._require_fit(saved, targets, f"{self.num_envs} environments")
        for key, target in targets.items():
            target.copy_(saved[key])
        self._running = bool(saved.get("running", True))
        self._after_loading()
        return self._result.obs

    def save_instances(self, indices: Tensor) -> dict[str, Tensor]:
        self._require_running("save_instances")
        self._before_saving()
        return {key: rows[indices].cpu() for key, rows in self._instance_tensors().items()}

    def restore_instances(self, indices: Tensor, saved: Mapping[str, Tensor], *, with_rng: bool) -> Tree:
        self._require_running("restore_instances")
        self._before_saving()
        targets = {
            key: rows for key, rows in self._instance_tensors().items() if with_rng or key not in _STREAMS
        }
        self._require_fit(
            saved, {key: rows[indices] for key, rows in targets.items()}, f"{len(indices)} environments"
        )
        for key, rows in targets.items():
            rows[indices] = saved[key].to(rows.device)
        self._rules.parameters.ignore_episodes(self._to_backend(indices.numpy()))
        self._after_loading()
        return self._result.obs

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

    @abstractmethod
    def _to_backend(self, values: np.ndarray) -> Array:
        """The kind of array that tasks compute with."""

    @abstractmethod
    def _instance_arrays(self) -> dict[str, Array]:
        """The backend's arrays that have a row for each environment, or in `earlier` a column."""

    @abstractmethod
    def _after_loading(self) -> None:
        """Act on what has been written to those arrays."""

    def _before_saving(self) -> None:
        """Bring those arrays up to date."""

    def _seed(self, seed: Seed) -> None:
        self._streams[:] = self._to_backend(seed_streams(seed, self.num_envs))
        self._rules.streams[:] = self._to_backend(seed_streams(branch(seed, "steps"), self.num_envs))

    def _view_history(self, rows: Sequence[Array]) -> State:
        """The state of `rows[0]`, whose earlier ones are the rest."""
        previous = self._view_history(rows[1:]) if len(rows) > 1 else None
        return State(rows[0], self._layout, self._quantities, self.dt, previous, self._constants)

    def _home_rows(self) -> Array:
        """The pose that starts are drawn around, once for each environment."""
        rows: Array = np.zeros((self.num_envs, self._layout.width), self._row_type)
        for name in ("qpos", "qvel", "xpos", "xquat"):
            rows[:, self._layout.columns[name]] = getattr(self._home, name).ravel()
        rows, parameters = self._to_backend(rows), self._rules.parameters
        middle = self._to_backend(np.full((self.num_envs, parameters.width), 0.5))
        rows[:, self._rules.parameter_columns] = parameters.draw(middle)
        return rows

    def _observation_tree(self, parts: Mapping[str, Tensor]) -> Tree:
        return dict(parts) if isinstance(self.observation_space, spaces.Dict) else parts[VECTOR]

    def _add_fields(self, fields: Mapping[str, Quantity]) -> None:
        for name, quantity in fields.items():
            if name in RESERVED_NAMES:
                raise ConfigError(f"{self.name} cannot name a field {name}: the state uses that name.")
            if name in self._descriptions:
                raise ConfigError(
                    f"{self.name} has two fields named {name}, so rename one: "
                    f"{self._descriptions[name]!r} and {quantity.description!r}."
                )
            self._quantities[name], self._descriptions[name] = quantity, quantity.description

    def _describe(self) -> None:
        """Find the task's state, spaces and fields by trying it."""
        rules = self._rules
        task_state = self._try(Trial.initial_task_state)
        self._add_fields({name: rules.add_task_state(name, values) for name, values in task_state.items()})
        self._try(lambda trial: trial.next_task_state(task_state))
        self.observation_space = space = self._try(Trial.observation_space)
        boxes = space.spaces if isinstance(space, spaces.Dict) else {VECTOR: space}
        self._observation_sizes = {name: spaces.flatdim(box) for name, box in boxes.items()}
        sensed = {
            name: size // self.task.observation_history for name, size in self._observation_sizes.items()
        }
        rules.add_observation_noise(sensed, isinstance(space, spaces.Dict), self._to_backend)
        terms = rules.add_logging(self._try(Trial.reward_terms), self._to_backend)
        self._add_fields({name: term for name, term in terms.items() if name not in self._descriptions})
        self._try(Trial.endings)
        self._try(Trial.actions_and_forces)
        shapes = self._try(lambda trial: {name: trial.field_shape(name) for name in self._descriptions})
        self.fields = {name: Field(text, shapes[name]) for name, text in self._descriptions.items()}
        self._try(Trial.initial_state)

        needs = dict.fromkeys(self.task.logged_fields, "logged_fields")
        needs |= {"success": "A curriculum that moves by success"} if rules.parameters.needs_success else {}
        for name, user in needs.items():
            if shapes.get(name) != ():
                raise ConfigError(
                    f"{user} needs {self.name} to have a field named {name}, with one number for each "
                    f"environment.{'' if name in shapes else did_you_mean(name, shapes)}"
                )
        ranges = self.model.actuator_ctrlrange
        if rules.maps_actions:
            ranges = np.tile([-1.0, 1.0], (rules.action_size, 1))
        low, high = np.where(ranges[:, :1] < ranges[:, 1:], ranges, [-np.inf, np.inf]).astype(np.float32).T
        self.action_space = spaces.Box(low, high, dtype=np.float32)

    def _try(self, part: Callable[[Trial], Result]) -> Result:
        """Try it with more and more earlier states, so that only those that the task reads are kept."""
        rows = self._home_rows()
        while self._steps_back <= _LONGEST_HISTORY:
            with contextlib.suppress(BeyondHistory), self._model_guard.unchanged(), np.errstate(all="ignore"):
                return part(Trial(self._rules, self._view_history([rows] * (self._steps_back + 1))))
            self._steps_back += 1
        raise ConfigError(
            f"{self.name} reads more than {_LONGEST_HISTORY} steps back, as a field does that reads its own "
            "previous value. Keep such a value as task state."
        )

    def _require_running(self, method: str) -> None:
        if not self._running:
            raise TrainingError(f"Call reset() on {self.name} before {method}(), and again after a fault.")

    def _check_actions(self, actions: Tensor) -> None:
        if not isinstance(actions, Tensor) or actions.shape != self._action_shape:
            got = f"shape {tuple(actions.shape)}" if isinstance(actions, Tensor) else type(actions).__name__
            raise ConfigError(
                f"{self.name} takes a tensor of actions of shape {self._action_shape}, got {got}."
            )

    def _saved(self) -> dict[str, Tensor]:
        """All that a checkpoint holds, as tensors that share the memory of the batch's own arrays."""
        arrays = self._stored_arrays() | self._rules.batch_arrays()
        return {key: torch.as_tensor(array) for key, array in arrays.items()}

    def _instance_tensors(self) -> dict[str, Tensor]:
        tensors = {key: torch.as_tensor(array) for key, array in self._stored_arrays().items()}
        return {key: each.transpose(0, 1) if key == "earlier" else each for key, each in tensors.items()}

    def _stored_arrays(self) -> dict[str, Array]:
        arrays = self._instance_arrays() | {"streams": self._streams}
        if self._rules.draws_in_episodes:
            arrays["step_streams"] = self._rules.streams
        return {key: array for key, array in arrays.items() if 0 not in array.shape}

    def _from_first_release(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """Its rows end before the columns that only later tasks read, and it kept one earlier state."""
        saved, layout = dict(state), self._layout
        if self._steps_back > 1 and "earlier" not in saved and isinstance(saved.get("previous"), Tensor):
            saved["earlier"] = torch.stack([saved["previous"]] * (self._steps_back - 1))
        width = layout.columns["touches_ground"].stop
        is_released = isinstance(saved.get("current"), Tensor) and saved["current"].shape[-1:] == (width,)
        if not is_released or layout.width > layout.physics_width + 1:
            return saved
        for key in saved.keys() & {"current", "previous", "earlier"}:
            saved[key] = torch.nn.functional.pad(saved[key], (0, layout.width - width))
        if self._keyframe >= 0:
            logger.warning(
                f"The episodes of {self.name} used to start at rest, and now start from its home keyframe. "
                "To go on as before, rename the keyframe and pass allow_code_change=true."
            )
        return saved

    def _require_fit(self, saved: Mapping[str, Any], targets: Mapping[str, Tensor], what: str) -> None:
        for key, target in targets.items():
            value = saved.get(key)
            if not isinstance(value, Tensor) or (value.shape, value.dtype) != (target.shape, target.dtype):
                raise StorageError(
                    f"The saved state does not fit {what} of {self.name} "
                    f"on the {self.backend} backend: its {key} entry is missing or has another shape."
                )
