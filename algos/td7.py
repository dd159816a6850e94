"""TD7: TD3 with learned embeddings of states and actions, clipped targets and priorities."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from ..core.actions import ActionSpec
from ..core.nn.critics import CriticEnsemble
from ..core.nn.embedded import Embedding, average_l1_norm, joined
from ..core.nn.features import Features, Preprocessor
from ..core.nn.fused import FusedTorso
from ..core.nn.networks import InputLayer
from ..core.nn.optim import Adam
from ..core.policy import Policy
from ..core.settings import Fraction, PositiveFraction, PositiveInt, Settings
from .off_policy import Batch, OffPolicyAgent, OffPolicyConfig
from .off_policy.noise import NoiseSettings
from .off_policy.targets import TD_ERRORS, Target
from .td3 import TD3Settings, with_clipped_noise
from .training.presets import Preset


@dataclass(frozen=True, kw_only=True)
class TD7Config(NoiseSettings, TD3Settings, OffPolicyConfig):
    target_every: PositiveInt = 250
    """Updates between copies of the networks to their targets."""
    tau: PositiveFraction = 1.0
    priority_exponent: Fraction = 0.4
    """A transition's priority is its error, or at least 1, to this power."""


class Encoders(nn.Module):
    """Of a state, and of a state's embedding with an action. The second predicts the next state's first."""

    def __init__(self, preprocessor: Preprocessor, action_size: int, width: int) -> None:
        super().__init__()
        self.state = Embedding(preprocessor, width)
        self.state_action = Embedding(Preprocessor.of_vectors(width + action_size), width)

    def of_state(self, features: Features) -> Tensor:
        return average_l1_norm(self.state(features))

    def of_action(self, embedded_state: Tensor, action: Tensor) -> Tensor:
        embedded: Tensor = self.state_action(Features(torch.cat([embedded_state, action], 1), ()))
        return embedded


class EmbeddedActor(nn.Module):
    """The trained part of a policy with an `EmbeddedTorso`. It is given the embedding."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        head: Any = policy.head
        self.projection, self.body, self.last = policy.torso.projection, policy.torso.body, head.layer
        self._fused = FusedTorso(self.body, self.last)

    def forward(self, features: Features, embedded_state: Tensor) -> Tensor:
        inputs = joined(self.projection(features), embedded_state)
        return self._fused.outputs(inputs, self.body, self.last).tanh()


class EmbeddedCritic(nn.Module):
    def __init__(self, preprocessor: Preprocessor, action_size: int, hidden: tuple[int, ...]) -> None:
        super().__init__()
        width = hidden[0]
        self.projection = InputLayer(preprocessor, width, action_size)
        # The projection has the action's place: the last input, and the only one whose gradient it learns by.
        projected = ActionSpec.of(spaces.Box(-1, 1, (width,)))
        self.body = CriticEnsemble(
            Preprocessor.of_vectors(width), projected, hidden, "elu", members=1, privileged_size=width
        )

    def forward(
        self, features: Features, action: Tensor, embeddings: Features, *, frozen: bool = False
    ) -> Tensor:
        projected = average_l1_norm(self.projection(features._replace(privileged=action).for_critic()))
        values: Tensor = (self.body.frozen if frozen else self.body)(embeddings, projected)
        return values


class TwinCritics(nn.ModuleList):
    """With the range of their targets, so that a warm start loads both or neither."""

    targets_seen: Tensor
    """The lowest and the highest target so far."""
    value_limits: Tensor
    """The same, as of the latest copy to the target networks."""

    def __init__(self, critics: Iterable[EmbeddedCritic]) -> None:
        super().__init__(critics)
        self.register_buffer("targets_seen", torch.zeros(2))
        self.register_buffer("value_limits", torch.zeros(2))

    def forward(
        self,
        features: Features,
        action: Tensor,
        encoders: Encoders,
        embedded_state: Tensor,
        frozen: bool = False,
    ) -> Tensor:
        """Shape (2, batch). With `frozen`, for the actor's loss, their bodies get no gradients."""
        embeddings = Features(embedded_state, (), privileged=encoders.of_action(embedded_state, action))
        return torch.cat([critic(features, action, embeddings, frozen=frozen) for critic in self])


class TD7(OffPolicyAgent):
    """TD7 (Fujimoto et al., 2023), for bounded Box actions.

    Actor and critics read a frozen copy of the encoders, and their targets the copy before that.
    """

    name = "td7"
    Config = TD7Config
    config: TD7Config

    @classmethod
    def preset(cls, env_name: str, on_gpu: bool, config: Settings) -> Preset:
        return Preset(1, 300_000)

    def build_networks(self) -> None:
        config = self.config
        action_size = self.require_actions(discrete=False, instead="sac or ppo").size
        log_std = math.log(config.exploration_noise)
        self.policy = self.make_policy(embedded=True, tanh_mean=True, initial_log_std=log_std)
        preprocessor = self.policy.preprocessor
        self.actor = EmbeddedActor(self.policy)
        self.encoders = Encoders(preprocessor, action_size, config.hidden[0]).to(self.device)
        critics = (EmbeddedCritic(preprocessor, action_size, config.hidden) for _ in range(2))
        self.critics = TwinCritics(critics).to(self.device)
        self.encoder_optimizer = Adam(self.encoders.parameters(), config.lr)
        self.critic_optimizer = Adam([*self.critics.parameters(), *preprocessor.parameters()], config.lr)
        self.actor_optimizer = Adam(self.actor.parameters(), config.lr)
        self.frozen_encoders = Target(self.encoders, self.encoder_optimizer)
        self.target_encoders = Target(self.encoders, self.encoder_optimizer)
        self.target_critics = Target(self.critics, self.critic_optimizer)
        self.target_actor = Target(self.actor, self.actor_optimizer)
        self.policy.torso.embedding = self.frozen_encoders.network.state

    def encoder_loss(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            next_state = self.encoders.of_state(batch.next_features)
        predicted = self.encoders.of_action(self.encoders.of_state(batch.detached), batch.action)
        return nn.functional.mse_loss(predicted, next_state)

    def target_q(self, batch: Batch) -> Tensor:
        """Values are held within those seen so far, since wide embeddings extrapolate badly."""
        config, encoders = self.config, self.target_encoders.network
        embedded = encoders.of_state(batch.next_features)
        action = self.target_actor(batch.next_features, embedded)
        action = with_clipped_noise(action, config.target_noise, config.target_noise_clip, batch.generator)
        next_q: Tensor = self.target_critics(batch.next_features, action, encoders, embedded).amin(0)
        return batch.reward + batch.discount * next_q.clamp(*self.critics.value_limits)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        encoders = self.frozen_encoders.network
        with torch.no_grad():
            target_q, embedded = self.target_q(batch), encoders.of_state(batch.detached)
        q = self.critics(batch.features, batch.action, encoders, embedded)
        losses = {
            "encoder_loss": self.encoder_loss(batch),
            # With Huber's loss and priorities of at least 1, sampling needs no importance weights.
            "critic_loss": nn.functional.huber_loss(q, target_q.expand_as(q)),
            TD_ERRORS: (q.detach() - target_q).abs().amax(0, keepdim=True).clamp(min=1),
            "target_value": target_q.mean(),
            "lowest_target": target_q.min(),
            "highest_target": target_q.max(),
        }
        if batch.with_actor:
            action = self.actor(batch.detached, embedded)
            losses["actor_loss"] = -self.critics(batch.detached, action, encoders, embedded, True).mean()
        return losses

    def update(self, batch: Batch) -> dict[str, Tensor]:
        losses = self.losses(batch)
        if batch.with_actor:  # first, because its gradient passes through the critics as they are now
            self.actor_optimizer.minimize(losses["actor_loss"])
        self.critic_optimizer.minimize(losses["critic_loss"])
        self.encoder_optimizer.minimize(losses["encoder_loss"])
        self.critics.targets_seen[0].clamp_(max=losses["lowest_target"])
        self.critics.targets_seen[1].clamp_(min=losses["highest_target"])
        is_due = (self.critic_optimizer.count % self.config.target_every == 0).float()
        if not is_due.is_cpu or is_due:  # a CUDA graph cannot branch, so there it moves by 0 or by 1
            self.target_actor.follow(is_due * self.config.tau)
            self.target_critics.follow(is_due * self.config.tau)
            self.target_encoders.follow(is_due, self.frozen_encoders)
            self.frozen_encoders.follow(is_due)
            self.critics.value_limits.lerp_(self.critics.targets_seen, is_due)
        return losses

    def explore(self, features: Features, mask: Tensor | None) -> Tensor:
        action: Tensor = self.actor(features, self.frozen_encoders.network.of_state(features))
        if self.pink_noise is None:
            noise = torch.randn(action.shape, generator=self.generator, device=self.device)
        else:
            noise = self.pink_noise(self.generator)
        return action + self.config.exploration_noise * noise

    def _networks_run_on_kernels(self) -> bool:
        return self.device.type == "cpu" and not self.policy.preprocessor.encoders

    def _networks_were_loaded(self) -> None:
        """The policy's embedding is the one that it acts by, and may be all that the source had."""
        self.encoders.state.load_state_dict(self.policy.torso.embedding.state_dict())
        super()._networks_were_loaded()
