"""Running a task once, to learn the shapes of its results and to refuse wrong ones before training."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from ...core.errors import ConfigError, did_you_mean
from .noise import Noise
from .rules import Rules, observation_parts
from .state import Array, State


class Trial:
    """Each method calls a part of the task on `state`, and checks what comes back."""

    def __init__(self, rules: Rules, state: State) -> None:
        self._rules, self._task, self._state = rules, rules.task, state
        self._count = len(state.rows)
        self._noise = Noise(state.xp.arange(self._count, device=state.rows.device), state.xp)

    def initial_task_state(self) -> dict[str, Array]:
        values = self._named("initial_task_state", self._task.initial_task_state(self._state, self._noise))
        for name, value in values.items():
            self._shape(f"initial_task_state[{name!r}]", value, "...")
        return values

    def next_task_state(self, initial: Mapping[str, Array]) -> None:
        changes = self._named("next_task_state", self._task.next_task_state(self._state, self._noise))
        for name, value in changes.items():
            if name not in initial:
                raise ConfigError(
                    f"{self._task.title}.next_task_state returns {name}, which has no initial value."
                    + did_you_mean(name, initial)
                )
            self._shape(f"next_task_state[{name!r}]", value, *initial[name].shape[1:])
            if _breadth(value) > _breadth(initial[name]):
                raise ConfigError(
                    f"{self._task.title}.next_task_state gives {name} as {value.dtype}, which would become "
                    f"the {initial[name].dtype} that it starts as. Start it as {value.dtype}."
                )

    def observation_space(self) -> spaces.Space[Any]:
        observation = self._task.observation(self._state)
        is_dict = isinstance(observation, dict)
        boxes: dict[str, spaces.Space[Any]] = {}
        for name, part in observation_parts(observation).items():
            (size,) = self._shape(f"observation[{name!r}]" if is_dict else "observation", part, "size")
            boxes[name] = spaces.Box(-np.inf, np.inf, (self._task.observation_history * size,), np.float64)
        if not boxes:
            raise ConfigError(f"{self._task.title}.observation returns an empty dictionary.")
        return spaces.Dict(boxes) if is_dict else boxes.popitem()[1]

    def reward_terms(self) -> list[str]:
        """The names of the terms; none if the reward is one array."""
        reward = self._task.reward(self._state)
        if not (isinstance(reward, dict) and reward):
            self._shape("reward", reward)
            return []
        for name, term in self._named("reward", reward).items():
            self._shape(f"reward[{name!r}]", term)
        return list(reward)

    def endings(self) -> None:
        if (final_reward := self._task.final_reward(self._state)) is not None:
            self._shape("final_reward", final_reward)
        if (terminated := self._task.terminated(self._state)) is not None:
            self._shape("terminated", terminated)
            if terminated.dtype != self._state.xp.bool:
                raise ConfigError(
                    f"{self._task.title}.terminated must return booleans, got {terminated.dtype}."
                )

    def actions_and_forces(self) -> None:
        state = self._state
        action = state.rows[:, self._rules.action_columns] + 0
        self._shape("action_to_ctrl", self._task.action_to_ctrl(state, action), state.ctrl.shape[1])
        for name, force in self._named("applied_forces", self._task.applied_forces(state)).items():
            if self._shape(f"applied_forces[{name!r}]", force, "...") not in ((), (3,), (6,)):
                raise ConfigError(
                    f"{self._task.title}.applied_forces must give a joint one number an environment, and "
                    f"a body 3 or 6; got shape {tuple(force.shape)} for {name}."
                )
        list(self._rules.forces(state))

    def initial_state(self) -> None:
        state = self._state
        values = state.rows[:, self._rules.parameter_columns]
        start = self._rules.initial_state(state.qpos + 0, state.qvel + 0, self._noise, values)
        expected = [tuple(state.qpos.shape), tuple(state.qvel.shape)]
        if not isinstance(start, tuple) or [tuple(np.shape(part)) for part in start] != expected:
            raise ConfigError(
                f"{self._task.title}.initial_state must return qpos and qvel, of shapes {expected}."
            )

    def field_shape(self, name: str) -> tuple[int, ...]:
        return self._shape(name, getattr(self._state, name), "...")

    def _named(self, method: str, values: Any) -> dict[str, Array]:
        if not isinstance(values, dict):
            raise ConfigError(f"{self._task.title}.{method} must return a dictionary from names to arrays.")
        return values

    def _shape(self, what: str, value: Array, *expected: int | str) -> tuple[int, ...]:
        """The shape for one environment. In `expected`, a word is any size, and "..." any shape."""
        if not isinstance(value, type(self._state.rows)):
            got = type(value).__name__
        else:
            shape, got = tuple(value.shape[1:]), f"shape {tuple(value.shape)}"
            fits = len(shape) == len(expected) and all(
                isinstance(wanted, str) or wanted == size
                for wanted, size in zip(expected, shape, strict=True)
            )
            if value.shape[:1] == (self._count,) and (fits or expected == ("...",)):
                return shape
        wanted = ", ".join(map(str, (self._count, *expected))) + "," * (not expected)
        raise ConfigError(f"{self._task.title}.{what} must return an array of shape ({wanted}), got {got}.")


def _breadth(values: Array) -> int:
    """Booleans fit in integers, and integers in floats."""
    return 2 if "float" in str(values.dtype) else int("bool" not in str(values.dtype))
