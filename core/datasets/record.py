"""The NumPy arrays behind a dataset, and where in the user's file each value came from."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np

from ..errors import ConfigError
from ..tree import Path, path_name

Arrays: TypeAlias = dict[Path, np.ndarray]
"""The arrays of an observation, by their paths in its space."""
_WITH_FIXED_NAMES = ("Minari", "d3rlpy HDF5", "imitation trajectories", "arrays")
_CHUNK_VALUES = 2**17
_PER_STEP = ("rows", "next_rows", "action", "reward", "terminated", "truncated")


@dataclass(kw_only=True)
class Origin:
    """What a source says of itself."""

    name: str
    format: str
    observation_space: gym.Space[Any] | None = None
    action_space: gym.Space[Any] | None = None
    env_id: str | None = None
    reference_returns: tuple[float, float] | None = None
    reference_task: dict[str, Any] = field(default_factory=dict)
    """The Gymnasium spec of the environment in which `reference_returns` were measured, where it is known."""
    field_descriptions: dict[str, str] = field(default_factory=dict)
    labels: dict[Path, str | list[str]] = field(default_factory=dict)
    """The source's key, or its columns, for each of our names, such as ("action",) or ("obs", "goal")."""
    starts: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))
    """The first row of each episode, as the source has them."""
    episode_names: Sequence[Any] | None = None
    lines: np.ndarray | range | None = None
    """How the source numbers each row, if it has one long list of them."""
    line_word: str = "row"

    def if_mappable(self, advice: str) -> str:
        """Advice to name other columns, or nothing for a source whose names are fixed."""
        return "" if self.format in _WITH_FIXED_NAMES else advice

    def label(self, key: Path, column: int | None = None) -> str:
        label = self.labels.get(key) or path_name(key[1:], str(self.labels.get(key[:1], key[0])))
        if isinstance(label, str):
            return label if column is None else f"{label}[{column}]"
        return label[column or 0] if column is not None or len(label) == 1 else f"{label[0]} to {label[-1]}"

    def columns(self, role: str) -> list[str]:
        """The columns of a table that make up `role`, such as "obs", in order. Other sources have none."""
        tabular = (names for key, names in self.labels.items() if key[0] == role and isinstance(names, list))
        return [name for names in tabular for name in names]

    def line(self, row: int) -> str:
        """Where a row is, for use before its episode is known."""
        return f"{self.name}, {self.line_word} {row if self.lines is None else self.lines[row]}"

    def place(self, row: int) -> str:
        return f"{self.name}, {self.episode_and_step(row)}"

    def episode_and_step(self, row: int) -> str:
        """For notes, which are shown under the source's name."""
        episode = int(np.searchsorted(self.starts, row, "right")) - 1
        name = episode if self.episode_names is None else self.episode_names[episode]
        line = "" if self.lines is None else f" ({self.line_word} {self.lines[row]})"
        return f"episode {name}, step {row - self.starts[episode]}{line}"

    def fault(self, row: int, key: Path, values: np.ndarray, bad: np.ndarray, problem: str) -> ConfigError:
        """The error for the first of one row's `values` that is `bad`."""
        column = int(np.argmax(bad))
        label = self.label(key, column if values.size > 1 else None)
        return ConfigError(f"{self.place(row)}: {label} is {values.flat[column]:g}, {problem}")


@dataclass(frozen=True, kw_only=True)
class Record:
    """Transitions in episode order. Each points at two rows of `states` and `fields`."""

    origin: Origin
    states: Arrays
    fields: dict[str, np.ndarray]
    rows: np.ndarray
    next_rows: np.ndarray
    """Equal to `rows` where the source has no successor."""
    action: np.ndarray
    reward: np.ndarray | None
    terminated: np.ndarray
    truncated: np.ndarray
    notes: tuple[str, ...]
    """What reading had to change or assume."""
    knows_limits: bool
    """Whether the source tells a time limit from a termination."""
    knows_resets: bool
    """Whether it shows every reset."""
    has_successors: bool
    """Whether it gives each step's next observation, which is otherwise taken from the following row."""
    trusts_ends: bool
    """Whether its ends need no checking against the observations."""

    def episode_starts(self) -> np.ndarray:
        return np.concatenate([[0], np.flatnonzero(self.terminated | self.truncated) + 1])

    def map_steps(self, function: Callable[[np.ndarray], np.ndarray]) -> "Record":
        """The record with `function` applied to each array that has a row for each transition."""
        arrays = {name: getattr(self, name) for name in _PER_STEP}
        changed: dict[str, Any] = {name: function(each) for name, each in arrays.items() if each is not None}
        return replace(self, **changed)

    def source_row(self, state: int) -> int:
        """The row of the source that held a state. Final states may lie beyond the source's own rows."""
        lines = self.origin.lines
        if lines is None or state < len(lines):
            return state
        return int(self.rows[np.argmax(self.next_rows == state)])


def chunks(values: np.ndarray, count: int | None = None) -> Iterator[slice]:
    """Slices over the rows of `values`, or over `count` of them, that keep temporary arrays small."""
    count = len(values) if count is None else count
    step = max(1, _CHUNK_VALUES // max(1, math.prod(values.shape[1:])))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (int(count) != 1)}"


def listed(names: Sequence[Any], most: int = 8) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more
