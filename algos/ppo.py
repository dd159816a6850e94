"""PPO: its settings, its losses and its update."""

import logging
import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from torch import Tensor

from ..core.env import Env, legal_actions
from ..core.errors import ConfigError
from ..core.nn.critic_fields import CriticFields
from ..core.nn.moments import RunningMoments
from ..core.nn.networks import ValueNetwork
from ..core.nn.optim import Adam
from ..core.nn.recurrent import MemoryKind
from ..core.policy.spec import PolicySettings
from ..core.policy.value_function import ValueFunction
from ..core.rollout.returns import RewardScaler
from ..core.settings import (
    Fraction,
    NonNegative,
    Positive,
    PositiveFraction,
    PositiveInt,
    Range,
    Settings,
    Widths,
    checked,
)
from ..core.tree import Tree, tree_map
from ..envs.previous_step import PreviousStepEnv
from .agent import Agent
from .on_policy.advantages import OneHead, TwoHeads
from .on_policy.fused_gradient import Fused, Measure, make_fused
from .on_policy.networks import Batch, Feedforward, Recurrent, Sequences
from .on_policy.presets import ppo_preset
from .on_policy.privileged_actor import PrivilegedActor, privilege_left
from .on_policy.sampler import Sampler, make_sampler
from .training.evaluation import Evaluation
from .training.presets import Preset

logger = logging.getLogger("scoutrl")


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
    rollout_steps: PositiveInt = 256
    """Steps of each environment between updates."""
    minibatch_size: PositiveInt = 256
    """Transitions for each gradient step, at most: a rollout is split into even parts."""
    epochs: PositiveInt = 10
    """Passes over each rollout."""
    clip: Positive = 0.2
    """How far from 1 the ratio of new to old action probability is still rewarded for moving."""
    target_kl: NonNegative = 0.0
    """An update ends early once a minibatch's `approx_kl` passes 1.5 times this; 0 never ends it."""
    entropy_weight: NonNegative = 0.0
    """The bonus for keeping the policy random."""
    value_weight: NonNegative = 0.5
    """The weight of the value function's squared error."""
    max_grad_norm: Positive = 0.5
    """Longer gradients are shortened to this."""
    critic_hidden: Widths | None = None
    """The hidden layers of the value network, where they are not to be `hidden`."""
    critic_fields: tuple[str, ...] = ()
    """Fields that the value network sees besides the observation. The policy never sees them."""
    memory: MemoryKind = "none"
    """`gru` or `lstm` gives the policy and the value network a memory of the episode."""
    previous_step: bool = False
    """Add the previous action and reward to the observation. With `memory`, a policy can learn to explore."""
    initial_log_std: Annotated[float, Range(-10, 5)] = 0.0
    """The log of the first action noise, where 1 is half the action range."""
    normalize_reward: bool = True
    """Divide rewards by the standard deviation of the discounted return."""
    min_advantage_std: Positive = 1e-8
    """The least that advantages are divided by when they are standardised: without reward they are noise."""
    intrinsic_head: bool = False
    """Give bonuses a value head of their own, whose return runs on across the ends of episodes."""
    intrinsic_gamma: Fraction = 0.99
    """The discount of that return."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.critic_hidden is not None:
            vars(self)["critic_hidden"] = checked("algo.critic_hidden", self.critic_hidden, Widths)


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
    _can_be_distributed = True
    _takes_privileged_actions = True

    @classmethod
    def preset(cls, env_name: str, on_gpu: bool, config: Settings) -> Preset:
        recurrent = getattr(config, "memory", "none") != "none"
        return ppo_preset(env_name, on_gpu, recurrent=recurrent, ignore_obs=getattr(config, "ignore_obs", ()))

    def with_inputs(self, env: Env, config: Any) -> Env:
        return PreviousStepEnv(env) if config.previous_step else env

    def build(self) -> None:
        config = self.config
        self.policy = self.make_policy(memory=config.memory, initial_log_std=config.initial_log_std)
        self.critic_fields = (
            CriticFields(config.critic_fields, self.env.fields).to(self.device)
            if config.critic_fields
            else None
        )
        self.critic = ValueNetwork(self.policy.preprocessor, **self._critic_arguments()).to(self.device)
        self.privileged_actor = PrivilegedActor.for_env(self.env, self.policy)
        trained = (self.policy, self.critic, self.privileged_actor)
        parameters = [each for network in trained if network for each in network.parameters()]
        self.optimizer = Adam(parameters, config.lr, eps=1e-5, max_grad_norm=config.max_grad_norm)
        self.reward_scaler = RewardScaler(self.env.num_envs, config.gamma).to(self.device)
        self._synchronize_processes()
        self.collector = self.make_collector(config.rollout_steps)

        kind = Feedforward if config.memory == "none" else Recurrent
        self._networks = kind(
            self.policy, self.critic, self.collector, config.minibatch_size, self.critic_fields
        )
        self._networks.privileged_actor = self.privileged_actor
        scaler = self.reward_scaler if config.normalize_reward else None
        estimator = self._networks, scaler, config.gamma, config.gae_lambda
        self._returns = (
            TwoHeads(*estimator, config.intrinsic_gamma) if config.intrinsic_head else OneHead(*estimator)
        )

        self._fused: Fused | None = None
        self._sampler: Sampler | None = None
        self._chosen_for: object = None
        self._collect = self.graphed(self._collect_rollout, self.collector.capturable)
        self._score = self.graphed(self._score_rollout, self.objective.capturable)
        self._update = self.graphed(self._learn_from_rollout, self._distributed.world_size == 1)

    def iterate(self, progress: float) -> Mapping[str, Tensor | float]:
        lr = self.config.lr * (1 - progress * (1 - self.config.final_lr_fraction))
        self.optimizer.lr.fill_(lr)
        self._choose_kernels()
        if self.privileged_actor:
            self.privileged_actor.follow_curriculum(self.env)
        self._collect()
        self.collector.check()
        self.objective.absorb(self.collector.rollout)
        terms = self._score()
        learned = self._update() if all(self._distributed.gather(self.objective.is_ready)) else {}
        return {**terms, **learned, **self.objective.update(self.collector.rollout), "lr": lr}

    def learn(self, steps: float | None = None, **options: Any) -> dict[str, Any]:
        summary = super().learn(steps, **options)
        if left := summary.get("privilege_left"):
            logger.warning(
                f"The privilege is still {left:.2g}, so the policy has not practised without it. "
                "Raise steps, or ease curriculum.privilege."
            )
        return summary

    def loss(self, batch: Batch, distribution: Any, values: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss on a minibatch, and metrics. `distribution` and `values` are from the present weights."""
        config = self.config
        ratio = (distribution.log_prob(batch.action) - batch.log_prob).exp()
        policy_loss = clipped_policy_loss(ratio, batch.advantage, config.clip)
        value_loss = torch.nn.functional.mse_loss(values, batch.value_target)
        loss = policy_loss + config.value_weight * value_loss
        if config.entropy_weight:
            loss = loss - config.entropy_weight * distribution.entropy().mean()
        return loss, {"policy_loss": policy_loss, "value_loss": value_loss}

    def run_summary(self, evaluation: Evaluation | None) -> dict[str, Any]:
        used = self._run.summary.get("gradient") if self._chosen_for is None else self._gradient_path
        left = {"privilege_left": privilege_left(self.env)} if self.privileged_actor else {}
        return super().run_summary(evaluation) | {"gradient": used, **left}

    def make_value_function(self) -> ValueFunction:
        unit = 1 / self.reward_scaler.factor().item() if self.config.normalize_reward else 1.0
        return ValueFunction(self.policy, self.critic, self._critic_arguments(), unit, self.critic_fields)

    def restore_checkpoint(self, state: Mapping[str, Any], *, new_constants: bool) -> None:
        # In version 1, the memories were parts of the agent itself.
        parts = {"_networks": state["parts"], **state["parts"]}
        super().restore_checkpoint({**state, "parts": parts}, new_constants=new_constants)

    def _networks_run_on_kernels(self) -> bool:
        return self._networks.runs_on_kernels

    def _critic_arguments(self) -> dict[str, Any]:
        config = self.config
        return {
            "hidden": config.critic_hidden or config.hidden,
            "activation": config.activation,
            "memory": config.memory,
            "heads": 2 if config.intrinsic_head else 1,
            "privileged_size": self.critic_fields.size if self.critic_fields else 0,
        }

    def _collect_rollout(self) -> None:
        self._sampler.collect() if self._sampler else self.collector.collect(self._act)

    def _act(self, obs: Tree) -> tuple[Tensor, Tree]:
        features, mask = self.policy.preprocessor(obs), self.env.current_action_mask()
        distribution, memory = self._networks.act(features, mask)
        action = distribution.sample(self.generator)
        real = self.privileged_actor.hand_over(action, self.env) if self.privileged_actor else action
        # Only the environment's copy is clipped: the probabilities belong to the action as it was drawn.
        return self.policy.to_env(real), (action, distribution.log_prob(action), memory)

    @torch.no_grad()
    def _score_rollout(self) -> dict[str, Tensor]:
        terms = self.objective.streamed_terms(self.collector.rollout.flatten())
        has_bonus = any(stream == "intrinsic" for stream, _ in terms.values())
        if self.config.intrinsic_head and not has_bonus and not self.learning_steps:
            raise ConfigError(
                "algo.intrinsic_head is for bonuses, and no term of the reward is one. Add one, such as "
                'reward=count. A reward of your own says that it is a bonus with `stream = "intrinsic"`.'
            )
        self._returns.store(terms)
        return {f"reward/{name}": term.mean() for name, (_, term) in terms.items()}

    def _learn_from_rollout(self) -> dict[str, Tensor]:
        config = self.config
        batch, sequences, explained_variance = self._prepare_batch()
        size = len(batch.advantage)
        count = math.ceil(size * self._distributed.world_size / config.minibatch_size)
        find_gradient = self._fused.gradient if self._fused else self._gradient
        minibatches = (
            (epoch, minibatch)
            for epoch in range(config.epochs)
            for minibatch in self._networks.minibatches(size, count, sequences, self.generator)
        )
        last_epoch: deque[dict[str, Tensor]] = deque(maxlen=count)
        for epoch, (rows, chosen) in minibatches:
            gradient, measure = find_gradient(batch, rows, chosen)
            metrics = measure() if config.target_kl or epoch == config.epochs - 1 else {}
            must_stop = bool(config.target_kl) and self._passes_target_kl(metrics["approx_kl"])
            gradient_norm = self.optimizer.step(self._distributed.mean(gradient))
            if metrics:
                last_epoch.append(metrics | {"gradient_norm": gradient_norm})
            if must_stop:
                break
        means = tree_map(lambda *values: torch.stack(values).mean(), *last_epoch)
        return means | {"explained_variance": explained_variance}

    def _passes_target_kl(self, approx_kl: Tensor) -> bool:
        """A CUDA graph cannot leave its loop, so past the limit the rate is 0 until the next iteration."""
        is_within = self._distributed.mean(approx_kl.clone()) <= 1.5 * self.config.target_kl
        self.optimizer.lr *= is_within
        return self.device.type == "cpu" and not is_within

    @torch.no_grad()
    def _prepare_batch(self) -> tuple[Batch, Sequences, Tensor]:
        """The rollout with its advantages, and how much of the returns' variance the critic explained."""
        steps = self.collector.rollout.flatten()
        action, log_prob, memory = self.collector.extras
        self.policy.preprocessor.update(steps.obs)
        if self.critic_fields:
            self.critic_fields.update(steps.fields)
        features = self._networks.prepare(steps.obs, steps.fields)
        values, next_values, sequences = self._networks.values(features, steps, memory)
        by_head = self._returns.advantages(values, next_values)
        advantages, targets = self._returns.summed(by_head), by_head + values
        # Standardised over the rollout, so that no minibatch is too small to have a variance.
        variance, mean = self._distributed.variance_and_mean(advantages)
        advantages = (advantages - mean) / variance.sqrt().clamp(min=self.config.min_advantage_std)
        mask = legal_actions(steps.fields)
        batch = Batch(features, mask, action.flatten(0, 1), log_prob.flatten(), advantages, targets)
        return_variance, _ = self._distributed.variance_and_mean(self._returns.summed(targets))
        return batch, sequences, 1 - variance / (return_variance + 1e-8)

    def _gradient(self, batch: Batch, rows: Tensor, sequences: Sequences) -> tuple[Tensor, Measure]:
        """The gradient of `loss` on some rows as one vector, and a function that gives the metrics."""
        batch = batch.select(rows)
        loss, measure = self._measured_loss(batch, *self._networks.predict(batch, sequences))
        return self.optimizer.gradient(loss), measure

    def _measured_loss(self, batch: Batch, distribution: Any, values: Tensor) -> tuple[Tensor, Measure]:
        loss, metrics = self.loss(batch, distribution, values)

        @torch.no_grad()
        def measure() -> dict[str, Tensor]:
            log_ratio = distribution.log_prob(batch.action) - batch.log_prob
            ratio = log_ratio.exp()
            return {
                "entropy": distribution.entropy().mean(),
                "approx_kl": (ratio - 1 - log_ratio).mean(),
                "clip_fraction": ((ratio - 1).abs() > self.config.clip).float().mean(),
                **{name: value.detach() for name, value in metrics.items()},
            }

        return loss, measure

    @property
    def _gradient_path(self) -> str:
        return "fused kernel" if self._fused else "autograd"

    def _choose_kernels(self) -> None:
        """The fused loss runs only while `loss` is not overridden, and once it has matched autograd."""
        config, networks = self.config, self._networks
        is_own_loss = getattr(self.loss, "__func__", None) is _OWN_LOSS
        # An edit that reads more of the agent, such as `steps`, may differ only after the check has passed.
        is_own_loss &= not any(hasattr(self, name) for name in {*_OWN_LOSS.__code__.co_names} - {"config"})
        is_own_loss &= type(self)._gradient is PPO._gradient
        weights = [
            (each.data_ptr(), each.requires_grad, bool(each._backward_hooks)) for each in networks.parameters
        ]
        present = is_own_loss, clipped_policy_loss, config, networks.has_towers, self.optimizer, weights
        if self._chosen_for == present:
            return
        loss_weights = config.clip, config.entropy_weight, config.value_weight
        fused = make_fused(networks, self.optimizer, loss_weights) if is_own_loss else None
        self._fused = fused if fused and fused.matches(self._measured_loss) else None
        self._sampler = make_sampler(networks, self.generator) if type(self)._act is PPO._act else None
        self._chosen_for = present
        for graph in self._graphs:
            graph.release()
        means = "a fused kernel, which is faster than autograd" if self._fused else "torch's autograd"
        cause = ", since the loss differs from the fused kernel's" if fused and not self._fused else ""
        logger.info(f"PPO computes its gradient with {means}{cause}.")

    def _synchronize_processes(self) -> None:
        """Under `torchrun`, all processes start from the same weights, and keep the same statistics."""
        processes = self._distributed.world_size
        if self.config.minibatch_size < processes:
            raise ConfigError(
                f"algo.minibatch_size must be at least the {processes} processes that share it."
            )
        self.optimizer.flat.copy_(self._distributed.on_rank_zero(lambda: self.optimizer.flat))
        parts = [part for part in (self.policy, self.reward_scaler, self.critic_fields) if part]
        for module in torch.nn.ModuleList(parts).modules():
            if isinstance(module, RunningMoments):
                module.distributed = self._distributed


_OWN_LOSS = PPO.loss
