"""Named numbers that each episode draws from a range, and the curricula that move those ranges.

The arithmetic runs on NumPy arrays or torch tensors, in place and without reading a value, so that a CUDA
graph can hold it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeAlias

import numpy as np

from ..core.errors import ConfigError, did_you_mean
from ..core.settings import PositiveFraction, PositiveInt, checked

Array: TypeAlias = Any
Bounds: TypeAlias = tuple[float, float]
ToBackend: TypeAlias = Callable[[np.ndarray], Array]
"""Makes an array of the kind that the backend computes with, of the same dtype."""


def bounds(name: str, value: Any) -> Bounds:
    """A number or a pair of numbers, as a range."""
    pair = (
        list(value)
        if isinstance(value, Sequence | np.ndarray) and not isinstance(value, str)
        else [value] * 2
    )
    if len(pair) != 2:
        raise ConfigError(f"{name} must be a number, or a range like [0.8,1.2]; got {value!r}.")
    low, high = (checked(name, end, float) for end in pair)
    if low > high:
        raise ConfigError(f"{name} must have its lower end first, got {value!r}.")
    return low, high


@dataclass(frozen=True)
class Schedule:
    """How a parameter's range moves from `start` to its final value, in `levels` equal moves."""

    start: Bounds
    levels: int = 10
    steps: int | None = None
    """The last move comes after this many steps."""
    success: float | None = None
    """A move comes whenever this share of `episodes` episodes succeed."""
    episodes: int = 100

    @classmethod
    def parse(cls, name: str, given: Any) -> "Schedule":
        keys = [field.name for field in fields(cls)]
        if not isinstance(given, Mapping):
            raise ConfigError(f"{name} must be a mapping like {{start: 0, steps: 1e6}}, got {given!r}.")
        for key in given:
            if key not in keys:
                hint = did_you_mean(str(key), keys) or f" The keys are: {', '.join(keys)}."
                raise ConfigError(f"{name} has no key named {key}.{hint}")
        given = {key: value for key, value in given.items() if value is not None}
        if "start" not in given or ("steps" in given) == ("success" in given):
            raise ConfigError(f"{name} needs start, and either steps or success; got {given!r}.")
        start = bounds(f"{name}.start", given.pop("start"))
        kinds = {key: PositiveFraction if key == "success" else PositiveInt for key in given}
        return cls(start, **{key: checked(f"{name}.{key}", given[key], kinds[key]) for key in given})


class Curriculum:
    """The level of one parameter.

    Success is judged in rounds. Each environment votes with the first few episodes that it begins in a round,
    since the first episodes to end would be the short ones, and those under way may be of an earlier level.
    """

    def __init__(self, schedule: Schedule, num_envs: int, to_backend: ToBackend) -> None:
        self.schedule, self._num_envs = schedule, num_envs
        self._votes_each = math.ceil(schedule.episodes / num_envs)
        self.moves, self.steps, self.successes, self.failures = (to_backend(np.zeros(1)) for _ in range(4))
        self.votes = to_backend(np.zeros(num_envs, np.int64))
        self.began_in_round, self.succeeded = (to_backend(np.zeros(num_envs, bool)) for _ in range(2))

    @property
    def level(self) -> Array:
        """From 0 at the start to 1, with shape (1,)."""
        return self.moves.clip(0, self.schedule.levels) / self.schedule.levels

    def count_step(self, ended: Array, success: Array | None) -> None:
        schedule = self.schedule
        if schedule.steps is not None:
            self.steps += self._num_envs
            self.moves += (self.steps * schedule.levels // schedule.steps - self.moves).clip(0, None)
            return
        assert schedule.success is not None
        self.succeeded |= success
        voting = ended & self.began_in_round & (self.votes < self._votes_each)
        self.votes += voting
        self.successes += (voting & self.succeeded).sum()
        self.failures += (voting & ~self.succeeded).sum()
        # A round closes as soon as the missing votes cannot change its outcome.
        total = self._votes_each * self._num_envs
        passed = self.successes / total >= schedule.success
        goes_on = ~passed & ((total - self.failures) / total >= schedule.success)
        self.moves += passed
        for counts in (self.votes, self.successes, self.failures, self.began_in_round):
            counts *= goes_on

    def begin_episodes(self, starting: Array) -> None:
        self.began_in_round |= starting
        self.succeeded &= ~starting

    def arrays(self) -> dict[str, Array]:
        names = ("moves", "steps", "successes", "failures", "votes", "began_in_round", "succeeded")
        return {name: getattr(self, name) for name in names}


class Parameters:
    """The parameters of a batch, side by side in `width` columns.

    Args:
        final: Each one's range once its curriculum, if it has one, is over.
        sizes: How many numbers it draws, where that is not one.
    """

    def __init__(
        self,
        final: Mapping[str, Bounds],
        schedules: Mapping[str, Schedule],
        sizes: Mapping[str, int],
        num_envs: int,
        to_backend: ToBackend,
    ) -> None:
        self.columns: dict[str, slice] = {}
        self.width = 0
        for name in final:
            self.columns[name] = slice(self.width, self.width + sizes.get(name, 1))
            self.width = self.columns[name].stop
        self._final = dict(final)
        self.curricula = {name: Curriculum(each, num_envs, to_backend) for name, each in schedules.items()}
        self.needs_success = any(each.success is not None for each in schedules.values())

    def draw(self, uniform: Array) -> Array:
        """Turn draws from 0 to 1, of shape (environments, width), into values at the present levels."""
        for name, (low, high) in self._final.items():
            if curriculum := self.curricula.get(name):
                level, (first_low, first_high) = curriculum.level, curriculum.schedule.start
                low, high = (1 - level) * first_low + level * low, (1 - level) * first_high + level * high
            uniform[:, self.columns[name]] = low + (high - low) * uniform[:, self.columns[name]]
        return uniform

    def count_step(self, ended: Array, success: Array | None) -> None:
        """Call this before the episodes that have `ended` begin again."""
        for curriculum in self.curricula.values():
            curriculum.count_step(ended, success)

    def begin_episodes(self, starting: Array) -> None:
        for curriculum in self.curricula.values():
            curriculum.begin_episodes(starting)

    def ignore_episodes(self, indices: Array) -> None:
        """Give no vote to the present episodes of these environments, which began somewhere else."""
        for curriculum in self.curricula.values():
            curriculum.began_in_round[indices] = False

    def finish_curricula(self) -> None:
        for curriculum in self.curricula.values():
            curriculum.moves[:] = curriculum.schedule.levels

    def levels(self) -> dict[str, float]:
        return {name: curriculum.level.item() for name, curriculum in self.curricula.items()}

    def arrays(self) -> dict[str, Array]:
        """All that a checkpoint must hold."""
        return {
            f"curriculum/{name}/{key}": array
            for name, curriculum in self.curricula.items()
            for key, array in curriculum.arrays().items()
        }
