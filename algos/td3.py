"""TD3: its settings, its losses and its update."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..core.nn.features import Features
from ..core.nn.optim import Adam
from ..core.settings import NonNegative, Positive, PositiveInt, Settings, Whole
from .off_policy import Algorithm, Batch, OffPolicyAgent, OffPolicyConfig
from .off_policy.agent import narrowed
from .off_policy.networks import Actor, make_critics
from .off_policy.noise import NoiseSettings
from .off_policy.targets import Target, td_losses
from .training.presets import Preset, sac_preset


@dataclass(frozen=True, kw_only=True)
class TD3Settings(Settings):
    actor_every: PositiveInt = 2
    """The actor learns, and the targets move, at one update in this many."""
    target_noise: NonNegative = 0.2
    """The standard deviation of the noise on the target's action, with actions scaled to [-1, 1]."""
    target_noise_clip: NonNegative = 0.5
    """The most that this noise can be."""
    exploration_noise: Positive = 0.1
    """The standard deviation of the noise on sampled actions, on the same scale."""


@dataclass(frozen=True, kw_only=True)
class TD3Config(NoiseSettings, TD3Settings, OffPolicyConfig):
    layer_norm: bool = False
    """LayerNorm in the critics, which keeps values in check when there are many updates for each step."""
    lr: Positive = 1e-3
    warmup_steps: Whole = 1000


def with_clipped_noise(
    action: Tensor, std: float | Tensor, limit: float, generator: torch.Generator
) -> Tensor:
    noise = torch.randn(action.shape, generator=generator, device=action.device)
    return (action + (noise * std).clamp(-limit, limit)).clamp(-1, 1)


class TwinDelayed(Algorithm):
    """The networks, losses and update of `TD3`. Offline, `TD3BC` and `ReBRAC` change its losses."""

    def build_networks(self) -> None:
        config = self.config
        self.require_actions(discrete=False, instead="ppo, or with a dataset bc, iql or cql")
        # The actor is the mean of a Gaussian policy. Sampling adds the exploration noise, which never learns.
        self.policy = self.make_policy(tanh_mean=True, initial_log_std=math.log(config.exploration_noise))
        self.actor = Actor(self.policy)
        self.critics = make_critics(self.policy, config)
        encoders = self.policy.preprocessor.parameters()
        self.critic_optimizer = Adam([*self.critics.parameters(), *encoders], config.lr)
        self.actor_optimizer = Adam(self.actor.parameters(), config.lr)
        self.target_critics = Target(self.critics, self.critic_optimizer)
        self.target_actor = Target(self.actor, self.actor_optimizer)

    def target_action(self, batch: Batch) -> Tensor:
        """Target policy smoothing: with clipped noise, a target cannot rest on a narrow peak of Q."""
        action, config = self.target_actor(batch.next_features).mode(), self.config
        return with_clipped_noise(action, config.target_noise, config.target_noise_clip, batch.generator)

    def target_q(self, batch: Batch) -> Tensor:
        """Clipped double Q-learning: the lower of the twin target critics. The shape is (batch,)."""
        next_q: Tensor = self.target_critics(batch.next_features, self.target_action(batch)).amin(0)
        return batch.reward + batch.discount * next_q

    def critic_losses(self, batch: Batch) -> dict[str, Tensor]:
        with torch.no_grad():
            target_q = self.target_q(batch)
        return td_losses(self.critics(batch.features, batch.action), target_q, batch.weight)

    def actor_loss(self, batch: Batch) -> Tensor:
        """The deterministic policy gradient, through the first critic."""
        action = self.actor(batch.detached).mode()
        return -self.critics.frozen(batch.detached, action, members=1).mean()

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        losses = self.critic_losses(batch)
        if batch.with_actor:
            losses["actor_loss"] = self.actor_loss(batch)
        return losses

    def update(self, batch: Batch) -> dict[str, Tensor]:
        """Delayed updates: the actor and both targets move only once in `actor_every` batches."""
        losses = self.losses(batch)
        if batch.with_actor:  # first, because its gradient passes through the critics as they are now
            self.actor_optimizer.minimize(losses["actor_loss"])
        self.critic_optimizer.minimize(losses["critic_loss"])
        if batch.with_actor:
            self.target_actor.follow(self.config.tau)
            self.target_critics.follow(self.config.tau)
        return losses

    def explore(self, features: Features, mask: Tensor | None) -> Tensor:
        policy = self.actor(features)
        action: Tensor
        if self.pink_noise is None:
            action = policy.sample(self.generator)
        else:
            action = policy.mode() + self.config.exploration_noise * self.pink_noise(self.generator)
        return action


class TD3(TwinDelayed, OffPolicyAgent):
    """Twin delayed deep deterministic policy gradient (Fujimoto et al., 2018), for bounded Box actions."""

    name = "td3"
    Config = TD3Config
    config: TD3Config

    @classmethod
    def preset(cls, env_name: str, on_gpu: bool, config: Settings) -> Preset:
        return narrowed(sac_preset(env_name, "paper"), cls.Config)
