"""TD3+BC: TD3, with an actor that is also pulled towards the dataset's actions."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from ...core.optim import Adam
from ...core.settings import Count, NonNegative
from ..sac import critic_loss
from .actor_critic import ActorCritic, ActorCriticConfig, Target
from .agent import Batch
from .shortcuts import TD3BCShortcut, shortcut_applies

_SAMPLING_STD = 0.1  # TD3's exploration noise, for a user who asks the policy to sample


@dataclass(frozen=True, kw_only=True)
class TD3Config(ActorCriticConfig):
    actor_every: Count = 2
    """The actor learns, and the targets move, at one update in this many."""
    target_noise: NonNegative = 0.2
    """The deviation of the noise on the target's action, with actions scaled to [-1, 1]."""
    target_noise_clip: NonNegative = 0.5
    """The most that this noise can be."""


@dataclass(frozen=True, kw_only=True)
class TD3BCConfig(TD3Config):
    value_weight: NonNegative = 2.5
    """The paper's α: how much the actor follows the critic rather than the data. 0 is cloning."""


def relative_value(values: Tensor) -> Tensor:
    """The mean value in units of its own size, so that a weight beside it suits any scale of reward."""
    return values.mean() / values.detach().abs().mean().clamp(min=1e-8)


class TD3BC(ActorCritic):
    """TD3+BC (Fujimoto and Gu, 2021): TD3 from a dataset, kept close to its actions. Box actions only."""

    name = "td3_bc"
    Config: ClassVar[type[TD3Config]] = TD3BCConfig
    takes_discrete_actions = False

    def build_networks(self) -> None:
        self.checked_actions()
        self.policy = self.make_policy(tanh_mean=True, initial_log_std=math.log(_SAMPLING_STD))
        self.build_critics()
        self.actor_optimizer = Adam(self.actor().parameters(), self.config.lr)
        self.target_actor = Target(self.actor(), self.actor_optimizer)
        # A subclass may have changed the losses, which the shortcut would not notice.
        is_usual = type(self) is TD3BC and shortcut_applies(self)
        self._stepper: TD3BC | TD3BCShortcut = TD3BCShortcut(self) if is_usual else self

    def next_value(self, batch: Batch, next_action: Tensor) -> Tensor:
        values: Tensor = self.target_critics(batch.next_features, next_action)
        return values.amin(0)

    def critic_losses(self, batch: Batch) -> dict[str, Tensor]:
        config = self.config
        with torch.no_grad():
            noise = torch.randn(batch.action.shape, generator=batch.generator, device=self.device)
            noise.mul_(config.target_noise).clamp_(-config.target_noise_clip, config.target_noise_clip)
            next_action = noise.add_(self.target_actor(batch.next_features).mode()).clamp_(-1, 1)
            targets = torch.addcmul(batch.reward, batch.discount, self.next_value(batch, next_action))
        loss, _ = critic_loss(self.critics(batch.features, batch.action), targets, None)
        return {"critic_loss": loss, "target_value": targets.mean()}

    def actor_loss(self, batch: Batch) -> Tensor:
        features = batch.detached
        action = self.policy.distribution(features)[0].mode()
        distance: Tensor = (action - batch.action).square().mean()
        return distance - self.config.value_weight * relative_value(self.critics(features, action)[0])

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return self.critic_losses(batch) | {"actor_loss": self.actor_loss(batch)}

    def descend(self, batch: Batch, with_actor: bool) -> dict[str, Tensor]:
        metrics = self.critic_losses(batch)
        self.critic_optimizer.minimize(metrics["critic_loss"])
        if with_actor:
            metrics["actor_loss"] = self.actor_loss(batch)
            self.actor_optimizer.minimize(metrics["actor_loss"])
        return metrics

    def update(self, batch: Batch, with_actor: bool) -> dict[str, Tensor]:
        metrics = self._stepper.descend(batch, with_actor)
        if with_actor:
            self.target_critics.follow(self.config.tau)
            self.target_actor.follow(self.config.tau)
        return metrics
