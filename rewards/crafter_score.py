"""Crafter's official score, kept over a run's training episodes."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ..core.reward import Reward, RewardContext
from ..core.transition import Transition
from ..envs.crafter import ACHIEVEMENTS, crafter_score


class CrafterScore(Reward):
    """Adds no reward, and logs Crafter's score and achievement rates over all training episodes so far."""

    fields = ("achievements",)
    capturable = True
    episodes: Tensor
    unlocks: Tensor

    def __init__(self) -> None:
        super().__init__(0.0)

    def bind(self, context: RewardContext) -> None:
        super().bind(context)
        self.register_buffer("episodes", torch.zeros((), dtype=torch.int64))
        self.register_buffer("unlocks", torch.zeros(len(ACHIEVEMENTS), dtype=torch.int64))

    def score(self, batch: Transition) -> Tensor:
        return torch.zeros_like(batch.reward)

    def update(self, rollout: Transition) -> Mapping[str, Tensor | float]:
        final_counts = rollout.next_fields["achievements"][rollout.ended]
        self.episodes += len(final_counts)
        self.unlocks += (final_counts > 0).sum(0)
        if not (episodes := int(self.episodes)):
            return {}
        rates = {name: n / episodes for name, n in zip(ACHIEVEMENTS, self.unlocks.tolist(), strict=True)}
        return {f"crafter/{name}": value for name, value in {"score": crafter_score(rates), **rates}.items()}
