"""The base class of every batched MuJoCo task."""

import copy
import functools
import inspect
import math
import numbers
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from ...core.env import PRIVILEGE
from ...core.errors import ConfigError, did_you_mean
from ...core.settings import NonNegative, PositiveInt, Whole, checked
from .library import load_model
from .model_fields import model_fields
from .noise import Noise
from .state import Array, Quantity, State

Method = TypeVar("Method", bound=Callable[..., Array])

_COUNTS = (
    *("frame_skip", "max_episode_steps", "action_size", "observation_history"),
    *("max_contacts", "max_constraints", "max_geom"),
)
_MERGED = ("parameters", "curriculum")
"""The settings whose entries are changed one by one."""
_RULES = ("observation", "reward", "final_reward", "terminated")
"""The methods that can be fields as well."""
_SMALLEST_PICTURE = 16


def field(description: str) -> Callable[[Method], Method]:
    """Make a task's method a named field. `description` is one line, with the unit."""

    def mark(method: Method) -> Method:
        method.__dict__["field_description"] = description
        return method

    return mark


class MujocoTask:
    """A model file, and the rules that make an environment of it.

    Methods take a `State` and return one row for each environment. To run under Warp too, they use only
    what NumPy arrays and torch tensors share, take functions from `state.xp`, and never branch on values.

    Every annotated class attribute is a setting, which the constructor and `env_kwargs` can change.
    """

    name: ClassVar[str] = ""
    """Defaults to the name of the class."""
    arrays: ClassVar[tuple[str, ...]] = ()
    """Further MuJoCo arrays that the task reads, such as `site_xpos` or `cfrc_ext`."""
    logged_fields: ClassVar[tuple[str, ...]] = ()
    """Fields whose means are logged during training."""
    privileged_actions: ClassVar[int] = 0
    """The size of `state.privileged_action`, with which PPO may act until `curriculum.privilege` ends."""

    xml_file: str | Path = ""
    """In a class, relative to the file that defines the class; as an argument, to the working directory."""
    frame_skip: int = 1
    """Physics steps in one environment step."""
    max_episode_steps: int | None = 1000
    start_keyframe: str | None = "home"
    """The keyframe that episodes start from. With None, or without a `home`, it is the pose at rest."""
    reset_noise_scale: float = 0.01
    action_size: int | None = None
    """With `action_to_ctrl`, how many numbers from -1 to 1 an action has; by default, one a control."""
    observation_noise: Any = 0.0
    """The standard deviation of Gaussian noise: a number or one for each entry, or those by a Dict's keys."""
    observation_history: int = 1
    """How many of the latest observations stand side by side, the oldest first."""
    parameters: Mapping[str, Any] = MappingProxyType({})
    """Numbers, or ranges that each episode draws from: the task's own, and factors such as `mass`."""
    curriculum: Mapping[str, Any] = MappingProxyType({})
    """For some of `parameters`, where training starts and how it moves on: `{"start": 0, "steps": 1e6}`."""
    max_contacts: int | None = None
    """Under Warp, the room kept for each environment, as is `max_constraints`. None suits most models."""
    max_constraints: int | None = None

    render_mode: str | None = None
    width: int = 480
    height: int = 480
    camera_name: str | None = None
    camera_id: int | None = None
    default_camera_config: Mapping[str, Any] | None = None
    """Attributes of a free camera, such as `distance`, to use in place of the model's `track` camera."""
    max_geom: int = 1000
    visual_options: Mapping[int, bool] | None = None

    _folder: ClassVar[Path] = Path()
    _picture: Mapping[str, int] = MappingProxyType({"width": width, "height": height})
    """Kept apart, because `width` and `height` are natural names for a task's own fields and values."""

    def __init_subclass__(cls) -> None:
        # The caller's frame, because a module that was loaded by its path cannot be found by its name.
        if "xml_file" in vars(cls):
            cls._folder = Path(sys._getframe(1).f_globals.get("__file__", "")).parent.absolute()

    def __init__(self, **settings: Any) -> None:
        self._apply(settings)

    def setup(self, model: Any) -> None:
        """Called once with the loaded `mujoco.MjModel`: look up ids here, or adjust the model."""

    def observation(self, state: State) -> Array | dict[str, Array]:
        """Shape (environments, size), or a dictionary of such. By default, `qpos` and `qvel`."""
        return state.xp.concatenate([state.qpos, state.qvel], axis=1)

    def reward(self, state: State) -> Array | dict[str, Array]:
        """The reward for the step from `state.previous` to `state`, or named terms that add up to it."""
        raise ConfigError(f"{self.title} must define reward(self, state).")

    def final_reward(self, state: State) -> Array | None:
        """What is added to the reward if an episode ends in `state`, be it by the time limit."""
        return None

    def terminated(self, state: State) -> Array | None:
        """Booleans, or None if only the time limit ends an episode."""
        return None

    def initial_state(self, qpos: Array, qvel: Array, noise: Noise) -> tuple[Array, Array]:
        """The positions and velocities that episodes start from, given those of `start_keyframe`.

        A subclass can add arguments that are named after `parameters`, to get their values.
        """
        scale = self.reset_noise_scale
        return (
            qpos + noise.uniform(-scale, scale, qpos.shape[1]),
            qvel + noise.uniform(-scale, scale, qvel.shape[1]),
        )

    def initial_task_state(self, state: State, noise: Noise) -> dict[str, Array]:
        """What the task remembers, such as a command or a timer, as an episode begins. Each is a field."""
        return {}

    def next_task_state(self, state: State, noise: Noise) -> dict[str, Array]:
        """The entries of the task's state that change. It runs after the physics, and before the reward."""
        return {}

    def action_to_ctrl(self, state: State, action: Array) -> Array:
        """The actuators' controls for an action that is taken in `state`."""
        return action

    def applied_forces(self, state: State) -> dict[Any, Array]:
        """External forces during the next step, by the name or id of what they act on.

        A hinge or a slide takes shape (environments,). A body takes a force at its centre of mass, of shape
        (environments, 3) in the world's axes, or 6 with a torque.
        """
        return {}

    def model_fields(self, model: Any) -> dict[str, Quantity]:
        """The fields that come from the model: by default, those of its named parts."""
        return model_fields(model, taken=self._own_fields())

    def find_keyframe(self, model: Any) -> int:
        """The index of `start_keyframe`, or -1 for the pose at rest."""
        names = [model.key(index).name for index in range(model.nkey)]
        if self.start_keyframe in names:
            return names.index(self.start_keyframe)
        if self.start_keyframe not in (None, "home"):
            hint = did_you_mean(str(self.start_keyframe), names)
            raise ConfigError(f"{self.title}'s model has no keyframe named {self.start_keyframe}.{hint}")
        return -1

    def load_model(self) -> Any:
        return load_model(self.model_path())

    def model_path(self) -> Path:
        if not self.xml_file:
            raise ConfigError(f"{self.title} must set xml_file.")
        path = Path(self.xml_file).expanduser()
        return path if "xml_file" in vars(self) else self._folder / path

    @property
    def title(self) -> str:
        return vars(type(self)).get("name") or type(self).__name__

    @property
    def picture_size(self) -> tuple[int, int]:
        """The width and height in pixels."""
        return self._picture["width"], self._picture["height"]

    def quantities(self, model: Any) -> dict[str, Quantity]:
        """Every field: the methods marked with `field`, then those of the model."""
        own = self._own_fields()
        return own | {name: value for name, value in self.model_fields(model).items() if name not in own}

    def overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(MujocoTask, method)

    def declared_parameters(self) -> list[str]:
        """Those that the classes name. Settings can change them, and add only factors on the model."""
        return list(self._inherited("parameters"))

    def checked_privileged_actions(self) -> int:
        size: int = checked("privileged_actions", self.privileged_actions, Whole)
        if size and PRIVILEGE not in self._inherited("curriculum"):
            raise ConfigError(
                f"{self.title} has privileged_actions, so its class needs a curriculum that withdraws them, "
                'such as `curriculum = {"privilege": {"start": 1, "success": 0.7}}`.'
            )
        if size and self.parameters.get(PRIVILEGE) != 0:
            raise ConfigError(
                "parameters.privilege must stay 0, which is where its curriculum ends. "
                "To train without privileged actions, set curriculum.privilege=null."
            )
        return size

    def with_settings(self, **settings: Any) -> Self:
        task = copy.copy(self)
        task._apply(settings)
        return task

    def _own_fields(self) -> dict[str, Quantity]:
        descriptions = {
            name: member.field_description
            for base in reversed(type(self).__mro__)
            for name, member in vars(base).items()
            if hasattr(member, "field_description")
        }
        members = {*self._setting_names(), *vars(MujocoTask)}.difference(_RULES, self._picture)
        fields = {}
        for name, description in descriptions.items():
            method = getattr(type(self), name)  # not the instance's, which `setup` may have hidden
            if name in members or not callable(method):
                raise ConfigError(
                    f"{self.title} has a field named {name}, and a setting or method of that name. "
                    "One would hide the other, so rename one."
                )
            fields[name] = Quantity(description, functools.partial(method, self))
        return fields

    def _inherited(self, setting: str) -> dict[str, Any]:
        """A subclass's entries are added to those of its parents."""
        entries: dict[str, Any] = (
            {PRIVILEGE: 0} if self.privileged_actions and setting == "parameters" else {}
        )
        for base in reversed(type(self).__mro__):
            entries = _merged(setting, entries, vars(base).get(setting, {}))
        return entries

    def _setting_names(self) -> list[str]:
        return [
            name
            for base in type(self).__mro__
            for name, annotation in inspect.get_annotations(base).items()
            if "ClassVar" not in str(annotation) and not name.startswith("_")
        ]

    def _apply(self, settings: Mapping[str, Any]) -> None:
        known, picture = self._setting_names(), dict(self._picture)
        for name in picture:
            values = [inspect.getattr_static(owner, name) for owner in (type(self), self)]
            if all(map(_is_picture_side, values)):
                picture[name] = values[-1]
        for name in _MERGED:
            present = vars(self)[name] if name in vars(self) else self._inherited(name)
            # An instance's attributes identify its runs, so one that says nothing new is left out.
            if (merged := _merged(name, present, settings.get(name, {}))) or getattr(self, name):
                setattr(self, name, merged)
        for name, value in settings.items():
            if name in _MERGED:
                continue
            if name not in known:
                raise ConfigError(f"{self.title} has no setting named {name}.{did_you_mean(name, known)}")
            default = getattr(type(self), name, None)
            if name in picture and (callable(default) or _is_picture_side(default)):
                value = picture[name] = checked(name, value, PositiveInt)
            if not (name in picture and callable(default)):
                setattr(self, name, _checked(name, value, default))
        self._picture = picture
        if self.camera_id is not None and self.camera_name is not None:
            raise ConfigError("Give camera_id or camera_name, not both.")


def _merged(setting: str, entries: Mapping[str, Any], changes: Any) -> dict[str, Any]:
    """`entries` with `changes`, at any depth. None removes an entry, or all of them."""
    if changes is None:
        return {}
    if not isinstance(changes, Mapping) or not all(isinstance(name, str) for name in changes):
        raise ConfigError(f"{setting} must map names to values, as {setting}.NAME=... does; got {changes!r}.")
    merged = dict(entries)
    for name, value in changes.items():
        is_nested = isinstance(value, Mapping) and isinstance(merged.get(name), Mapping)
        merged[name] = _merged(f"{setting}.{name}", merged[name], value) if is_nested else value
    return {name: value for name, value in merged.items() if value is not None}


def _checked(name: str, value: Any, default: Any) -> Any:
    """`value`, if it is the same kind of thing as the setting's default. A number can be infinite."""

    def require(condition: bool, kind: str) -> None:
        if not condition:
            raise ConfigError(f"{name} must be {kind}, got {value!r}.")

    if name == "max_episode_steps" and value in (None, -1):
        return default if value is None else None  # as in `gymnasium.make`, where -1 removes the limit
    if name in ("max_contacts", "max_constraints", "action_size") and value is None:
        return None
    if name == "observation_noise":
        return value  # it is checked against the observation
    if name in _COUNTS:
        return checked(name, value, PositiveInt)
    if name == "render_mode":
        require(value in (None, "rgb_array"), "rgb_array on the batched MuJoCo backends")
    elif name == "start_keyframe":
        require(isinstance(value, str | None), "the name of a keyframe, or null")
    elif name == "xml_file":
        require(isinstance(value, str | os.PathLike), "a path")
    elif name == "reset_noise_scale":
        return checked(name, value, NonNegative)
    elif isinstance(default, bool):
        require(isinstance(value, bool | np.bool_ | int) and value in (0, 1), "true or false")
        return bool(value)
    elif isinstance(default, float):
        require(_is_number(value), "a number")
        return float(value)
    elif isinstance(default, tuple) and name.endswith("_range"):
        is_pair = isinstance(value, Sequence | np.ndarray) and len(value) == 2 and all(map(_is_number, value))
        require(is_pair and value[0] <= value[1], "a pair of numbers, the lower one first")
        return float(value[0]), float(value[1])
    return value


def _is_picture_side(value: Any) -> bool:
    """Otherwise a task's `width` or `height` is its own, such as a length in metres."""
    return isinstance(value, numbers.Integral) and int(value) >= _SMALLEST_PICTURE


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and not math.isnan(value)
