"""PPO: its settings, its losses and its update."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import torch
from torch import Tensor

from ..core.env import legal_actions
from ..core.errors import ConfigError
from ..core.features import Features
from ..core.moments import RunningMoments
from ..core.networks import ValueNetwork
from ..core.optim import Adam
from ..core.policy_spec import PolicySettings
from ..core.recurrent import MemoryKind
from ..core.returns import RewardScaler, generalized_advantages
from ..core.reward import sum_of_terms
from ..core.rollout import Collector
from ..core.settings import Count, Fraction, NonNegative, Positive, PositiveFraction, Range, Settings
from ..core.tree import Tree, tree_map
from .agent import Agent
from .ppo_shortcut import Diagnose, Shortcut, shortcut_applies
from .presets import Preset, ppo_preset


@dataclass(frozen=True, kw_only=True)
class PPOConfig(PolicySettings):
    lr: Positive = 3e-4
    """Adam's learning rate at the start."""
    final_lr_fraction: PositiveFraction = 0.05
    """The rate falls linearly to this share of `lr` over the budget."""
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
    memory: MemoryKind = "none"
    """`gru` or `lstm` gives the policy and the value network a memory of the episode."""
    initial_log_std: Annotated[float, Range(-10, 5)] = 0.0
    """The log of the first action noise, where 1 is half the action range."""
    normalize_reward: bool = True
    """Divide rewards by the spread of the discounted return."""
    min_advantage_std: Positive = 1e-8
    """Advantages are divided by their spread, or by this if it is larger: without reward they are noise."""
    intrinsic_head: bool = False
    """Give bonuses a value head of their own, whose return runs on across the ends of episodes."""
    intrinsic_gamma: Fraction = 0.99
    """The discount of that return."""


class Batch(NamedTuple):
    """Transitions, flattened with time first."""

    features: Features
    mask: Tensor | None
    action: Tensor
    log_prob: Tensor
    advantage: Tensor
    value_target: Tensor


class Sequences(NamedTuple):
    """What recurrent networks need to replay a batch: each environment's memory before its first step."""

    actor_memory: Tensor | None = None
    critic_memory: Tensor | None = None
    starts: Tensor | None = None
    """Where an episode starts, shape (time, envs)."""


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
    _can_spread = True

    @classmethod
    def preset(cls, env_name: str, on_gpu: bool, config: Settings) -> Preset:
        return ppo_preset(env_name, on_gpu, recurrent=getattr(config, "memory", "none") != "none")

    def build(self) -> None:
        config, env = self.config, self.env
        if config.minibatch_size < self._team.size:
            raise ConfigError(
                f"algo.minibatch_size must be at least the {self._team.size} processes that share it."
            )
        self.policy = self.make_policy(memory=config.memory, initial_log_std=config.initial_log_std)
        self.critic = ValueNetwork(
            self.policy.preprocessor,
            config.hidden,
            config.activation,
            config.memory,
            1 + config.intrinsic_head,
        ).to(self.device)
        self.actor_memory = self.policy.memory.initial_state(env.num_envs, self.device)
        self.critic_memory = self.critic.memory.initial_state(env.num_envs, self.device)
        parameters = [*self.policy.parameters(), *self.critic.parameters()]
        self.optimizer = Adam(parameters, config.lr, eps=1e-5, max_grad_norm=config.max_grad_norm)
        self.reward_scaler = RewardScaler(env.num_envs, config.gamma).to(self.device)
        self._share_with_team()
        self.collector = Collector(env, self.objective, self.policy.frames, config.rollout_steps)
        self.rewards = torch.zeros(config.rollout_steps, env.num_envs, device=self.device)
        if config.intrinsic_head:
            self.bonuses = torch.zeros_like(self.rewards)
        # A subclass may have changed the losses, which the shortcut would not notice.
        self._shortcut = Shortcut(self) if type(self) is PPO and shortcut_applies(self) else None
        self._collect = self.graphed(lambda: self.collector.collect(self._act), self.collector.capturable)
        self._score = self.graphed(self._score_rollout, self.objective.capturable)
        self._update = self.graphed(self._learn_from_rollout, self._team.size == 1)

    def iterate(self, progress: float) -> Mapping[str, Tensor | float]:
        lr = self.config.lr * (1 - progress * (1 - self.config.final_lr_fraction))
        self.optimizer.lr.fill_(lr)
        if self._shortcut and not shortcut_applies(self):  # a hook may have been added since
            self._shortcut = None
        if self._shortcut:
            self._shortcut.refresh()
        self._collect()
        self.collector.check()
        self.objective.absorb(self.collector.rollout)
        terms = self._score()
        learned = self._update() if all(self._team.gather(self.objective.is_ready)) else {}
        return {**terms, **learned, **self.objective.update(self.collector.rollout), "lr": lr}

    def _share_with_team(self) -> None:
        """Under `torchrun`, all processes start from the same weights, and keep the same statistics."""
        self.optimizer.flat.copy_(self._team.by_leader(lambda: self.optimizer.flat))
        for module in (*self.policy.modules(), *self.reward_scaler.modules()):
            if isinstance(module, RunningMoments):
                module.team = self._team

    def _act(self, obs: Tree) -> tuple[Tensor, Tree]:
        features, mask = self.policy.preprocessor(obs), self.env.current_action_mask()
        memory = starts = None
        if self.actor_memory is not None:
            starts = self.collector.starts
            memory = self.actor_memory * ~starts.unsqueeze(1)
        if self._shortcut:
            distribution = self._shortcut.distribution(features)
        else:
            distribution, next_memory = self.policy.distribution(features, mask, memory)
            tree_map(Tensor.copy_, self.actor_memory, next_memory)
        action = distribution.sample(self.generator)
        # Only the environment's copy is clipped: the probabilities belong to the action as it was drawn.
        return self.policy.to_env(action), (action, distribution.log_prob(action), memory, starts)

    @torch.no_grad()
    def _score_rollout(self) -> dict[str, Tensor]:
        streamed = self.objective.streamed_terms(self.collector.rollout.flatten())
        terms = {name: term for name, (_, term) in streamed.items()}
        self.rewards.copy_(sum_of_terms(terms).view_as(self.rewards))
        if self.config.intrinsic_head:
            bonuses = [term for stream, term in streamed.values() if stream == "intrinsic"]
            if not bonuses and not self.steps:
                raise ConfigError(
                    "algo.intrinsic_head is for bonuses, and no term of the reward is one. Add one, such as "
                    'reward=count. A reward of your own says that it is a bonus with `stream = "intrinsic"`.'
                )
            self.bonuses.copy_(sum(bonuses, torch.zeros_like(terms["task"])).view_as(self.rewards))
        return {f"reward/{name}": term.mean() for name, term in terms.items()}

    def _learn_from_rollout(self) -> dict[str, Tensor]:
        batch, sequences, explained_variance = self._prepare_batch()
        find_gradient = self._shortcut.gradient if self._shortcut else self._gradient
        last_epoch = []
        for epochs_left in reversed(range(self.config.epochs)):
            for rows, chosen in self._minibatches(len(batch.advantage), sequences):
                gradient, diagnose = find_gradient(batch, rows, chosen)
                diagnostics = {} if epochs_left else diagnose()
                gradient_norm = self.optimizer.step(self._team.mean(gradient))
                if diagnostics:
                    last_epoch.append(diagnostics | {"gradient_norm": gradient_norm})
        means = tree_map(lambda *values: torch.stack(values).mean(), *last_epoch)
        return means | {"explained_variance": explained_variance}

    @torch.no_grad()
    def _prepare_batch(self) -> tuple[Batch, Sequences, Tensor]:
        config, rollout, preprocessor = self.config, self.collector.rollout, self.policy.preprocessor
        flat, (action, log_prob, actor_memory, starts) = rollout.flatten(), self.collector.extras
        preprocessor.update(flat.obs)
        features, next_features = preprocessor.prepare(flat.obs), preprocessor.prepare(flat.next_obs)
        values, memory = self._values(features, self.critic_memory, starts)
        # Each successor is valued with the memory of its own episode, also where a time limit ended that.
        next_values, _ = self._values(next_features, memory)
        sequences = Sequences()
        if self.critic_memory is not None:
            sequences = Sequences(actor_memory[0], self.critic_memory.clone(), starts)
            self.critic_memory.copy_(memory[-self.env.num_envs :])
        advantages = self._advantages(values, next_values)
        targets = advantages + values
        if config.intrinsic_head:
            advantages = advantages.sum(1)
        # Standardised over the rollout, so that no minibatch is too small to have a spread.
        variance, mean = self._team.variance_and_mean(advantages)
        advantages = (advantages - mean) / variance.sqrt().clamp(min=config.min_advantage_std)
        batch = Batch(
            features,
            legal_actions(flat.fields),
            action.flatten(0, 1),
            log_prob.flatten(),
            advantages,
            targets,
        )
        returns = targets.sum(1) if config.intrinsic_head else targets
        return batch, sequences, 1 - variance / (self._team.variance_and_mean(returns)[0] + 1e-8)

    def _values(self, features: Features, memory: Any, starts: Tensor | None = None) -> tuple[Tensor, Any]:
        if self._shortcut:
            return self._shortcut.values(features), None
        encoded = self.policy.preprocessor.encode(features, self.config.minibatch_size)
        return self.critic.forward(encoded, memory, starts)

    def _advantages(self, values: Tensor, next_values: Tensor) -> Tensor:
        """In the shape of `values`: flattened with time first, and with a column for each of two heads."""
        config, rollout, shape = self.config, self.collector.rollout, self.rewards.shape
        rewards = self.reward_scaler(self.rewards, rollout.ended) if config.normalize_reward else self.rewards
        estimate = functools.partial(generalized_advantages, gae_lambda=config.gae_lambda)
        episodic = functools.partial(
            estimate, terminated=rollout.terminated, truncated=rollout.truncated, gamma=config.gamma
        )
        if not config.intrinsic_head:
            return episodic(rewards, values.view(shape), next_values.view(shape)).flatten()
        bonuses = self.bonuses * self.reward_scaler.factor() if config.normalize_reward else self.bonuses
        now, after = values.T.reshape(2, *shape), next_values.T.reshape(2, *shape)
        # For the bonuses, what follows the end of an episode is the start of the next.
        blank = self.critic.memory.initial_state(self.env.num_envs, self.device)
        at_start = self.critic(self.policy.preprocessor(self.collector.obs), blank)[0][:, 1]
        last = torch.where(self.collector.starts, at_start, after[1, -1])
        never = torch.zeros_like(rollout.terminated)
        intrinsic = estimate(
            bonuses,
            now[1],
            torch.cat([now[1, 1:], last[None]]),
            terminated=never,
            truncated=never,
            gamma=config.intrinsic_gamma,
        )
        return torch.stack([episodic(rewards - bonuses, now[0], after[0]), intrinsic], 2).flatten(0, 1)

    def _minibatches(self, size: int, sequences: Sequences) -> Iterator[tuple[Tensor, Sequences]]:
        """The rows of even parts: single transitions, or with memory, whole rollouts of environments."""
        count, num_envs = -(-size * self._team.size // self.config.minibatch_size), self.env.num_envs
        if sequences.starts is None:
            yield from ((rows, sequences) for rows in self._shuffled(size).tensor_split(count))
            return
        first_rows = torch.arange(0, size, num_envs, device=self.device).unsqueeze(1)
        for envs in self._shuffled(num_envs).tensor_split(min(count, num_envs)):
            actor_memory, critic_memory = _rows(sequences[:2], envs)
            chosen = Sequences(actor_memory, critic_memory, sequences.starts.index_select(1, envs))
            yield (first_rows + envs).flatten(), chosen

    def _gradient(self, batch: Batch, rows: Tensor, sequences: Sequences) -> tuple[Tensor, Diagnose]:
        """That of the loss on some rows, as one vector."""
        batch = _select(batch, rows)
        config, features = self.config, self.policy.preprocessor.encode(batch.features)
        distribution, _ = self.policy.distribution(
            features, batch.mask, sequences.actor_memory, sequences.starts
        )
        values, _ = self.critic(features, sequences.critic_memory, sequences.starts)
        log_ratio = distribution.log_prob(batch.action) - batch.log_prob
        ratio = log_ratio.exp()
        policy_loss = clipped_policy_loss(ratio, batch.advantage, config.clip)
        value_loss = torch.nn.functional.mse_loss(values, batch.value_target)
        loss = policy_loss.add(value_loss, alpha=config.value_weight)
        if config.entropy_weight:
            loss = loss.sub(distribution.entropy().mean(), alpha=config.entropy_weight)

        @torch.no_grad()
        def diagnose() -> dict[str, Tensor]:
            return {
                "policy_loss": policy_loss.detach(),
                "value_loss": value_loss.detach(),
                "entropy": distribution.entropy().mean(),
                "approx_kl": (ratio - 1 - log_ratio).mean(),
                "clip_fraction": ((ratio - 1).abs() > config.clip).float().mean(),
            }

        return self.optimizer.gradient(loss), diagnose

    def _shuffled(self, size: int) -> Tensor:
        if self.device.type == "cpu":
            return torch.randperm(size, generator=self.generator)
        return torch.rand(size, generator=self.generator, device=self.device).argsort()  # safe in a graph


def _select(batch: Batch, rows: Tensor) -> Batch:
    features, *rest = _rows(batch, rows)
    return Batch(Features(*features), *rest)


def _rows(tree: Tree, rows: Tensor) -> Tree:
    return tree_map(lambda values: values.index_select(0, rows), tree)
