"""A run of consecutive environments of the batch, stepped one after another by one process."""

import contextlib
import copy
import logging
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from ...core.errors import ConfigError, ScoutError, TrainingError
from ...core.host_memory import while_memory_lasts
from ...core.normalizers import Moments, Normalizers
from ...core.tree import Path, path_name
from ...core.words import encode_words
from ..faults import describe_fault
from ..layout import BlockLayout
from . import goals, masks, minigrid
from .probe import Description
from .recipe import PlainEnv, Recipe, find_attribute, holders, release
from .rendering import render_frame
from .true_steps import Meter, as_wrapped

logger = logging.getLogger("scoutrl")

SUCCESS_KEYS = ("success", "is_success")

_ONLY_ONE = "If only one copy can be open, set num_envs=1; if one in each process, set workers to num_envs."
_NOT_RELEASED = "A copy was built and closed before. If only one can be open, its close() must release it."

Column: TypeAlias = tuple[Path, tuple[int, ...], np.ndarray]


@dataclass(frozen=True)
class Plan:
    """What every shard of a batch is told."""

    description: Description
    layout: BlockLayout
    paths: tuple[Path, ...]
    """Where the arrays of an observation are."""
    text_paths: frozenset[Path]
    """Which of them the environment gives as a string."""
    field_shapes: dict[str, tuple[int, ...]]
    """The fields that come from `info` or from the environment's state."""
    seeds: Sequence[int]
    """One for each environment of the batch."""


class Shard:
    """Reads actions from its rows of the block, and writes results there."""

    def __init__(self, recipe: Recipe, plan: Plan, rows: range, block: Any) -> None:
        self._plan, self._rows, self._name = plan, rows, recipe.name
        arrays = {key: array[rows.start : rows.stop] for key, array in plan.layout.views(block).items()}
        self._actions, self._reward = arrays["action"], arrays["reward"]
        self._terminated, self._truncated = arrays["terminated"], arrays["truncated"]
        self._busy = arrays["busy"]
        self._true_steps = [array for key, array in arrays.items() if str(key).startswith("true_")]
        self._obs, self._final_obs = (_columns(arrays, name, plan.paths) for name in ("obs", "final_obs"))
        self._scalar_actions = isinstance(plan.description.action_space, spaces.Discrete)
        source = plan.description.mask_source
        self._mask_format = masks.MaskFormat(plan.description.action_space, source) if source else None
        if source:
            self._masks, self._final_masks = arrays["mask"], arrays["final_mask"]
        self._infos: list[Mapping[str, Any]] = [{} for _ in rows]
        self._states: dict[int, Mapping[str, Any]] = {}
        self._final_fields: dict[int, dict[str, np.ndarray]] = {}
        self._watch_for_success = rows.start == 0 and "success" not in plan.field_shapes
        self._step_infos: list[Mapping[str, Any]] = []
        self._meters: list[Meter] = []
        self.envs: list[PlainEnv] = []
        self.is_disturbed = False
        try:
            self._build(recipe)
        except BaseException:
            self.close()
            raise

    def _build(self, recipe: Recipe) -> None:
        for _ in while_memory_lasts(self._rows, f"The batch of {self._name}", "num_envs"):
            try:
                self.envs.append(recipe.build())
            except ConfigError as error:
                error.args = (f"{error}. {_ONLY_ONE if self.envs or self._rows.start else _NOT_RELEASED}",)
                raise
        minigrid.silence_level_generator()
        if len({id(env.unwrapped) for env in self.envs}) < len(self.envs):
            raise ConfigError(f"{self._name} returns the same object each time. It must build a new one.")
        holders.add(self)
        if self._plan.description.has_true_steps:
            self._meters = [Meter(env) for env in self.envs]
        self._normalizers = [Normalizers(env) for env in self.envs]
        self._readers = [find_attribute(env, "state_field_values") for env in self.envs]
        self._mask_methods = [find_attribute(env, masks.METHOD) for env in self.envs]
        self._is_minigrid = minigrid.is_minigrid(self.envs[0])
        self._goal_functions = {
            name: goals.GoalFunction(find_attribute(self.envs[0], name)) for name in goals.FUNCTIONS
        }

    def reset(self, seeds: Sequence[int] | None) -> None:
        """`seeds` are those of the whole batch."""
        self.is_disturbed = False
        self._states.clear()
        self._final_fields.clear()
        for index, row in enumerate(self._rows):
            seed = None if seeds is None else seeds[row]
            self._reset_one(index, seed, whole_task=True)

    def step(self) -> None:
        self._states.clear()
        self._final_fields.clear()
        actions = self._actions.copy()  # an environment may keep or change its action
        infos, final_obs, reward_column, write = self._infos, self._final_obs, self._reward, self._write
        self._terminated[:] = self._truncated[:] = False
        ended, index, mask_format, busy = [], 0, self._mask_format, self._busy
        try:
            for index, env in enumerate(self.envs):
                action = actions[index] if self._scalar_actions else actions[index, ...]
                busy[index] = True
                observation, reward, terminated, truncated, infos[index] = env.step(action)
                busy[index] = False
                write(final_obs, index, observation)
                reward_column[index] = reward if type(reward) is float else self._as_number(reward)
                if mask_format:
                    self._final_masks[index] = mask_format.read(
                        observation, infos[index], self._mask_methods[index], terminated or truncated
                    )
                if terminated or truncated:
                    (self._terminated if terminated else self._truncated)[index] = True
                    ended.append(index)
                    self._keep_final_fields(index)
        except Exception as error:
            raise self._failure(index, "step", error) from error
        for (_, _, column), (_, _, final_column) in zip(self._obs, final_obs, strict=True):
            column[...] = final_column
        if mask_format:
            self._masks[...] = self._final_masks
        if self._plan.description.goals_need_info:
            self._step_infos = [_copy(info) for info in infos]
        for index in ended:
            self._reset_one(index, None)
        if self._meters:
            steps = map(Meter.read, self._meters, self._terminated.tolist(), self._truncated.tolist())
            for column, values in zip(self._true_steps, zip(*steps, strict=True), strict=True):
                column[:] = values

    def step_infos(self) -> list[Mapping[str, Any]]:
        return self._step_infos

    def moments(self) -> list[list[Moments]]:
        return [each.moments() for each in self._normalizers]

    def set_moments(self, moments: Sequence[Moments], frozen: bool) -> None:
        for each in self._normalizers:
            each.set_moments(moments, frozen)

    def field(self, name: str, final: bool) -> np.ndarray:
        """One field of every environment; with `final`, from before any reset."""
        values = np.empty((len(self.envs), *self._plan.field_shapes[name]), np.float32)
        kept = self._final_fields if final else {}
        for index in range(len(values)):
            try:
                values[index] = kept[index][name] if index in kept else self._field_value(index, name)
            except Exception as error:
                raise self._failure(index, f"the field {name!r}", error) from error
        return values

    def judge_goals(self, function: str, achieved: np.ndarray, desired: np.ndarray, infos: Any) -> np.ndarray:
        try:
            values = self._goal_functions[function](achieved, desired, infos)
            return as_wrapped(self.envs[0], values) if function == "compute_reward" else values
        except Exception as error:
            if isinstance(error, NotImplementedError) and function == "compute_terminated":
                return np.zeros(len(achieved))
            raise self._failure(0, function, error) from error

    def render(self, row: int) -> np.ndarray:
        try:
            return render_frame(self._name, self.envs[row - self._rows.start])
        except ConfigError:
            raise
        except Exception as error:
            raise ConfigError(f"{self._name} cannot draw images here: {describe_fault(error)}") from error

    def close(self) -> None:
        holders.discard(self)
        while self.envs:
            meter = self._meters.pop() if self._meters else None
            if release(self.envs.pop()) and meter:
                meter.close()

    def _reset_one(self, index: int, seed: int | None, whole_task: bool = False) -> None:
        """`whole_task` also ends a game that a life wrapper would let go on."""
        self._states.pop(index, None)
        env, meter = self.envs[index], self._meters[index] if whole_task and self._meters else None
        try:
            self._busy[index] = True
            observation, self._infos[index] = meter.reset(seed) if meter else env.reset(seed=seed)
            self._busy[index] = False
            self._write(self._obs, index, observation)
            if self._mask_format:
                method = self._mask_methods[index]
                self._masks[index] = self._mask_format.read(observation, self._infos[index], method)
        except Exception as error:
            raise self._failure(index, "reset", error) from error

    def _write(self, columns: list[Column], index: int, observation: Any) -> None:
        text_paths = self._plan.text_paths
        for path, shape, column in columns:
            value = observation
            try:
                for key in path:
                    value = value[key]
            except (LookupError, TypeError):
                raise TrainingError(
                    f"{path_name(path)} is in its observation_space, but is missing."
                ) from None
            if text_paths and path in text_paths:
                if not isinstance(value, str):
                    raise TrainingError(f"{path_name(path)} must be a string, got {value!r}.")
                value = encode_words(value, shape[0])
            # Assignment alone would broadcast a wrong shape, and store None as NaN.
            if getattr(value, "shape", None) != shape and (value is None or np.shape(value) != shape):
                found = "is None" if value is None else f"has shape {np.shape(value)}"
                raise TrainingError(
                    f"{path_name(path)} {found}, but its observation_space says shape {shape}."
                )
            column[index] = value

    @staticmethod
    def _as_number(reward: Any) -> Any:
        if isinstance(reward, int | np.number):
            return reward
        if reward is None or np.asarray(reward).size != 1:
            raise TrainingError(f"the reward must be one number, got {reward!r}.")
        return np.asarray(reward).item()

    def _keep_final_fields(self, index: int) -> None:
        """The reset that follows destroys the state, so these cannot wait until someone asks."""
        self._final_fields[index] = {
            name: np.array(self._field_value(index, name)) for name in self._plan.field_shapes
        }
        if self._watch_for_success and any(key in self._infos[index] for key in SUCCESS_KEYS):
            self._watch_for_success = False
            logger.warning(
                "%s reported success for the first time too late for it to become a field. "
                "Put the key in the info of reset too.",
                self._name,
            )

    def _field_value(self, index: int, name: str) -> Any:
        if name in self._plan.description.state_fields:
            if index not in self._states:
                pose = minigrid.pose(self.envs[index].unwrapped) if self._is_minigrid else {}
                reader = self._readers[index]
                self._states[index] = {**pose, **reader()} if callable(reader) else pose
            return self._states[index][name]
        info = self._infos[index]
        value = info.get(name)
        if value is None and name == "success":
            value = info.get("is_success")
        return 0.0 if value is None else value

    def _failure(self, index: int, during: str, error: Exception) -> TrainingError:
        cause = str(error) if isinstance(error, ScoutError) else describe_fault(error)
        return TrainingError(f"{self._name} (environment {self._rows[index]}) failed in {during}: {cause}")


def _copy(info: Mapping[str, Any]) -> Mapping[str, Any]:
    """An environment may reuse its arrays. What cannot be copied, such as a connection, stays as it is."""
    copied = dict(info)
    for key, value in info.items():
        with contextlib.suppress(Exception):
            copied[key] = copy.deepcopy(value)
    return copied


def _columns(arrays: Mapping[Hashable, np.ndarray], name: str, paths: Sequence[Path]) -> list[Column]:
    return [(path, arrays[name, path].shape[1:], arrays[name, path]) for path in paths]
