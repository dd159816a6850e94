"""SAC: its settings, its losses and its update."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from ..core.nn.critic_fields import CriticFields
from ..core.nn.distributions import SquashedGaussian
from ..core.nn.features import Features
from ..core.nn.optim import Adam
from ..core.settings import PositiveInt, Settings
from .off_policy import Algorithm, Batch, OffPolicyAgent, OffPolicyConfig
from .off_policy.networks import Actor, make_critics
from .off_policy.noise import NoiseSettings
from .off_policy.targets import Target, action_and_entropy, expectation, td_losses
from .off_policy.temperature import Temperature, TemperatureSettings
from .training.presets import Preset, sac_preset


@dataclass(frozen=True, kw_only=True)
class SACConfig(NoiseSettings, TemperatureSettings, OffPolicyConfig):
    preset: Literal["paper", "fast"] = "paper"
    """`paper` learns most from each step; `fast` uses many environments to learn sooner by the clock."""
    actor_every: PositiveInt = 1
    """The actor and the temperature learn at one update in this many."""
    critics: PositiveInt = 2
    """The size of the ensemble. Above 2, targets take the lower of a random pair, and the actor the mean."""
    critic_fields: tuple[str, ...] = ()
    """Fields of the environment that the critics read besides the observation. The policy never does."""
    layer_norm: bool = False
    """LayerNorm in the critics, which keeps values in check when there are many updates for each step."""
    entropy_backup: bool = True
    """Whether targets include the entropy bonus. It can drown a sparse reward."""


class SoftActorCritic(Algorithm):
    """The networks, losses and update of `SAC`, and of `RLPD`, which draws other batches."""

    def build_networks(self) -> None:
        config = self.config
        action = self.require_actions(instead="ppo")
        self.policy = self.make_policy(squashed=True)
        self.actor = Actor(self.policy)
        if getattr(config, "critic_fields", ()):  # a dataset's learner has none
            self.critic_fields = CriticFields(config.critic_fields, self.env.fields).to(self.device)
        privileged_size = self.critic_fields.size if self.critic_fields else 0
        self.critics = make_critics(self.policy, config, config.critics, privileged_size=privileged_size)
        self.temperature = Temperature(config, action).to(self.device)
        encoders = self.policy.preprocessor.parameters()
        self.critic_optimizer = Adam([*self.critics.parameters(), *encoders], config.lr)
        self.actor_optimizer = Adam([*self.actor.parameters(), *self.temperature.parameters()], config.lr)
        self.target_critics = Target(self.critics, self.critic_optimizer)

    def target_q(self, batch: Batch) -> Tensor:
        """What the critics learn to predict, shape (batch,)."""
        next_policy = self.actor(batch.next_features, batch.next_mask)
        next_action, next_entropy = action_and_entropy(next_policy, batch.generator)
        q = self.target_critics(batch.next_features, next_action)
        next_value = expectation(next_policy, lower_of_two(q, batch.generator))
        if self.config.entropy_backup:
            next_value = next_value + self.temperature() * next_entropy
        return batch.reward + batch.discount * next_value

    def critic_losses(self, batch: Batch) -> dict[str, Tensor]:
        with torch.no_grad():
            target_q = self.target_q(batch)
        return td_losses(self.critics(batch.features, batch.action), target_q, batch.weight)

    def actor_losses(self, batch: Batch) -> dict[str, Tensor]:
        policy = self.actor(batch.detached, batch.mask)
        action, entropy = action_and_entropy(policy, batch.generator)
        q = self.critics.frozen(batch.detached, action)
        value = expectation(policy, q.mean(0) if len(q) > 2 else q.min(0).values)
        actor_loss = -(value + self.temperature() * entropy).mean()
        return {"actor_loss": actor_loss, **self.temperature.losses(entropy.detach().mean(), batch.mask)}

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return self.critic_losses(batch) | (self.actor_losses(batch) if batch.with_actor else {})

    def update(self, batch: Batch) -> dict[str, Tensor]:
        losses = self.losses(batch)
        if batch.with_actor:  # first, because its gradient passes through the critics as they are now
            self.actor_optimizer.minimize(losses["actor_loss"] + losses["temperature_loss"])
        gradient_norm = self.critic_optimizer.minimize(losses["critic_loss"])
        self.target_critics.follow(self.config.tau)
        return losses | {"gradient_norm": gradient_norm}

    def explore(self, features: Features, mask: Tensor | None) -> Tensor:
        policy: SquashedGaussian = self.actor(features, mask)
        if self.pink_noise is None:
            return policy.sample(self.generator)
        return policy.with_noise(self.pink_noise(self.generator))[0]


class SAC(SoftActorCritic, OffPolicyAgent):
    """Soft actor-critic (Haarnoja et al., 2018; Christodoulou, 2019), for Box or Discrete actions.

    `SoftActorCritic` has the losses. `OffPolicyAgent.iterate` collects steps, and has `update` called.
    """

    name = "sac"
    Config = SACConfig
    config: SACConfig

    @classmethod
    def preset(cls, env_name: str, on_gpu: bool, config: Settings) -> Preset:
        return sac_preset(env_name, getattr(config, "preset", "paper"))


def lower_of_two(q: Tensor, generator: torch.Generator) -> Tensor:
    """The lower of a random pair of critics. That of a large ensemble is far too low (Chen et al., 2021)."""
    if len(q) > 2:
        pair = torch.rand(len(q), generator=generator, device=q.device).topk(2).indices
        q = q.index_select(0, pair)
    return q.amin(0)
