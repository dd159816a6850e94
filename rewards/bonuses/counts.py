"""Bonuses for states that have been seen few times: in this episode, or ever."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.datasets import Dataset
from ...core.kernels.jit import cpu_kernel
from ...core.memory import require_memory
from ...core.reward import RewardContext, field_names
from ...core.settings import Positive, PositiveInt, checked
from ...core.transition import Transition
from ..common.inputs import OBSERVATION, StateView, stored_fields
from ..scaling import Normalization
from .bonus import Bonus, even_sample, observe_again
from .cells import RESOLUTION
from .keys import StateKeys
from .table import CountTable

_MEMORY_WITHOUT_TIME_LIMIT = 1000
_CAPACITY = 4_000_000
POSITION = "agent_position"


def count_arrivals(history: Tensor, length: Tensor, keys: Tensor, ended: Tensor, most: int) -> Tensor:
    """Add each key to its row of the ring `history`, count it there up to `most`, and clear ended rows."""
    keys, continuing = keys.unsqueeze(1), ~ended.unsqueeze(1)
    history.scatter_(1, length % history.shape[1], keys)
    visits = (history == keys).sum(1).clamp_(max=most)
    history.mul_(continuing)
    length.add_(1).mul_(continuing)
    return visits


@cpu_kernel
def count_arrivals_on_host(
    history: np.ndarray,
    length: np.ndarray,
    keys: np.ndarray,
    ended: np.ndarray,
    most: int,
    visits: np.ndarray,
) -> None:
    """The same for several steps. `keys`, `ended` and `visits` have shape (time, envs)."""
    if not keys.shape[1] == ended.shape[1] == len(history):
        raise ValueError("An episodic count must observe one step of each environment.")
    u, memory = np.uint64, history.shape[1]
    for row in range(len(history)):
        for time in range(len(keys)):
            key = history[row, length[row, 0] % memory] = keys[time, row]
            length[row, 0] += 1
            # From the back, where a revisit's last arrival usually is, in blocks that vectorise.
            count, end = 0, min(length[row, 0], memory)
            while end > 0 and count < most:
                for earlier in range(max(0, end - 32), end):
                    count += history[row, u(earlier)] == key
                end -= 32
            visits[time, row] = min(count, most)
            if ended[time, row]:
                for earlier in range(memory):
                    history[row, earlier] = 0
                length[row, 0] = 0


class _Counting(Bonus):
    capturable = True

    def __init__(
        self, weight: float | None, normalize: Normalization, fields: Sequence[str], resolution: float | None
    ) -> None:
        super().__init__(weight, normalize)
        self.names = field_names(fields)
        self.fields = stored_fields(self.names)
        self.resolution = None if resolution is None else checked("reward.resolution", resolution, Positive)

    def bind(self, context: RewardContext) -> None:
        self.fields = stored_fields(self.names)
        super().bind(context)
        self.view = StateView(self.names, context)
        self.keys = StateKeys(self.view, self.resolution, context.seed)

    def fit(self, dataset: Dataset) -> None:
        super().fit(dataset)
        self.keys.calibrate(self.view.after(even_sample(dataset, self.fields)))

    def absorb(self, rollout: Transition) -> None:
        is_first = not self.keys.is_calibrated
        self.keys.calibrate(self.view.after(rollout.flatten()))
        if is_first:
            observe_again(self, rollout)
        self.count(rollout)
        super().absorb(rollout)

    def count(self, rollout: Transition) -> None:
        """For counts that are not kept by `observe`."""

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"fields": self.names, "resolution": self.resolution or RESOLUTION}


class EpisodicCount(_Counting):
    """1/√N, where N counts the episode's arrivals at this state, the present one included.

    Args:
        fields: What identifies a state; `obs` is the observation. By default `agent_position` does
            where the task has that field, and otherwise the observation.
        first_visit: Give 1 for the first arrival and nothing after it.
        resolution: The size of a real value's cells: a share of its bounds' range, or without bounds in its
            own units. By default a twentieth of its range, which is measured if need be.
        memory: How many of an episode's latest steps are counted; by default, up to the time limit.
    """

    history: Tensor
    length: Tensor

    def __init__(
        self,
        weight: float | None = None,
        *,
        fields: Sequence[str] = (),
        first_visit: bool = False,
        resolution: float | None = None,
        memory: int | None = None,
        normalize: Normalization = "none",
    ) -> None:
        super().__init__(weight, normalize, fields, resolution)
        self.first_visit: bool = checked("reward.first_visit", first_visit, bool)
        self.memory = None if memory is None else checked("reward.memory", memory, PositiveInt)

    def bind(self, context: RewardContext) -> None:
        # In a partial view many places look alike, and moving an object makes new views in one place.
        default = POSITION if POSITION in context.fields else OBSERVATION
        self.names = self.names or tuple(context.stored_for(self).get("fields") or (default,))
        super().bind(context)
        memory = self.memory or context.max_episode_steps or _MEMORY_WITHOUT_TIME_LIMIT
        require_memory(8 * context.num_envs * memory, context.device, "The episodic count", "reward.memory")
        self.register_buffer("history", torch.zeros(context.num_envs, memory, dtype=torch.int64))
        self.register_buffer("length", torch.zeros(context.num_envs, 1, dtype=torch.int64))

    def observe(self, step: Transition) -> Tensor:
        return self._visits(step, step.ended[None])[0]

    def observe_rollout(self, rollout: Transition) -> Tensor:
        return self._visits(rollout.flatten(), rollout.ended)

    def _visits(self, steps: Transition, ended: Tensor) -> Tensor:
        keys, most = (
            self.keys(self.view.after(steps)).view(ended.shape),
            2 if self.first_visit else self.history.shape[1],
        )
        if not keys.is_cpu:
            return torch.stack(
                [
                    count_arrivals(self.history, self.length, *step, most)
                    for step in zip(keys, ended, strict=True)
                ]
            )
        visits = torch.empty_like(keys)
        count_arrivals_on_host(
            *(each.numpy() for each in (self.history, self.length, keys, ended)), most, visits.numpy()
        )
        return visits

    def forget_episodes(self) -> None:
        self.history.zero_()
        self.length.zero_()

    def novelty(self, batch: Transition) -> Tensor:
        visits: Tensor = batch.note
        return (visits == 1).float() if self.first_visit else visits.float().rsqrt()


class Events(EpisodicCount):
    """An episodic count that rewards only a step that changes the state, and so not the first state."""

    def novelty(self, batch: Transition) -> Tensor:
        has_changed: Tensor = self.keys(self.view.before(batch)) != self.keys(self.view.after(batch))
        return has_changed * super().novelty(batch)


class GlobalCount(_Counting):
    """1/√N, where N counts all of training's arrivals at this state, in every environment.

    Args:
        fields: What identifies a state; by default the observation, which is `obs`.
        resolution: The size of a real value's cells: a share of its bounds' range, or without bounds in its
            own units. By default a twentieth of its range, which is measured if need be.
        capacity: The most states that the table grows to, at 24 bytes each; by default 4 million.
    """

    def __init__(
        self,
        weight: float | None = None,
        *,
        fields: Sequence[str] = (),
        resolution: float | None = None,
        capacity: int | None = None,
        normalize: Normalization = "none",
    ) -> None:
        super().__init__(weight, normalize, fields, resolution)
        self.capacity = None if capacity is None else checked("reward.capacity", capacity, PositiveInt)

    def bind(self, context: RewardContext) -> None:
        super().bind(context)
        self.capacity = self.capacity or context.stored_for(self).get("capacity") or _CAPACITY
        self.table = CountTable(self.capacity, context.device, "reward.capacity", forgets=True)

    def count(self, rollout: Transition) -> None:
        self.table.add(self.keys(self.view.after(rollout.flatten())))

    def novelty(self, batch: Transition) -> Tensor:
        visits: Tensor = self.table(self.keys(self.view.after(batch)))
        return visits.clamp(min=1).float().rsqrt()

    def update(self, rollout: Transition) -> Mapping[str, Tensor | float]:
        return {"count/states": self.table.size, "count/uncounted_visits": self.table.uncounted}
