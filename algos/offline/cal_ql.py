"""Cal-QL: CQL that never pushes the policy's values below what the dataset itself earned."""

import torch
from torch import Tensor

from ...core.returns import discounted_sums
from .agent import Batch
from .cql import CQL


def returns_to_go(
    rewards: Tensor, terminated: Tensor, truncated: Tensor, gamma: float, tail: float
) -> Tensor:
    """The discounted return from each step on, all of shape (steps,). `tail` is what follows a truncation."""
    terms = (rewards.double() + gamma * tail * truncated).unsqueeze(1)
    decay = (gamma * (~(terminated | truncated)).double()).unsqueeze(1)
    return discounted_sums(terms, decay, terms.new_zeros(1), reverse=True)[:, 0].float()


def worst_return(rewards: Tensor, gamma: float) -> float:
    """The lowest reward for ever, or nothing if that is more: the episode might end at once."""
    lowest = min(rewards.min().item(), 0.0)
    return lowest / max(1 - gamma, 1e-6)


class CalQL(CQL):
    """Calibrated Q-learning (Nakamoto et al., 2023): CQL made for fine-tuning online. Box actions only."""

    name = "cal_ql"
    takes_discrete_actions = False

    def build(self) -> None:
        super().build()
        self._floors = self._lower_bounds()

    def calibrated(self, values: Tensor, batch: Batch) -> Tensor:
        # A newly played step has no return yet, so it gets the bound that always holds.
        returns, worst = self._floors
        played = len(batch.reward) - len(batch.index)
        floor = torch.nn.functional.pad(returns.index_select(0, batch.index), (0, played), value=worst)
        return torch.maximum(values, floor)

    def _lower_bounds(self) -> tuple[Tensor, float]:
        rewards, gamma = self.transform_rewards(self.experience.rewards).cpu(), self.config.gamma
        worst, dataset = worst_return(rewards, gamma), self.dataset
        returns = returns_to_go(rewards, dataset.terminated.cpu(), dataset.truncated.cpu(), gamma, worst)
        return returns.to(self.device), worst
