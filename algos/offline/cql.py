"""CQL: SAC whose critics push down the values of actions that the dataset did not take."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from ...core.distributions import SquashedGaussian
from ...core.features import Features
from ...core.optim import Adam
from ...core.settings import Count, Fraction, NonNegative, Positive
from ..sac import critic_loss
from .actor_critic import ActorCritic, FineTuningConfig
from .agent import Batch


@dataclass(frozen=True, kw_only=True)
class CQLConfig(FineTuningConfig):
    conservative_weight: NonNegative = 1.0
    """The weight of the penalty on values outside the data. 0 is SAC on a fixed buffer."""
    proposals: Count = 10
    """For continuous actions: how many each of the three sources proposes in each state."""
    best_of_proposals: bool = False
    """For continuous actions: back up the best of the next state's proposals, which helps sparse rewards."""
    actor_lr_fraction: Positive = 1 / 3
    """The learning rate of the actor and the temperature, as a share of `lr`."""
    initial_temperature: Positive = 1.0
    """The first weight of entropy. It is then tuned to hold the policy at its target entropy."""
    target_entropy: float = -1.0
    """For continuous actions: the target for each dimension, with actions scaled to [-1, 1]."""
    target_entropy_share: Fraction = 0.2
    """For discrete actions: the target, as a share of a uniform policy's entropy."""


def conservative_penalty(proposed: Tensor, log_density: Tensor | float, taken: Tensor) -> Tensor:
    """A soft maximum of Q over actions, less Q of the data's action.

    `proposed` is (members, proposals, batch), `log_density` (proposals, batch) and `taken` (members, batch).
    """
    return ((proposed - log_density).logsumexp(1) - taken).mean()


class CQL(ActorCritic):
    """Conservative Q-learning (Kumar et al., 2020), offline and then online. Box or Discrete actions."""

    name = "cql"
    Config: ClassVar[type[CQLConfig]] = CQLConfig
    config: CQLConfig
    can_go_online = True

    def build_networks(self) -> None:
        config, action = self.config, self.checked_actions()
        self.policy = self.make_policy(squashed=True)
        self.build_critics(actions_each=1 + 3 * config.proposals * action.continuous)
        self.log_temperature = nn.Parameter(
            torch.tensor(math.log(config.initial_temperature), device=self.device)
        )
        trained = [*self.actor().parameters(), self.log_temperature]
        self.actor_optimizer = Adam(trained, config.actor_lr_fraction * config.lr)

    def calibrated(self, values: Tensor, batch: Batch) -> Tensor:
        """The values of the policy's proposals, as the penalty takes them."""
        return values

    def critic_losses(self, batch: Batch) -> dict[str, Tensor]:
        is_continuous = self.policy.spec.action.continuous
        values, next_value, penalty = self._continuous(batch) if is_continuous else self._discrete(batch)
        targets = torch.addcmul(batch.reward, batch.discount, next_value)
        loss, _ = critic_loss(values, targets, None)
        return {"critic_loss": loss, "conservative_penalty": penalty, "target_value": targets.mean()}

    def actor_losses(self, batch: Batch) -> dict[str, Tensor]:
        features, temperature = batch.detached, self.log_temperature.detach().exp()
        distribution, _ = self.policy.distribution(features, batch.mask)
        if self.policy.spec.action.continuous:
            action, log_prob = distribution.sample_with_log_prob(batch.generator)
            value, entropy = self.critics(features, action).min(0).values, -log_prob
        else:
            with torch.no_grad():
                values = self.critics(features).amin(0)
            value, entropy = (distribution.log_probs[0].exp() * values).sum(0), distribution.entropy()
        loss = -torch.addcmul(value, temperature, entropy).mean()
        return {"actor_loss": loss, "entropy": entropy.detach().mean(), "temperature": temperature}

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return self.critic_losses(batch) | self.actor_losses(batch)

    def update(self, batch: Batch, with_actor: bool) -> dict[str, Tensor]:
        critic = self.critic_losses(batch)
        penalty = self.config.conservative_weight * critic["conservative_penalty"]
        self.critic_optimizer.minimize(critic["critic_loss"] + penalty)
        actor = self.actor_losses(batch)
        excess_entropy = actor["entropy"] - self._target_entropy(batch.mask)
        self.actor_optimizer.minimize(actor["actor_loss"] + self.log_temperature * excess_entropy)
        self.target_critics.follow(self.config.tau)
        return critic | actor

    def _continuous(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The values of the data's actions, the value of the next states, and the penalty."""
        count, (rows, size) = self.config.proposals, batch.action.shape
        with torch.no_grad():
            uniform = self.policy.to_env.uniform(count * rows, batch.generator)
            here, log_prob = self._propose(batch.features, batch.generator)
            ahead, next_log_prob = self._propose(batch.next_features, batch.generator)
            log_density = torch.cat([torch.full_like(log_prob, -size * math.log(2)), log_prob, next_log_prob])
            tried = count if self.config.best_of_proposals else 1
            next_values = self.target_critics(_repeated(batch.next_features, tried), ahead[: tried * rows])
            next_value = next_values.amin(0).view(tried, rows).amax(0)
        # The next state's proposals are valued in this state too.
        actions = torch.cat([batch.action, uniform, here, ahead])
        values = self.critics(_repeated(batch.features, 1 + 3 * count), actions).view(2, -1, rows)
        taken, of_uniform, of_policy = values.split([1, count, 2 * count], 1)
        proposed = torch.cat([of_uniform, self.calibrated(of_policy, batch)], 1)
        return (
            taken[:, 0],
            next_value,
            conservative_penalty(proposed, log_density.view(-1, rows), taken[:, 0]),
        )

    def _discrete(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """As `_continuous`, with exact sums over the legal actions."""
        with torch.no_grad():
            chances = self.policy.distribution(batch.next_features, batch.next_mask)[0].log_probs[0].exp()
            next_value = (chances * self.target_critics(batch.next_features).amin(0)).sum(0)
        values = self.critics(batch.features)
        taken = values.gather(1, batch.action.T.expand(2, 1, -1)).squeeze(1)
        legal = values if batch.mask is None else values.masked_fill(~batch.mask.T, -math.inf)
        return taken, next_value, conservative_penalty(legal, 0.0, taken)

    def _propose(self, features: Features, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        once, count = self.policy.distribution(features)[0], self.config.proposals
        many = SquashedGaussian(once.mean.repeat(count, 1), once.log_std.repeat(count, 1))
        return many.sample_with_log_prob(generator)

    def _target_entropy(self, mask: Tensor | None) -> Tensor | float:
        config, action = self.config, self.policy.spec.action
        if action.continuous:
            return config.target_entropy * action.size
        most = math.log(action.sizes[0]) if mask is None else mask.sum(1).log().mean()
        return config.target_entropy_share * most


def _repeated(features: Features, count: int) -> Features:
    if count == 1:
        return features
    dense = None if features.dense is None else features.dense.repeat(count, 1)
    return Features(dense, tuple(codes.repeat(count, 1) for codes in features.codes))
