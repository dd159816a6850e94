"""Calling a task's methods, in the same way on both backends."""

import inspect
import math
from collections.abc import Iterator, Mapping
from typing import Any

import mujoco
import numpy as np

from ...core.env import PRIVILEGE
from ...core.errors import ConfigError, did_you_mean
from ...core.settings import NonNegative, checked
from ..parameters import Parameters, ToBackend
from .noise import Noise
from .state import Array, Quantity, State, StateLayout, forget_fields
from .task import MujocoTask

VECTOR = "obs"
"""The name of the one part of an observation that is not a dictionary."""


class Rules:
    """A task, with what it needs from step to step. The action, parameters and task state live in the rows.

    `attributes` are what it adds to a `State` without offering them as fields.
    """

    def __init__(
        self, task: MujocoTask, model: Any, layout: StateLayout, parameters: Parameters, streams: Array
    ) -> None:
        self.task, self.parameters, self._model, self._layout = task, parameters, model, layout
        self.streams = streams
        """The random streams for what is drawn during episodes."""
        self.maps_actions = task.overrides("action_to_ctrl")
        self.applies_forces = task.overrides("applied_forces")
        self.has_state = task.overrides("initial_task_state")
        if task.overrides("next_task_state") and not self.has_state:
            raise ConfigError(f"{task.title} has next_task_state, so it needs initial_task_state too.")
        if task.action_size is not None and not self.maps_actions:
            raise ConfigError(f"{task.title} sets action_size, so it needs action_to_ctrl too.")
        self.action_size: int = task.action_size or model.nu
        self.action_columns = (
            layout.reserve(self.action_size) if self.maps_actions else layout.columns["ctrl"]
        )
        self.parameter_columns = layout.reserve(parameters.width)
        self.privileged_size = task.checked_privileged_actions()
        self._privileged_columns = layout.reserve(self.privileged_size)
        self._state_columns: dict[str, slice] = {}
        self._start_arguments = [
            name
            for name in list(inspect.signature(task.initial_state).parameters)[3:]
            if name in task.parameters
        ]
        self._deviations: dict[str, Array] = {}
        self._term_names: list[str] = []
        self._totals: Array | None = None
        """The steps since the last metrics, then the sum of each logged value over them."""

        steps = layout.columns["episode_step"].start
        self.attributes = {
            "time": Quantity("", lambda state: state.rows[:, steps] * state.dt),
            "action": Quantity("", lambda state: state.rows[:, self.action_columns]),
            "_reward_terms": Quantity("", task.reward),
        }
        if self.privileged_size:
            columns = self._privileged_columns
            self.attributes["privileged_action"] = Quantity("", lambda state: state.rows[:, columns])

    def draw_start(self, qpos: Array, qvel: Array, noise: Noise) -> tuple[Array, Array, Array | None]:
        """The positions, velocities and parameters of new episodes."""
        if not self.parameters.width:
            return *self.task.initial_state(qpos, qvel, noise), None
        values = self.parameters.draw(noise.uniform(0.0, 1.0, self.parameters.width))
        return *self.initial_state(qpos, qvel, noise, values), values

    def initial_state(self, qpos: Array, qvel: Array, noise: Noise, values: Array) -> tuple[Array, Array]:
        named = {name: self._parameter(values, name) for name in self._start_arguments}
        return self.task.initial_state(qpos, qvel, noise, **named)

    def begin(self, state: State, starting: Array) -> None:
        """Give task state to the rows that are `starting`. The caller brings `state.previous` up to date."""
        noise = Noise(self.streams, state.xp)
        self._write(state, self.task.initial_task_state(state, noise), starting)
        self._keep_streams(noise, starting)

    def use_privileged_action(self, state: State, action: Array) -> None:
        """Put it into the state that is about to be stepped, at the strength of each row's episode."""
        strength = self._parameter(state.rows[:, self.parameter_columns], PRIVILEGE)
        state.rows[:, self._privileged_columns] = strength[:, None] * action.clip(-1, 1)
        forget_fields(state)

    def forces(self, state: State) -> Iterator[tuple[str, slice, Array]]:
        """For each force, the array of MuJoCo that takes it, its columns in that array, and its values."""
        for name, values in self.task.applied_forces(state).items():
            if values.ndim == 1:
                dof = int(self._model.jnt_dofadr[self._find_joint(name)])
                yield "qfrc_applied", slice(dof, dof + 1), values[:, None]
            else:
                first = 6 * self._find("body", name)
                yield "xfrc_applied", slice(first, first + values.shape[1]), values

    def advance(self, successor: State, actions: Array) -> None:
        """Complete a state that the physics has just produced."""
        if self.maps_actions:
            successor.rows[:, self.action_columns] = actions
        forget_fields(successor)
        if self.has_state:
            noise = Noise(self.streams, successor.xp)
            self._write(successor, self.task.next_task_state(successor, noise))
            self._keep_streams(noise)
            forget_fields(successor)

    def first_observation(self, state: State, starting: Array) -> dict[str, Array]:
        """The parts of the observation, for the rows that are `starting`. It fills their whole history."""
        parts, depth = self._sense(state, starting), self.task.observation_history
        if depth == 1:
            return parts
        return {name: state.xp.tile(part, (1, depth)) for name, part in parts.items()}

    def next_observation(self, successor: State, last: Mapping[str, Array]) -> dict[str, Array]:
        """The parts of the observation that follows `last`."""
        parts = self._sense(successor)
        if self.task.observation_history == 1:
            return parts
        return {
            name: successor.xp.concatenate([last[name][:, part.shape[1] :], part], axis=1)
            for name, part in parts.items()
        }

    def reward(self, successor: State) -> Array:
        """The sum of the terms. Each call counts as a step in the metrics."""
        if self._totals is None:
            return self.task.reward(successor)
        reward = successor._reward_terms
        terms = list(reward.values()) if self._term_names else []
        logged = successor.xp.stack([*terms, *(getattr(successor, name) for name in self.task.logged_fields)])
        self._totals[0] += logged.shape[1]
        self._totals[1:] += logged.sum(1)
        return sum(terms) if terms else reward

    def count_step(self, successor: State, ended: Array) -> None:
        if self.parameters.curricula:
            self.parameters.count_step(
                ended, successor.success > 0 if self.parameters.needs_success else None
            )

    def take_metrics(self) -> dict[str, float]:
        metrics = {f"curriculum/{name}": level for name, level in self.parameters.levels().items()}
        if self._totals is not None:
            steps, *sums = self._totals.tolist()
            self._totals[:] = 0
            names = [*(f"reward_{name}" for name in self._term_names), *self.task.logged_fields]
            metrics |= {
                f"task/{name}": total / steps for name, total in zip(names, sums, strict=True) if steps
            }
        return metrics

    def batch_arrays(self) -> dict[str, Array]:
        """What a checkpoint holds of the batch as a whole."""
        return self.parameters.arrays() | ({} if self._totals is None else {"metrics": self._totals})

    @property
    def draws_in_episodes(self) -> bool:
        return self.has_state or bool(self._deviations)

    def parameter_field(self, name: str, description: str) -> Quantity:
        return Quantity(
            description, lambda state: self._parameter(state.rows[:, self.parameter_columns], name)
        )

    def add_task_state(self, name: str, example: Array) -> Quantity:
        """Make room for values like `example`. Their field gives booleans and integers back as such."""
        shape = tuple(example.shape[1:])
        dtype = None if "float" in str(example.dtype) else example.dtype
        columns = self._state_columns[name] = self._layout.reserve(math.prod(shape))

        def read(state: State) -> Array:
            values = state.rows[:, columns].reshape(len(state.rows), *shape)
            # A copy, so that one entry's new value can be another's old one.
            return state.xp.asarray(values, dtype=dtype, copy=True)

        return Quantity(f"The task's own state {name}", read)

    def add_logging(self, term_names: list[str], to_backend: ToBackend) -> dict[str, Quantity]:
        """Log these terms of the reward and the task's `logged_fields`. Returns a field for each term."""
        self._term_names = term_names
        if count := len(term_names) + len(self.task.logged_fields):
            self._totals = to_backend(np.zeros(1 + count))
        return {f"reward_{name}": _term_field(name) for name in term_names}

    def add_observation_noise(self, sizes: Mapping[str, int], is_dict: bool, to_backend: ToBackend) -> None:
        given = self.task.observation_noise
        if isinstance(given, Mapping) and not is_dict:
            raise ConfigError(
                f"{self.task.title}'s observation is no Dict, so observation_noise takes no keys."
            )
        for name, value in (given if isinstance(given, Mapping) else dict.fromkeys(sizes, given)).items():
            if name not in sizes:
                raise ConfigError(
                    f"observation_noise has a key {name}, unlike the observation.{did_you_mean(name, sizes)}"
                )
            entries = np.array(value, object).ravel()
            deviations = np.array(
                [checked("observation_noise", each, NonNegative) for each in entries], float
            )
            if len(deviations) not in (1, sizes[name]):
                raise ConfigError(
                    f"observation_noise must be one number, or one for each of the {sizes[name]} entries of "
                    f"{name if is_dict else 'the observation'}; got {len(deviations)}."
                )
            if deviations.any():
                self._deviations[name] = to_backend(deviations * np.ones(sizes[name]))

    def _sense(self, state: State, only: Array | None = None) -> dict[str, Array]:
        """The task's observation, with noise. With `only`, the other rows keep their random streams."""
        parts = observation_parts(self.task.observation(state))
        if self._deviations:
            noise = Noise(self.streams, state.xp)
            for name, deviation in self._deviations.items():
                parts[name] = parts[name] + noise.normal(deviation, len(deviation))
            self._keep_streams(noise, only)
        return parts

    def _parameter(self, values: Array, name: str) -> Array:
        columns = self.parameters.columns[name]
        return values[:, columns.start if columns.stop == columns.start + 1 else columns]

    def _write(self, state: State, values: Mapping[str, Array], only: Array | None = None) -> None:
        for name, value in values.items():
            target, flat = state.rows[:, self._state_columns[name]], value.reshape(len(value), -1)
            target[:] = flat if only is None else state.xp.where(only[:, None], flat, target)

    def _keep_streams(self, noise: Noise, only: Array | None = None) -> None:
        if noise.streams is not self.streams:
            self.streams[:] = (
                noise.streams if only is None else noise.xp.where(only, noise.streams, self.streams)
            )

    def _find_joint(self, name: str) -> int:
        joint = self._find("joint", name)
        if self._model.jnt_type[joint] not in (
            int(mujoco.mjtJoint.mjJNT_HINGE),
            int(mujoco.mjtJoint.mjJNT_SLIDE),
        ):
            raise ConfigError(
                f"applied_forces has one number for {name}, which is neither a hinge nor a slide."
            )
        return joint

    def _find(self, part: str, name: str) -> int:
        try:
            return int(getattr(self._model, part)(name).id)
        except KeyError:
            raise ConfigError(
                f"{self.task.title}.applied_forces names {name}, which is not a {part} of the model. A joint "
                "takes one number for each environment, and a body 3 or 6."
            ) from None


def observation_parts(observation: Array | Mapping[str, Array]) -> dict[str, Array]:
    return dict(observation) if isinstance(observation, dict) else {VECTOR: observation}


def storage_key(part: str) -> str:
    """The name of a part of the observation in a checkpoint."""
    return part if part == VECTOR else f"{VECTOR}/{part}"


def _term_field(name: str) -> Quantity:
    return Quantity(f"The term {name} of the task's reward", lambda state: state._reward_terms[name])
