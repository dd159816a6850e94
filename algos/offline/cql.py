"""CQL: SAC whose critics push down the values of actions that the dataset did not take."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ...core.nn.distributions import SquashedGaussian
from ...core.nn.features import Features
from ...core.nn.optim import Adam
from ...core.settings import Fraction, NonNegative, Positive, PositiveInt
from ..off_policy import Algorithm, Batch
from ..off_policy.networks import Actor, make_critics
from ..off_policy.targets import Target, action_and_entropy, expectation, td_losses
from ..off_policy.temperature import Temperature, TemperatureSettings
from .agent import OfflineAgent
from .settings import FineTuningConfig


@dataclass(frozen=True, kw_only=True)
class CQLConfig(TemperatureSettings, FineTuningConfig):
    conservative_weight: NonNegative = 1.0
    """The weight of the penalty on values outside the data. 0 is SAC on a fixed buffer."""
    proposals: PositiveInt = 10
    """For continuous actions: how many each of the three sources proposes in each state."""
    best_of_proposals: bool = False
    """For continuous actions: back up the best of the next state's proposals, which helps sparse rewards."""
    actor_lr_fraction: Positive = 1 / 3
    """The learning rate of the actor and the temperature, as a share of `lr`."""
    target_entropy_share: Fraction = 0.2


def conservative_penalty(proposed: Tensor, log_density: Tensor | float, taken: Tensor) -> Tensor:
    """A soft maximum of Q over actions, less Q of the data's action.

    `proposed` is (members, proposals, batch), `log_density` (proposals, batch) and `taken` (members, batch).
    """
    return ((proposed - log_density).logsumexp(1) - taken).mean()


class Conservative(Algorithm):
    """The networks, losses and update of `CQL` and `CalQL`."""

    def build_networks(self) -> None:
        config = self.config
        action = self.require_actions(instead="bc or iql")
        self.policy = self.make_policy(squashed=True)
        self.actor = Actor(self.policy)
        self.critics = make_critics(
            self.policy, config, actions_each=1 + 3 * config.proposals * action.continuous
        )
        self.temperature = Temperature(config, action).to(self.device)
        encoders = self.policy.preprocessor.parameters()
        self.critic_optimizer = Adam([*self.critics.parameters(), *encoders], config.lr)
        trained = [*self.actor.parameters(), *self.temperature.parameters()]
        self.actor_optimizer = Adam(trained, config.actor_lr_fraction * config.lr)
        self.target_critics = Target(self.critics, self.critic_optimizer)

    def calibrated(self, q: Tensor, batch: Batch) -> Tensor:
        """The values of the policy's proposals, as the penalty takes them."""
        return q

    def critic_losses(self, batch: Batch) -> dict[str, Tensor]:
        is_continuous = self.policy.spec.action.continuous
        q, next_q, penalty = self._continuous(batch) if is_continuous else self._discrete(batch)
        target_q = batch.reward + batch.discount * next_q
        return td_losses(q, target_q) | {"conservative_penalty": penalty}

    def actor_losses(self, batch: Batch) -> dict[str, Tensor]:
        policy = self.actor(batch.detached, batch.mask)
        action, entropies = action_and_entropy(policy, batch.generator)
        q = self.critics.frozen(batch.detached, action).min(0).values
        entropy = entropies.mean()
        actor_loss = -(expectation(policy, q).mean() + self.temperature() * entropy)
        return {"actor_loss": actor_loss, **self.temperature.losses(entropy, batch.mask)}

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return self.critic_losses(batch) | self.actor_losses(batch)

    def update(self, batch: Batch) -> dict[str, Tensor]:
        losses = self.losses(batch)
        # The actor goes first, because its gradient passes through the critics as they are now.
        self.actor_optimizer.minimize(losses["actor_loss"] + losses["temperature_loss"])
        penalty = self.config.conservative_weight * losses["conservative_penalty"]
        self.critic_optimizer.minimize(losses["critic_loss"] + penalty)
        self.target_critics.follow(self.config.tau)
        return losses

    def _continuous(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The values of the data's actions, the value of the next states, and the penalty."""
        count, (rows, size) = self.config.proposals, batch.action.shape
        with torch.no_grad():
            uniform = self.policy.to_env.uniform(count * rows, batch.generator)
            here, log_prob = self._propose(batch.features, batch.generator)
            ahead, next_log_prob = self._propose(batch.next_features, batch.generator)
            log_density = torch.cat([torch.full_like(log_prob, -size * math.log(2)), log_prob, next_log_prob])
            tried = count if self.config.best_of_proposals else 1
            next_q = self.target_critics(_repeated(batch.next_features, tried), ahead[: tried * rows])
            next_q = next_q.amin(0).view(tried, rows).amax(0)
        # The next state's proposals are valued in this state too.
        actions = torch.cat([batch.action, uniform, here, ahead])
        q = self.critics(_repeated(batch.features, 1 + 3 * count), actions).view(2, -1, rows)
        taken, of_uniform, of_policy = q.split([1, count, 2 * count], 1)
        proposed = torch.cat([of_uniform, self.calibrated(of_policy, batch)], 1)
        return taken[:, 0], next_q, conservative_penalty(proposed, log_density.view(-1, rows), taken[:, 0])

    def _discrete(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """As `_continuous`, with exact sums over the legal actions."""
        with torch.no_grad():
            next_policy = self.actor(batch.next_features, batch.next_mask)
            next_q = expectation(next_policy, self.target_critics(batch.next_features).amin(0))
        q = self.critics(batch.features)
        taken = q.gather(1, batch.action.T.expand(2, 1, -1)).squeeze(1)
        legal = q if batch.mask is None else q.masked_fill(~batch.mask.T, -math.inf)
        return taken, next_q, conservative_penalty(legal, 0.0, taken)

    def _propose(self, features: Features, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        once, count = self.actor(features), self.config.proposals
        many = SquashedGaussian(once.mean.repeat(count, 1), once.log_std.repeat(count, 1))
        return many.sample_with_log_prob(generator)


class CQL(Conservative, OfflineAgent):
    """Conservative Q-learning (Kumar et al., 2020), offline and then online. Box or Discrete actions."""

    name = "cql"
    Config = CQLConfig
    config: CQLConfig


def _repeated(features: Features, count: int) -> Features:
    if count == 1:
        return features
    dense = None if features.dense is None else features.dense.repeat(count, 1)
    return Features(dense, tuple(codes.repeat(count, 1) for codes in features.codes))
