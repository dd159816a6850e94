"""Seeing exploration: how many states training has reached, and where."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..core.errors import ConfigError
from ..core.reward import Reward, RewardContext, field_names
from ..core.settings import Positive, PositiveInt, checked
from ..core.transition import Transition
from .bonuses.cells import RESOLUTION
from .bonuses.counts import POSITION
from .bonuses.keys import StateKeys
from .bonuses.table import CountTable
from .common.inputs import OBSERVATION, StateView, stored_fields

_CELLS = 128


class _Histogram(nn.Module):
    """Counts points in the plane. Along each axis, cells double in width until every point fits."""

    counts: Tensor
    centre: Tensor
    width: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("counts", torch.zeros(_CELLS, _CELLS, dtype=torch.int64))
        self.register_buffer("centre", torch.zeros(2, dtype=torch.float64))
        self.register_buffer("width", torch.zeros(2, dtype=torch.float64))

    def add(self, points: Tensor) -> None:
        points = points[points.isfinite().all(1)].double()
        if not len(points):
            return
        if not self.width.any():
            on_a_grid = (points == points.round()).all(0)
            self.centre.copy_(points.median(0).values - 0.5 * on_a_grid)
            self.width.copy_(torch.where(on_a_grid, 1, (2**-24 * self.centre.abs()).clamp(min=2**-60)))
        for axis in range(2):
            while (points[:, axis] - self.centre[axis]).abs().max() >= self.width[axis] * _CELLS / 2:
                lines = self.counts.movedim(axis, 0)
                merged = lines[::2] + lines[1::2]
                lines.zero_()[_CELLS // 4 : -_CELLS // 4] = merged
                self.width[axis] *= 2
        x, y = (((points - self.centre) / self.width).floor().long() + _CELLS // 2).T
        self.counts += torch.bincount(x * _CELLS + y, minlength=_CELLS**2).view(_CELLS, _CELLS)


class Visits(Reward):
    """Logs `distinct_states`, and maps visits. Give it to an agent as `visits=`.

    Args:
        map: Fields that hold the map's two coordinates between them, such as `agent_position`.
        fields: What identifies a state; by default the observation, with `agent_position` where there is one.
        resolution: As for the count bonuses.
        capacity: The most states that are counted, at 24 bytes each.
    """

    def __init__(
        self,
        map: Sequence[str] = (),
        *,
        fields: Sequence[str] = (),
        resolution: float | None = None,
        capacity: int = 1_000_000,
    ) -> None:
        super().__init__(0.0)
        self.map, self.names = field_names(map, "visits"), field_names(fields)
        self.resolution = None if resolution is None else checked("visits.resolution", resolution, Positive)
        self.capacity: int = checked("visits.capacity", capacity, PositiveInt)

    def bind(self, context: RewardContext) -> None:
        # In a partial view, many places look alike.
        self.names = self.names or ((OBSERVATION, POSITION) if POSITION in context.fields else (OBSERVATION,))
        self.fields = tuple(dict.fromkeys(stored_fields(self.names) + self.map))
        super().bind(context)
        sizes = {name: math.prod(context.fields[name].shape) for name in self.map}
        if self.map and (sum(sizes.values()) != 2 or len(sizes) < len(self.map)):
            held = " and ".join(f"{name} holds {size}" for name, size in sizes.items())
            raise ConfigError(f"A map of visits needs two different numbers, but {held}.")
        self.view = StateView(self.names, context)
        # The seed is the same in all runs, so that they compare.
        self.keys = StateKeys(self.view, self.resolution, seed=0)
        self.table = CountTable(self.capacity, context.device, "Visits(capacity=)")
        self.histogram = _Histogram()

    def score(self, batch: Transition) -> Tensor:
        return torch.zeros_like(batch.reward)

    def update(self, rollout: Transition) -> Mapping[str, Tensor | float]:
        batch = rollout.flatten()
        self.keys.calibrate(states := self.view.after(batch))
        self.table.add(self.keys(states))
        if self.map:
            columns = [batch.next_fields[name].reshape(len(batch.reward), -1) for name in self.map]
            self.histogram.add(torch.cat(columns, 1))
        return {"distinct_states": self.table.size}

    def grid(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The visits of each cell, indexed by x and then y, and the edges of the cells along each."""
        counts, centre, width = (each.cpu().numpy() for each in self.histogram.buffers())
        if not counts.any():
            raise ConfigError("There is no map yet: train with Visits(map=...) first.")
        x, y = (np.arange(used.min(), used.max() + 2) for used in counts.nonzero())
        edges = [centre[axis] + width[axis] * (cells - _CELLS // 2) for axis, cells in enumerate((x, y))]
        return counts[x[0] : x[-1], y[0] : y[-1]], edges[0], edges[1]

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"fields": self.names, "resolution": self.resolution or RESOLUTION}
