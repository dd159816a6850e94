"""ReBRAC: TD3+BC with a penalty in the critics' target too, and LayerNorm."""

from dataclasses import dataclass

from torch import Tensor

from ...core.settings import NonNegative, Positive, Widths
from .agent import Batch
from .td3_bc import TD3BC, TD3Config, relative_value


@dataclass(frozen=True, kw_only=True)
class ReBRACConfig(TD3Config):
    actor_penalty: NonNegative = 0.05
    """The paper's β₁: the weight of the squared distance between the actor's action and the data's."""
    critic_penalty: NonNegative = 0.01
    """The paper's β₂: the same in the target, for the action that the data took next."""
    lr: Positive = 1e-3
    hidden: Widths = (256, 256, 256)
    layer_norm: bool = True


class ReBRAC(TD3BC):
    """ReBRAC (Tarasov et al., 2023): TD3+BC with penalties on both actor and critics. Box actions only."""

    name = "rebrac"
    Config = ReBRACConfig
    config: ReBRACConfig

    def next_value(self, batch: Batch, next_action: Tensor) -> Tensor:
        logged, exists = self.experience.next_actions(batch.index)
        distance = (next_action - logged).square().sum(1) * exists
        return super().next_value(batch, next_action) - self.config.critic_penalty * distance

    def actor_loss(self, batch: Batch) -> Tensor:
        features = batch.detached
        action = self.policy.distribution(features)[0].mode()
        distance: Tensor = (action - batch.action).square().sum(1).mean()
        values = self.critics(features, action).min(0).values
        return self.config.actor_penalty * distance - relative_value(values)
