"""ReBRAC: TD3+BC with a penalty in the critics' target too, and LayerNorm."""

from dataclasses import dataclass

from torch import Tensor

from ...core.settings import NonNegative, Positive, Widths
from ..off_policy import Batch
from ..td3 import TD3Settings, TwinDelayed
from .agent import OfflineAgent
from .settings import ActorCriticConfig
from .td3_bc import relative_value


@dataclass(frozen=True, kw_only=True)
class ReBRACConfig(TD3Settings, ActorCriticConfig):
    actor_penalty: NonNegative = 0.05
    """The paper's β₁: the weight of the squared distance between the actor's action and the data's."""
    critic_penalty: NonNegative = 0.01
    """The paper's β₂: the same in the target, for the action that the data took next."""
    lr: Positive = 1e-3
    hidden: Widths = (256, 256, 256)
    layer_norm: bool = True


class ReBRAC(TwinDelayed, OfflineAgent):
    """ReBRAC (Tarasov et al., 2023): TD3+BC with penalties on both actor and critics. Box actions only."""

    name = "rebrac"
    Config = ReBRACConfig
    config: ReBRACConfig

    def target_q(self, batch: Batch) -> Tensor:
        next_action = self.target_action(batch)
        logged_action, is_logged = self.logged.next_actions(batch.index)
        distance = (next_action - logged_action).square().sum(1) * is_logged
        next_q: Tensor = self.target_critics(batch.next_features, next_action).amin(0)
        return batch.reward + batch.discount * (next_q - self.config.critic_penalty * distance)

    def actor_loss(self, batch: Batch) -> Tensor:
        action: Tensor = self.actor(batch.detached).mode()
        distance = (action - batch.action).square().sum(1).mean()
        q = self.critics.frozen(batch.detached, action).min(0).values
        return self.config.actor_penalty * distance - relative_value(q)
