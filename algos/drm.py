"""DrM: DrQ-v2, which explores and is perturbed by how many of its actor's units are dormant."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..core.nn.critics import CriticEnsemble
from ..core.nn.features import Features
from ..core.nn.networks import ValueNetwork, seeded_initialization
from ..core.nn.optim import Adam
from ..core.seeding import branch
from ..core.settings import Fraction, Positive, PositiveFraction, PositiveInt, Settings, Whole
from .off_policy import Batch, OffPolicyAgent, OffPolicyConfig
from .off_policy.networks import Actor, dormant_share, make_critics
from .off_policy.targets import Target, expectile_loss, td_losses
from .td3 import with_clipped_noise
from .training.presets import Preset

_FIRST_NOISE, _LAST_NOISE, _NOISE_CLIP = 1.0, 0.1, 0.3
_AWAKE = 0.2  # the dormant share below which an actor counts as awake
_EXPECTILE, _MOST_OPTIMISM, _LEAST_KEPT = 0.9, 0.6, 0.2


@dataclass(frozen=True, kw_only=True)
class DrMConfig(OffPolicyConfig):
    use_dormancy: bool = True
    """Whether the dormant share drives noise, perturbation and optimism. Without it this is DrQ-v2."""
    noise_steps: PositiveInt = 500_000
    """The steps over which the noise falls from 1 to 0.1. For DrM they start once the actor is awake."""
    perturb_every: PositiveInt = 100_000
    """Steps between moves of the actor and the critics towards new random weights."""
    most_kept: Fraction = 0.9
    """The largest share of the weights that such a move keeps."""
    layer_norm: bool = False
    """LayerNorm in the critics, which keeps values in check when there are many updates for each step."""
    lr: Positive = 1e-4
    tau: PositiveFraction = 0.01
    n_step: PositiveInt = 3
    warmup_steps: Whole = 2000
    updates_per_step: Positive = 0.5


class DrM(OffPolicyAgent):
    """DrM (Xu et al., 2024) and DrQ-v2 (Yarats et al., 2022), for images and bounded Box actions."""

    name = "drm"
    Config = DrMConfig
    config: DrMConfig

    @classmethod
    def preset(cls, env_name: str, on_gpu: bool, config: Settings) -> Preset:
        return Preset(1, 1_000_000)

    def build_networks(self) -> None:
        config = self.config
        self.require_actions(discrete=False, instead="sac or dqn")
        self.policy = self.make_policy(tanh_mean=True, initial_log_std=math.log(_LAST_NOISE))
        self.actor = Actor(self.policy)
        self.critics, self.value = self._new_critics()
        trained = [
            *self.critics.parameters(),
            *self.value.parameters(),
            *self.policy.preprocessor.parameters(),
        ]
        self.critic_optimizer = Adam(trained, config.lr)
        self.actor_optimizer = Adam(self.actor.parameters(), config.lr)
        self.target_critics = Target(self.critics, self.critic_optimizer)
        self.dormant = torch.ones((), device=self.device)
        self.noise = torch.tensor(_FIRST_NOISE, device=self.device)
        self.awake_since = torch.tensor(-1 if config.use_dormancy else 0)

    def iterate(self, progress: float) -> Mapping[str, Tensor | float]:
        config, dormant = self.config, self.dormant.item()
        if self.awake_since < 0 and dormant < _AWAKE:
            self.awake_since.fill_(self.steps)
        self.noise.fill_(self.exploration_noise(dormant))
        metrics = super().iterate(progress)
        end = self.steps + self.steps_per_iteration
        is_due = end // config.perturb_every > self.steps // config.perturb_every
        # The last weights are the result, so they get time to recover.
        is_near_end = progress > 0 and self.steps / progress - end < config.perturb_every / 2
        if config.use_dormancy and is_due and end > config.warmup_steps and not is_near_end:
            self.perturb(min(max(1 - 2 * dormant, _LEAST_KEPT), config.most_kept))
        return {**metrics, "noise": self.noise}

    def exploration_noise(self, dormant: float) -> float:
        by_dormancy = 1 / (1 + math.exp(-10 * (dormant - _AWAKE))) if self.config.use_dormancy else 0.0
        if self.awake_since < 0:
            return by_dormancy
        share = min((self.steps - int(self.awake_since)) / self.config.noise_steps, 1)
        return max(by_dormancy, _FIRST_NOISE + share * (_LAST_NOISE - _FIRST_NOISE))

    @torch.no_grad()
    def perturb(self, kept: float) -> None:
        """Keep this share of each weight but the encoders', and take the rest from a new network."""
        with seeded_initialization(branch(self.seed, f"perturbation at {self.steps}")):
            actor, (critics, value) = Actor(self.make_policy(tanh_mean=True)), self._new_critics()
        for network, new in ((self.actor, actor), (self.critics, critics), (self.value, value)):
            for (name, weights), fresh in zip(network.named_parameters(), new.parameters(), strict=True):
                if not name.endswith("log_std"):
                    weights.lerp_(fresh, 1 - kept)
        self.target_critics.move_towards(nn.utils.parameters_to_vector(critics.parameters()), 1 - kept)
        self.actor_optimizer.forget()
        self.critic_optimizer.forget()

    def target_q(self, batch: Batch) -> Tensor:
        """An awake actor also bootstraps from the better of the actions in replay."""
        action = with_clipped_noise(
            self.actor(batch.next_features).mode(), self.noise, _NOISE_CLIP, batch.generator
        )
        next_value: Tensor = self.target_critics(batch.next_features, action).amin(0)
        if self.config.use_dormancy:
            optimism = _MOST_OPTIMISM * torch.sigmoid(50 * (_AWAKE - self.dormant))
            next_value = optimism * self.value(batch.next_features)[0] + (1 - optimism) * next_value
        return batch.reward + batch.discount * next_value

    def actor_loss(self, batch: Batch) -> Tensor:
        mean: Tensor = self.actor(batch.detached).mode()
        # The gradient passes through the clip at the bounds as if it were not there.
        noise = (with_clipped_noise(mean, self.noise, _NOISE_CLIP, batch.generator) - mean).detach()
        return -self.critics.frozen(batch.detached, mean + noise).min(0).values.mean()

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        with torch.no_grad():
            target_q = self.target_q(batch)
        q = self.critics(batch.features, batch.action)
        losses = td_losses(q, target_q, batch.weight) | {"actor_loss": self.actor_loss(batch)}
        if self.config.use_dormancy:
            advantage = q.detach().amin(0) - self.value(batch.detached)[0]
            losses["value_loss"] = expectile_loss(advantage, _EXPECTILE)
        return losses

    def update(self, batch: Batch) -> dict[str, Tensor]:
        if self.config.use_dormancy:
            self.dormant.copy_(dormant_share(self.policy, batch.detached))
        losses = self.losses(batch)
        self.actor_optimizer.minimize(
            losses["actor_loss"]
        )  # first: it passes through the critics as they are
        self.critic_optimizer.minimize(losses["critic_loss"] + losses.get("value_loss", 0))
        self.target_critics.follow(self.config.tau)
        return losses

    def explore(self, features: Features, mask: Tensor | None) -> Tensor:
        mean: Tensor = self.actor(features).mode()
        return mean + self.noise * torch.randn(mean.shape, generator=self.generator, device=self.device)

    def _new_critics(self) -> tuple[CriticEnsemble, ValueNetwork]:
        config = self.config
        value = ValueNetwork(self.policy.preprocessor, config.hidden, config.activation, "none")
        return make_critics(self.policy, config), value.to(self.device)
