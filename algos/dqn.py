"""Double DQN: its settings, its loss and its update."""

import dataclasses
from dataclasses import dataclass

import torch
from torch import Tensor

from ..core.nn.features import Features
from ..core.nn.optim import Adam
from ..core.policy.value_function import ValueFunction
from ..core.settings import Fraction, Positive, PositiveFraction, PositiveInt, Whole, Widths
from .off_policy import Batch, OffPolicyAgent, OffPolicyConfig
from .off_policy.networks import QNetwork
from .off_policy.targets import Target, td_losses


@dataclass(frozen=True, kw_only=True)
class DQNConfig(OffPolicyConfig):
    final_epsilon: Fraction = 0.05
    """The probability of a random action falls linearly from 1 to this."""
    exploration_fraction: PositiveFraction = 0.1
    """The share of the budget over which it falls. After `init_from` it is at its end from the start."""
    final_lr_fraction: PositiveFraction = 0.05
    """The rate falls linearly to this share of `lr` over the budget, so that the greedy policy settles."""
    max_grad_norm: Positive = 10.0
    """Longer gradients are shortened to this."""
    hidden: Widths = (128, 128)
    lr: Positive = 1e-3
    tau: PositiveFraction = 0.02
    batch_size: PositiveInt = 128
    warmup_steps: Whole = 1000
    updates_per_step: Positive = 0.125
    n_step: PositiveInt = 3


class DQN(OffPolicyAgent):
    """Deep Q-learning (Mnih et al., 2015) with double targets (van Hasselt et al., 2016). Discrete only."""

    name = "dqn"
    Config = DQNConfig
    config: DQNConfig

    def build_networks(self) -> None:
        config = self.config
        self.require_actions(box=False, instead="ppo")
        # The policy's logits are the action values, so its greedy action is the best legal one.
        self.policy = self.make_policy()
        self.policy.spec = dataclasses.replace(self.policy.spec, deterministic=True)
        self.q = QNetwork(self.policy)
        trained = [*self.q.parameters(), *self.policy.preprocessor.parameters()]
        self.optimizer = Adam(trained, config.lr, max_grad_norm=config.max_grad_norm)
        self.target = Target(self.q, self.optimizer)
        self.epsilon = torch.ones((), device=self.device)

    def anneal(self, progress: float) -> None:
        config = self.config
        share = 1.0 if self._warm_start else min(progress / config.exploration_fraction, 1.0)
        self.epsilon.fill_(1 - share * (1 - config.final_epsilon))
        self.optimizer.lr.fill_(config.lr * (1 - progress * (1 - config.final_lr_fraction)))

    def explore(self, features: Features, mask: Tensor | None) -> Tensor:
        """With probability epsilon a uniformly random legal action, and otherwise the best one."""
        q = self.q(features, mask)
        random_scores = torch.rand(q.shape, generator=self.generator, device=self.device)
        random_action = random_scores.masked_fill(q.isneginf(), -1).argmax(0)
        explores = torch.rand(q.shape[1], generator=self.generator, device=self.device) < self.epsilon
        return torch.where(explores, random_action, q.argmax(0)).unsqueeze(1)

    def make_value_function(self) -> ValueFunction:
        return ValueFunction(self.policy, None, {}, self.reward_scale.size.item())

    def target_q(self, batch: Batch) -> Tensor:
        """The trained network chooses the next action, and the target network values it."""
        next_action = self.q(batch.next_features, batch.next_mask).argmax(0, keepdim=True)
        next_q: Tensor = self.target(batch.next_features).gather(0, next_action)[0]
        return batch.reward + batch.discount * next_q

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        with torch.no_grad():
            target_q = self.target_q(batch)
        q = self.q(batch.features).gather(0, batch.action.T)
        return td_losses(q, target_q, batch.weight)

    def update(self, batch: Batch) -> dict[str, Tensor]:
        losses = self.losses(batch)
        gradient_norm = self.optimizer.minimize(losses["critic_loss"])
        self.target.follow(self.config.tau)
        return losses | {"gradient_norm": gradient_norm, "epsilon": self.epsilon}
