"""Changing a reward's size as training goes on: by its own statistics, or by a schedule."""

from collections.abc import Callable
from typing import Literal, TypeAlias

import torch
from torch import Tensor, nn

from ..core.nn.moments import RunningMoments
from ..core.reward import Reward, RewardContext
from ..core.rollout.returns import discounted_sums
from ..core.settings import PositiveInt, checked
from ..core.transition import Transition
from .combine import Sum

Normalization: TypeAlias = Literal["none", "mean", "std", "return"]
_ROWS_FOR_AN_ESTIMATE = 1024


class RunningScale(nn.Module):
    """One over a reward's mean size, its standard deviation, or that of its running discounted sum."""

    carry: Tensor
    factor: Tensor
    latest_mean: Tensor
    """The mean of the values that the last update saw."""

    def __init__(self, by: Normalization, context: RewardContext) -> None:
        super().__init__()
        self.by, self.gamma = by, context.gamma
        self.moments = RunningMoments()
        self.register_buffer("carry", torch.zeros(context.num_envs))
        self.register_buffer("factor", torch.ones(()))

    def update(self, score: Callable[[Transition], Tensor], rollout: Transition) -> None:
        if self.by == "none":
            return
        if self.by == "return":
            values = score(rollout.flatten()).view(rollout.reward.shape)
            # Never reset, since the return of a bonus runs on across episodes.
            values = discounted_sums(values, torch.full_like(values, self.gamma), self.carry, reverse=False)
            self.carry.copy_(values[-1])
        else:
            # Scoring all of a rollout twice would cost as much as training on it. An odd stride does not
            # keep in step with the usual lengths of episodes.
            stride = rollout.reward.numel() // _ROWS_FOR_AN_ESTIMATE | 1
            values = score(rollout.map(lambda each: each[(len(each) - 1) % stride :: stride]).flatten())
        self.latest_mean = values.mean()
        self.moments.update(values.flatten().abs() if self.by == "mean" else values.flatten())
        if self.by == "mean":
            size = self.moments.mean
        else:  # the mean's share keeps a value that never varies from being scaled up without limit
            size = (self.moments.variance + 1e-4 * self.moments.mean.square()).sqrt()
        self.factor.copy_(torch.where(size > 0, 1 / size, 1))


class Normalized(Sum):
    """A reward divided by a running measure of its size. It is never centred, which would change the task.

    Args:
        by: `mean` of its absolute value, `std`, or `return` for the deviation of its discounted sum.
    """

    is_stationary = False

    def __init__(self, reward: Reward, *, by: Normalization = "std", weight: float = 1.0) -> None:
        super().__init__(reward, weight=weight)
        self.by: Normalization = checked("reward.by", by, Normalization)

    def bind(self, context: RewardContext) -> None:
        super().bind(context)
        self.scale = RunningScale(self.by, context)

    def absorb(self, rollout: Transition) -> None:
        super().absorb(rollout)
        self.scale.update(lambda batch: self._totals(batch)[0], rollout)

    def factor(self) -> Tensor:
        return self.scale.factor

    def _keeps_units(self) -> bool:
        return False


class Scheduled(Sum):
    """A reward whose weight is multiplied by a factor that moves from `start` to `end`, and stays there.

    Args:
        steps: The environment steps that this takes.
        shape: `linear`, or `cosine`, which lingers at both ends.
    """

    is_stationary = False
    seen: Tensor

    def __init__(
        self,
        reward: Reward,
        *,
        steps: int,
        start: float = 1.0,
        end: float = 0.0,
        shape: Literal["linear", "cosine"] = "linear",
        weight: float = 1.0,
    ) -> None:
        super().__init__(reward, weight=weight)
        self.steps: int = checked("reward.steps", steps, PositiveInt)
        self.start: float = checked("reward.start", start, float)
        self.end: float = checked("reward.end", end, float)
        self.shape = checked("reward.shape", shape, Literal["linear", "cosine"])

    def bind(self, context: RewardContext) -> None:
        super().bind(context)
        self.register_buffer("seen", torch.zeros((), dtype=torch.int64))

    def absorb(self, rollout: Transition) -> None:
        super().absorb(rollout)
        self.seen += rollout.reward.numel()

    def factor(self) -> Tensor:
        progress = (self.seen / self.steps).clamp(max=1)
        if self.shape == "cosine":
            progress = (1 - torch.cos(torch.pi * progress)) / 2
        return self.start + (self.end - self.start) * progress
