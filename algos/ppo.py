"""PPO: its settings, its losses and its update."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor

from ..core.features import Features
from ..core.networks import Activation, ValueNetwork
from ..core.optim import Adam
from ..core.policy import Policy, PolicySpec
from ..core.returns import RewardScaler, generalized_advantages
from ..core.reward import sum_of_terms
from ..core.rollout import Collector
from ..core.settings import Count, Fraction, NonNegative, Positive, PositiveFraction, Range, Settings, Widths
from ..core.tree import Tree, tree_map
from .agent import Agent
from .presets import Preset, ppo_preset


@dataclass(frozen=True, kw_only=True)
class PPOConfig(Settings):
    lr: Positive = 3e-4
    """Adam's learning rate at the start."""
    final_lr_fraction: PositiveFraction = 0.05
    """The rate falls linearly to this share of `lr` over the first budget, and stays there."""
    gamma: Fraction = 0.99
    """The discount."""
    gae_lambda: Fraction = 0.95
    """How far advantages look ahead: 0 trusts the value function, 1 only the rewards."""
    rollout_steps: Count = 256
    """Steps of each environment between updates."""
    minibatch_size: Count = 256
    """Transitions for each gradient step, at most: a rollout is split into even parts."""
    epochs: Count = 10
    """Passes over each rollout."""
    clip: Positive = 0.2
    """How far from 1 the ratio of new to old action probability is still rewarded for moving."""
    entropy_weight: NonNegative = 0.0
    """The bonus for keeping the policy random."""
    value_weight: NonNegative = 0.5
    """The weight of the value function's squared error."""
    max_grad_norm: Positive = 0.5
    """Longer gradients are shortened to this."""
    hidden: Widths = (64, 64)
    """The hidden layers of the policy, and of the separate value network."""
    activation: Activation = "tanh"
    """`tanh`, `relu` or `elu`."""
    encoder: Literal["auto", "flat"] = "auto"
    """`auto` treats categories and grid codes as one-hot; `flat` feeds all raw values to the MLP."""
    initial_log_std: Annotated[float, Range(-10, 5)] = 0.0
    """The log of the first action noise, where 1 is half the action range."""
    normalize_obs: bool = True
    """Standardise real-valued observations. The statistics are part of the policy."""
    normalize_reward: bool = True
    """Divide rewards by the spread of the discounted return."""
    min_advantage_std: Positive = 1e-8
    """Advantages are divided by their spread, or by this if it is larger: without reward they are noise."""
    cuda_graphs: bool = True
    """On a GPU, replay rollout and update as CUDA graphs."""

    execution_only: ClassVar[tuple[str, ...]] = ("cuda_graphs",)


class Batch(NamedTuple):
    features: Features
    action: Tensor
    log_prob: Tensor
    advantage: Tensor
    value_target: Tensor


def clipped_policy_loss(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """The negative of PPO's surrogate objective. `ratio` and `advantage` have shape (batch,)."""
    if ratio.shape != advantage.shape or ratio.ndim != 1:
        raise ValueError(
            f"Expected two vectors, got shapes {tuple(ratio.shape)} and {tuple(advantage.shape)}."
        )
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()


class PPO(Agent):
    """Proximal policy optimisation (Schulman et al., 2017), for any supported action space."""

    name = "ppo"
    Config = PPOConfig
    config: PPOConfig

    @classmethod
    def preset(cls, env_name: str, on_gpu: bool, config: Settings) -> Preset:
        return ppo_preset(env_name, on_gpu)

    def build(self) -> None:
        config, env = self.config, self.env
        spec = PolicySpec.for_spaces(
            env.observation_space,
            env.action_space,
            hidden=config.hidden,
            activation=config.activation,
            encoder=config.encoder,
            normalize_obs=config.normalize_obs,
            initial_log_std=config.initial_log_std,
        )
        self.policy = Policy(spec).to(self.device)
        self.critic = ValueNetwork(self.policy.preprocessor, config.hidden, config.activation).to(self.device)
        parameters = [*self.policy.parameters(), *self.critic.parameters()]
        self.optimizer = Adam(parameters, config.lr, eps=1e-5, max_grad_norm=config.max_grad_norm)
        self.reward_scaler = RewardScaler(env.num_envs, config.gamma).to(self.device)
        self.collector = Collector(env, self.objective, config.rollout_steps)
        self.rewards = torch.zeros(config.rollout_steps, env.num_envs, device=self.device)
        self._collect = self.graphed(lambda: self.collector.collect(self._act), self.collector.capturable)
        self._score = self.graphed(self._score_rollout, self.objective.capturable)
        self._update = self.graphed(self._learn_from_rollout)

    def iterate(self, progress: float) -> Mapping[str, Tensor | float]:
        lr = self.config.lr * (1 - progress * (1 - self.config.final_lr_fraction))
        self.optimizer.lr.fill_(lr)
        self._collect()
        self.collector.check()
        terms = self._score()
        return {**terms, **self._update(), **self.objective.update(self.collector.rollout), "lr": lr}

    def _act(self, obs: Tree) -> tuple[Tensor, Tree]:
        distribution = self.policy.distribution(self.policy.preprocessor(obs))
        action = distribution.sample(self.generator)
        # Only the environment's copy is clipped: the probabilities belong to the action as it was drawn.
        return self.policy.to_env(action), (action, distribution.log_prob(action))

    @torch.no_grad()
    def _score_rollout(self) -> dict[str, Tensor]:
        terms = self.objective.terms(self.collector.rollout.flatten())
        self.rewards.copy_(sum_of_terms(terms).view_as(self.rewards))
        return {f"reward/{name}": term.mean() for name, term in terms.items()}

    def _learn_from_rollout(self) -> dict[str, Tensor]:
        batch, explained_variance = self._prepare_batch()
        size = len(batch.advantage)
        minibatches = -(-size // self.config.minibatch_size)
        for _ in range(self.config.epochs):
            last_epoch = []
            for rows in self._shuffled(size).tensor_split(minibatches):
                loss, diagnostics = self._loss(_select(batch, rows))
                last_epoch.append(diagnostics | {"gradient_norm": self.optimizer.minimize(loss)})
        means = tree_map(lambda *values: torch.stack(values).mean(), *last_epoch)
        return means | {"explained_variance": explained_variance}

    @torch.no_grad()
    def _prepare_batch(self) -> tuple[Batch, Tensor]:
        config, rollout, preprocess = self.config, self.collector.rollout, self.policy.preprocessor
        flat = rollout.flatten()
        preprocess.update(flat.obs)
        features = preprocess(flat.obs)
        values = self.critic(features).view_as(self.rewards)
        advantages = generalized_advantages(
            self.reward_scaler(self.rewards, rollout.ended) if config.normalize_reward else self.rewards,
            values,
            self.critic(preprocess(flat.next_obs)).view_as(values),
            terminated=rollout.terminated,
            truncated=rollout.truncated,
            gamma=config.gamma,
            gae_lambda=config.gae_lambda,
        ).flatten()
        targets = advantages + values.flatten()
        variance, mean = torch.var_mean(advantages, correction=0)
        spread = variance.sqrt().clamp(min=config.min_advantage_std)
        action, log_prob = (stored.flatten(0, 1) for stored in self.collector.extras)
        # Standardised over the rollout, so that no minibatch is too small to have a spread.
        batch = Batch(features, action, log_prob, (advantages - mean) / spread, targets)
        return batch, 1 - variance / (targets.var(correction=0) + 1e-8)

    def _loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        config = self.config
        distribution = self.policy.distribution(batch.features)
        log_ratio = distribution.log_prob(batch.action) - batch.log_prob
        ratio = log_ratio.exp()
        policy_loss = clipped_policy_loss(ratio, batch.advantage, config.clip)
        value_loss = torch.nn.functional.mse_loss(self.critic(batch.features), batch.value_target)
        loss = policy_loss.add(value_loss, alpha=config.value_weight)
        entropy = distribution.entropy().mean()
        if config.entropy_weight:
            loss = loss.sub(entropy, alpha=config.entropy_weight)
        with torch.no_grad():
            return loss, {
                "policy_loss": policy_loss.detach(),
                "value_loss": value_loss.detach(),
                "entropy": entropy.detach(),
                "approx_kl": (ratio - 1 - log_ratio).mean(),
                "clip_fraction": ((ratio - 1).abs() > config.clip).float().mean(),
            }

    def _shuffled(self, size: int) -> Tensor:
        if self.device.type == "cpu":
            return torch.randperm(size, generator=self.generator)
        return torch.rand(size, generator=self.generator, device=self.device).argsort()  # safe in a graph


def _select(batch: Batch, rows: Tensor) -> Batch:
    features, *rest = tree_map(lambda values: values.index_select(0, rows), batch)
    return Batch(Features(*features), *rest)
