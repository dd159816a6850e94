"""What all bonuses share: a weight that suits the task, and running normalisation."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from ...core.actions import ActionSpec
from ...core.datasets import Dataset
from ...core.reward import Reward, RewardContext
from ...core.settings import checked
from ...core.transition import Transition
from ..scaling import Normalization, RunningScale

_SAMPLED_ROWS = 4096


class Bonus(Reward):
    """A reward for novelty. Subclasses write `novelty`, which is then normalised and weighted."""

    stream = "intrinsic"
    default_weights: ClassVar[tuple[float, float]] = (0.002, 0.5)
    """For discrete actions, tuned on MiniGrid, and for continuous ones, tuned on MountainCarContinuous."""

    def __init__(self, weight: float | None = None, normalize: Normalization = "mean") -> None:
        Reward.__init__(self, self.default_weights[0] if weight is None else weight)
        self._choose(weight, normalize)

    def _choose(self, weight: float | None, normalize: Normalization) -> None:
        self._has_own_weight = weight is not None
        self.normalize: Normalization = checked("reward.normalize", normalize, Normalization)

    def bind(self, context: RewardContext) -> None:
        super().bind(context)
        if not self._has_own_weight:
            self.weight = self.default_weights[ActionSpec.of(context.action_space).continuous]
        self.scale = RunningScale(self.normalize, context)

    def novelty(self, batch: Transition) -> Tensor:
        """The bonus as its paper defines it, before normalisation and weight."""
        raise NotImplementedError(f"{type(self).__name__} must define novelty(batch).")

    def absorb(self, rollout: Transition) -> None:
        super().absorb(rollout)
        self.scale.update(self.novelty, rollout)

    def score(self, batch: Transition) -> Tensor:
        return self.novelty(batch) * self.scale.factor


def observe_again(bonus: Bonus, rollout: Transition) -> None:
    """Replace the notes on the first rollout, which was observed before anything was known of its units."""
    if rollout.note is not None:
        bonus.forget_episodes()
        for time in range(len(rollout.reward)):
            rollout.note[time] = bonus.observe(rollout.map(lambda values, time=time: values[time]))


def even_sample(dataset: Dataset, fields: Sequence[str]) -> Transition:
    rows = torch.arange(0, len(dataset), 1 + len(dataset) // _SAMPLED_ROWS, device=dataset.device)
    return dataset.read(rows, fields)
