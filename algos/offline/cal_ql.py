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


class CalQL(Conservative, OfflineAgent):
    """Calibrated Q-learning (Nakamoto et al., 2023): CQL made for fine-tuning online. Box actions only."""

    name = "cal_ql"
    Config = CQLConfig
    config: CQLConfig

    def build(self) -> None:
        self.require_actions(discrete=False, instead="bc, iql or cql")
        super().build()
        rewards, dataset = self.reward_scale(self.logged.rewards).cpu(), self.dataset
        returns = returns_to_go(rewards, dataset.terminated.cpu(), dataset.truncated.cpu(), self.config.gamma)
        self._floors = returns.to(self.device), returns.min().item()

    def calibrated(self, q: Tensor, batch: Batch) -> Tensor:
        # A newly played step has no return yet, so it gets the lowest that the dataset has.
        returns, lowest = self._floors
        played = len(batch.reward) - len(batch.index)
        floor = torch.nn.functional.pad(returns.index_select(0, batch.index), (0, played), value=lowest)
        return torch.maximum(q, floor)
