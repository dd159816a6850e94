"""From what happened in an episode to a few numbers that describe the behaviour."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...core.kernels.jit import cpu_kernel
from ...core.settings import PositiveInt, checked
from .search import Array, SearchSettings


@dataclass(frozen=True, kw_only=True)
class Episodes:
    """One episode in each row. After its end, an episode's last values repeat."""

    returns: Array
    lengths: Array
    times: Array
    """The step counts at which the fields were read: 0 is the start, and the last is the time limit."""
    fields: dict[str, Array]
    """Each has shape (episodes, times, *the field's shape)."""
    frames: Array | None = None
    """Uint8, shape (episodes, frames, size, size, 3)."""
    steps: Any = None
    """The `PlayedSteps`, where they were asked for."""

    def at(self, times: Array) -> "Episodes":
        """With only these of its times."""
        if np.array_equal(times, self.times):
            return self
        columns = np.searchsorted(self.times, times)
        fields = {name: values[:, columns] for name, values in self.fields.items()}
        return dataclasses.replace(self, times=times, fields=fields)

    def path(self, names: Sequence[str]) -> Array:
        """The numbers of these fields side by side: shape (episodes, times, numbers)."""
        parts = [self.fields[name].reshape(len(self.returns), len(self.times), -1) for name in names]
        return np.concatenate(parts, axis=2, dtype=np.float64)


@dataclass(frozen=True)
class Descriptor:
    """Your own description of a behaviour: `function` gives shape (episodes, size) from `Episodes`."""

    function: Callable[[Episodes], ArrayLike]
    fields: Sequence[str]
    """The fields that it reads."""
    samples: int | None = None
    """How many evenly spaced steps it needs, up to the last; None for the start and every step."""
    ranges: ArrayLike | None = None
    """The lowest and highest value of each of its numbers, for the searches that keep a grid."""

    def __post_init__(self) -> None:
        self.__dict__["fields"] = checked("A descriptor's fields", self.fields, tuple[str, ...])
        self.__dict__["samples"] = checked("A descriptor's samples", self.samples, PositiveInt | None)

    def settings(self) -> dict[str, Any]:
        return dict(vars(self))


def sample_times(samples: int | None, horizon: int) -> Array:
    """The step counts after which to look."""
    if samples is None:
        return np.arange(horizon + 1)
    return 1 + -(-np.arange(1, samples + 1) * (horizon - 1) // samples)


def named_descriptor(kind: str, config: SearchSettings, ranges: Array) -> Descriptor:
    """One of the kinds of `algo.descriptor`. `ranges` are those of the fields' numbers."""
    names = config.fields
    if kind == "signature":
        return Descriptor(functools.partial(_signature_of, config), names)
    if kind == "mean":
        return Descriptor(functools.partial(_mean_of, names), names, ranges=ranges)
    samples = config.samples if kind == "samples" else 1
    return Descriptor(functools.partial(_samples_of, names), names, samples, np.tile(ranges, (samples, 1)))


def _samples_of(names: Sequence[str], episodes: Episodes) -> Array:
    return episodes.path(names).reshape(len(episodes.returns), -1)


def _mean_of(names: Sequence[str], episodes: Episodes) -> Array:
    happened = (episodes.times > 0) & (episodes.times <= episodes.lengths[:, None])
    return episodes.path(names).mean(1, where=happened[:, :, None])


def _signature_of(config: SearchSettings, episodes: Episodes) -> Array:
    path = episodes.path(config.fields)
    if config.signature_time:
        clock = np.minimum(episodes.times, episodes.lengths[:, None]) / episodes.times[-1]
        path = np.dstack([path, clock])
    return signature(path, config.signature_order)


def signature(paths: ArrayLike, order: int) -> Array:
    """The iterated integrals of levels 1 to `order`, one level after another (Chen, 1957).

    `paths` has shape (count, points, d), and joins its points by straight lines. Level k has d**k numbers.
    """
    points = np.ascontiguousarray(paths, np.float64)
    starts = np.cumsum([0, *(points.shape[2] ** level for level in range(order + 1))])
    levels = np.zeros((len(points), starts[-1]))
    _integrate(points, starts, levels)
    return levels[:, 1:]


@cpu_kernel
def _integrate(paths: Array, starts: Array, signatures: Array) -> None:
    """Append each straight piece by Chen's identity, in Horner's form, from the highest level down."""
    size, order = paths.shape[2], len(starts) - 2
    term = np.empty(size**order)
    for index in range(len(paths)):
        path, levels = paths[index], signatures[index]
        for point in range(1, len(path)):
            for level in range(order, 0, -1):
                term[0] = 1
                for lower in range(1, level + 1):
                    for word in range(size ** (lower - 1) - 1, -1, -1):  # backwards, so that it fits in place
                        prefix = term[word] / (level - lower + 1)
                        for axis in range(size):
                            move, place = path[point, axis] - path[point - 1, axis], word * size + axis
                            term[place] = levels[starts[lower] + place] + prefix * move
                for place in range(size**level):
                    levels[starts[level] + place] = term[place]
