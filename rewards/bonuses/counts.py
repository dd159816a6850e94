"""Bonuses for states that have been seen few times: in this episode, or ever."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ...core.memory import require_memory
from ...core.reward import RewardContext, field_names
from ...core.settings import Count, Positive, checked
from ...core.transition import Transition
from ..inputs import OBSERVATION, StateView, stored_fields
from ..scaling import Normalization
from .bonus import Bonus
from .keys import StateKeys
from .table import CountTable

_MEMORY_WITHOUT_TIME_LIMIT = 1000
_POSITION = "agent_position"


def observation_and_position(context: RewardContext) -> tuple[str, ...]:
    """In a partial view, many places look alike."""
    return (OBSERVATION, _POSITION) if _POSITION in context.fields else (OBSERVATION,)


class _Counting(Bonus):
    default_weights = (0.005, 1.0)

    def __init__(
        self, weight: float | None, normalize: Normalization, fields: Sequence[str], resolution: float
    ) -> None:
        super().__init__(weight, normalize)
        self.names = field_names(fields)
        self.fields = stored_fields(self.names)
        self.resolution: float = checked("reward.resolution", resolution, Positive)

    def bind(self, context: RewardContext) -> None:
        self.fields = stored_fields(self.names)
        super().bind(context)
        self.view = StateView(self.names, context)
        self.keys = StateKeys(self.view, self.resolution, context.seed)

    def absorb(self, rollout: Transition) -> None:
        self.keys.calibrate(self.view.after(rollout.flatten()))
        self.count(rollout)
        super().absorb(rollout)

    def count(self, rollout: Transition) -> None:
        """For counts that are not kept by `observe`."""

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"fields": self.names}


class EpisodicCount(_Counting):
    """1/√N, where N counts the episode's arrivals at this state, the present one included.

    Args:
        fields: What identifies a state; `obs` is the observation. By default that does, together with
            `agent_position` where the task has that field.
        first_visit: Pay 1 for the first arrival and nothing after it.
        resolution: Real values that round to the same multiple of this are the same. Where a value has
            bounds, it is a share of their range.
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
        resolution: float = 0.05,
        memory: int | None = None,
        normalize: Normalization = "none",
    ) -> None:
        super().__init__(weight, normalize, fields, resolution)
        self.first_visit: bool = checked("reward.first_visit", first_visit, bool)
        self.memory = None if memory is None else checked("reward.memory", memory, Count)

    def bind(self, context: RewardContext) -> None:
        self.names = self.names or observation_and_position(context)
        super().bind(context)
        memory = self.memory or context.max_episode_steps or _MEMORY_WITHOUT_TIME_LIMIT
        require_memory(8 * context.num_envs * memory, context.device, "The episodic count", "reward.memory")
        self.register_buffer("history", torch.zeros(context.num_envs, memory, dtype=torch.int64))
        self.register_buffer("length", torch.zeros(context.num_envs, 1, dtype=torch.int64))

    def observe(self, step: Transition) -> Tensor:
        key = self.keys(self.view.after(step)).unsqueeze(1)
        self.history.scatter_(1, self.length % self.history.shape[1], key)
        visits: Tensor = (self.history == key).sum(1)
        continuing = ~step.ended.unsqueeze(1)
        self.history.mul_(continuing)
        self.length.add_(1).mul_(continuing)
        return visits

    def forget_episodes(self) -> None:
        self.history.zero_()
        self.length.zero_()

    def novelty(self, batch: Transition) -> Tensor:
        visits: Tensor = batch.note
        return (visits == 1).float() if self.first_visit else visits.float().rsqrt()


class GlobalCount(_Counting):
    """1/√N, where N counts all of training's arrivals at this state, in every environment.

    Args:
        fields: What identifies a state; by default the observation, which is `obs`.
        resolution: Real values that round to the same multiple of this are the same. Where a value has
            bounds, it is a share of their range.
        capacity: The most states that are counted, at 24 bytes each.
    """

    def __init__(
        self,
        weight: float | None = None,
        *,
        fields: Sequence[str] = (),
        resolution: float = 0.05,
        capacity: int = 1_000_000,
        normalize: Normalization = "none",
    ) -> None:
        super().__init__(weight, normalize, fields, resolution)
        self.capacity: int = checked("reward.capacity", capacity, Count)

    def bind(self, context: RewardContext) -> None:
        super().bind(context)
        self.table = CountTable(self.capacity, context.device, "reward.capacity")

    def count(self, rollout: Transition) -> None:
        self.table.add(self.keys(self.view.after(rollout.flatten())))

    def novelty(self, batch: Transition) -> Tensor:
        visits: Tensor = self.table(self.keys(self.view.after(batch)))
        return visits.clamp(min=1).float().rsqrt()

    def update(self, rollout: Transition) -> Mapping[str, Tensor | float]:
        return {"count/states": self.table.size, "count/uncounted_visits": self.table.uncounted}
