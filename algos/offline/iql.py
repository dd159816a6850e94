"""IQL: values from the dataset's own actions, and a policy that imitates the better of them."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from ...core.distributions import GaussianHead
from ...core.networks import ValueNetwork
from ...core.optim import Adam
from ...core.settings import NonNegative, Positive, PositiveFraction, Range, Settings
from ..presets import Preset
from ..sac import critic_loss
from .actor_critic import ActorCritic, FineTuningConfig, action_values
from .agent import Batch
from .presets import offline_preset
from .shortcuts import IQLShortcut, shortcut_applies

_LOWEST_LOG_STD = -5.0  # an action that the data never varies would drive the likelihood to infinity


@dataclass(frozen=True, kw_only=True)
class IQLConfig(FineTuningConfig):
    expectile: Annotated[float, Range(0.5, 0.999)] = 0.7
    """How optimistic the value is: 0.5 fits Q's mean over the data's actions, near 1 its maximum."""
    beta: NonNegative = 3.0
    """How strongly the actor prefers actions with an advantage. 0 is cloning."""
    max_weight: Positive = 100.0
    """The most that one transition can count for in the actor's loss."""
    final_lr_fraction: PositiveFraction = 0.05
    """The actor's learning rate falls along a cosine to this share of `lr`. Online it is `lr` again."""


def expectile_loss(advantage: Tensor, expectile: float) -> Tensor:
    """Squared error that weights under-estimates by `expectile`. `advantage` is Q - V, shape (batch,)."""
    return (torch.where(advantage > 0, expectile, 1 - expectile) * advantage.square()).mean()


def weighted_imitation_loss(log_prob: Tensor, advantage: Tensor, beta: float, max_weight: float) -> Tensor:
    return -((beta * advantage.detach()).exp().clamp(max=max_weight) * log_prob).mean()


class IQL(ActorCritic):
    """Implicit Q-learning (Kostrikov et al., 2021), offline and then online. Box or Discrete actions."""

    name = "iql"
    Config = IQLConfig
    config: IQLConfig
    can_go_online = True
    needs_bounds = False

    @classmethod
    def preset(cls, env_name: str, on_gpu: bool, config: Settings) -> Preset:
        return offline_preset("iql", cls.Config, env_name)

    def build_networks(self) -> None:
        config = self.config
        self.policy = self.make_policy(tanh_mean=self.checked_actions().bounded)
        self.value = ValueNetwork(self.policy.preprocessor, config.hidden, config.activation, "none")
        self.build_critics(self.value.to(self.device).parameters())
        self.actor_optimizer = Adam(self.actor().parameters(), config.lr)
        # A subclass may have changed the losses, which the shortcut would not notice.
        is_usual = type(self) is IQL and shortcut_applies(self)
        self._stepper: IQL | IQLShortcut = IQLShortcut(self) if is_usual else self

    def schedule(self, progress: float) -> None:
        floor = self.config.final_lr_fraction
        share = floor + (1 - floor) * (1 + math.cos(math.pi * progress)) / 2
        self.actor_optimizer.lr.fill_(share * self.config.lr)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        config, features = self.config, batch.detached
        with torch.no_grad():
            targets = torch.addcmul(batch.reward, batch.discount, self.value(batch.next_features)[0])
            target_q = action_values(self.target_critics, features, batch.action).amin(0)
        advantage = target_q - self.value(features)[0]
        values = action_values(self.critics, batch.features, batch.action)
        log_prob = self.policy.distribution(features, batch.mask)[0].log_prob(batch.action)
        return {
            "value_loss": expectile_loss(advantage, config.expectile),
            "critic_loss": critic_loss(values, targets, None)[0],
            "actor_loss": weighted_imitation_loss(log_prob, advantage, config.beta, config.max_weight),
            "target_value": targets.mean(),
        }

    def descend(self, batch: Batch) -> dict[str, Tensor]:
        # No network is in two of the losses, so one pass serves all three.
        losses = self.losses(batch)
        self.critic_optimizer.minimize(losses["value_loss"] + losses["critic_loss"])
        self.actor_optimizer.minimize(losses["actor_loss"])
        return losses

    def update(self, batch: Batch, with_actor: bool) -> dict[str, Tensor]:
        losses = self._stepper.descend(batch)
        if isinstance(self.policy.head, GaussianHead):
            self.policy.head.log_std.detach().clamp_(min=_LOWEST_LOG_STD)
        self.target_critics.follow(self.config.tau)
        return losses
