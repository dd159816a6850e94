"""TD3+BC: TD3, with an actor that is also pulled towards the dataset's actions."""

from dataclasses import dataclass

from torch import Tensor

from ...core.settings import NonNegative
from ..off_policy import Batch
from ..td3 import TD3Settings, TwinDelayed
from .agent import OfflineAgent
from .settings import ActorCriticConfig


@dataclass(frozen=True, kw_only=True)
class TD3BCConfig(TD3Settings, ActorCriticConfig):
    value_weight: NonNegative = 2.5
    """The paper's α: how much the actor follows the critic rather than the data. 0 is cloning."""


def relative_value(q: Tensor) -> Tensor:
    """The mean value in units of its own size, so that a weight beside it suits any scale of reward."""
    return q.mean() / q.detach().abs().mean().clamp(min=1e-8)


class TD3BC(TwinDelayed, OfflineAgent):
    """TD3+BC (Fujimoto and Gu, 2021): TD3 from a dataset, kept close to its actions. Box actions only."""

    name = "td3_bc"
    Config = TD3BCConfig
    config: TD3BCConfig

    def actor_loss(self, batch: Batch) -> Tensor:
        action: Tensor = self.actor(batch.detached).mode()
        q = self.critics.frozen(batch.detached, action, members=1)
        return (action - batch.action).square().mean() - self.config.value_weight * relative_value(q)
