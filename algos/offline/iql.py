"""IQL: values from the dataset's own actions, and a policy that imitates the better of them."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from ...core.nn.distributions import GaussianHead
from ...core.nn.features import Features
from ...core.nn.fused import FusedTorso
from ...core.nn.networks import ValueNetwork
from ...core.nn.optim import Adam
from ...core.policy.value_function import ValueFunction
from ...core.settings import NonNegative, Positive, PositiveFraction, Range
from ..off_policy import Batch
from ..off_policy.networks import Actor, make_critics
from ..off_policy.targets import Target, expectile_loss, td_losses
from .agent import OfflineAgent
from .settings import FineTuningConfig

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


def weighted_imitation_loss(log_prob: Tensor, advantage: Tensor, beta: float, max_weight: float) -> Tensor:
    return -((beta * advantage.detach()).exp().clamp(max=max_weight) * log_prob).mean()


class IQL(OfflineAgent):
    """Implicit Q-learning (Kostrikov et al., 2021), offline and then online. Box or Discrete actions."""

    name = "iql"
    Config = IQLConfig
    config: IQLConfig

    def build_networks(self) -> None:
        config = self.config
        action = self.require_actions(unbounded=True, instead="bc")
        self.policy = self.make_policy(tanh_mean=action.bounded)
        preprocessor = self.policy.preprocessor
        self.actor = Actor(self.policy)
        self.value = ValueNetwork(preprocessor, config.hidden, config.activation, "none").to(self.device)
        self._value = FusedTorso(self.value.torso, self.value.value)
        self.critics = make_critics(self.policy, config)
        trained = [*self.critics.parameters(), *self.value.parameters(), *preprocessor.parameters()]
        self.critic_optimizer = Adam(trained, config.lr)
        self.actor_optimizer = Adam(self.actor.parameters(), config.lr)
        self.target_critics = Target(self.critics, self.critic_optimizer)

    def anneal(self, progress: float) -> None:
        floor = self.config.final_lr_fraction
        share = floor + (1 - floor) * (1 + math.cos(math.pi * progress)) / 2
        self.actor_optimizer.lr.fill_(share * self.config.lr)

    def v(self, features: Features) -> Tensor:
        """The value of each state, shape (batch,)."""
        return self._value.outputs(features, self.value.torso, self.value.value).squeeze(1)

    def make_value_function(self) -> ValueFunction:
        shape = {"hidden": self.config.hidden, "activation": self.config.activation, "memory": "none"}
        return ValueFunction(self.policy, self.value, shape, self.reward_scale.size.item())

    def target_q(self, batch: Batch) -> Tensor:
        return batch.reward + batch.discount * self.v(batch.next_features)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        config, features = self.config, batch.detached
        with torch.no_grad():
            target_q = self.target_q(batch)
            logged_q = self.target_critics(features, batch.action).amin(0)
        advantage = logged_q - self.v(features)
        log_prob = self.actor(features, batch.mask).log_prob(batch.action)
        return {
            "value_loss": expectile_loss(advantage, config.expectile),
            "actor_loss": weighted_imitation_loss(log_prob, advantage, config.beta, config.max_weight),
            **td_losses(self.critics(batch.features, batch.action), target_q),
        }

    def update(self, batch: Batch) -> dict[str, Tensor]:
        losses = self.losses(batch)
        self.actor_optimizer.minimize(losses["actor_loss"])
        self.critic_optimizer.minimize(losses["value_loss"] + losses["critic_loss"])
        if isinstance(self.policy.head, GaussianHead):
            self.policy.head.log_std.detach().clamp_(min=_LOWEST_LOG_STD)
        self.target_critics.follow(self.config.tau)
        return losses
