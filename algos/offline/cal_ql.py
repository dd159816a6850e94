"""Cal-QL: CQL that never pushes the policy's values below what the dataset itself earned."""

import torch
from torch import Tensor

from ...core.rollout.returns import discounted_sums
from ..off_policy import Batch
from .agent import OfflineAgent
from .cql import Conservative, CQLConfig


def returns_to_go(rewards: Tensor, terminated: Tensor, truncated: Tensor, gamma: float) -> Tensor:
    """The discounted return from each step on. All have shape (steps,).

    After a time limit, a last reward that is negative goes on for ever: a task that failed stays failed.
    """
    tails = rewards.double().clamp(max=0) * truncated * gamma / max(1 - gamma, 1e-6)
    terms, decay = (rewards + tails).unsqueeze(1), gamma * (~(terminated | truncated)).double().unsqueeze(1)
    return discounted_sums(terms, decay, terms.new_zeros(1), reverse=True)[:, 0].float()


class ReturnFloors:
    """The least that Cal-QL's penalty takes the policy's values to be: what the dataset earned."""

    def __init__(self, rewards: Tensor, terminated: Tensor, truncated: Tensor, gamma: float) -> None:
        returns = returns_to_go(rewards.cpu(), terminated.cpu(), truncated.cpu(), gamma)
        self._returns, self._lowest = returns.to(rewards.device), returns.min().item()

    def __call__(self, q: Tensor, batch: Batch) -> Tensor:
        # A newly played step has no return yet, so it gets the lowest that the dataset has.
        logged, played = self._returns.index_select(0, batch.index), len(batch.reward) - len(batch.index)
        return torch.maximum(q, torch.nn.functional.pad(logged, (0, played), value=self._lowest))


class CalQL(Conservative, OfflineAgent):
    """Calibrated Q-learning (Nakamoto et al., 2023): CQL made for fine-tuning online. Box actions only."""

    name = "cal_ql"
    Config = CQLConfig
    config: CQLConfig

    def build(self) -> None:
        self.require_actions(discrete=False, instead="bc, iql or cql")
        super().build()
        rewards, dataset = self.reward_scale(self.logged.rewards), self.dataset
        self._floors = ReturnFloors(rewards, dataset.terminated, dataset.truncated, self.config.gamma)

    def calibrated(self, q: Tensor, batch: Batch) -> Tensor:
        return self._floors(q, batch)
