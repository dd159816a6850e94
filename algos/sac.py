"""SAC: its settings, its losses and its update."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from ..core.actions import ActionSpec
from ..core.critics import CriticEnsemble
from ..core.env import Seed, legal_actions
from ..core.errors import ConfigError
from ..core.features import Features
from ..core.memory import require_memory
from ..core.moments import RewardScale
from ..core.networks import Activation
from ..core.optim import Adam, flatten_parameters
from ..core.policy import Policy
from ..core.policy_spec import PolicySettings
from ..core.recording import random_actions
from ..core.replay import Hindsight, Replay, Sample
from ..core.reward import Objective
from ..core.rollout import Collector
from ..core.settings import Count, Fraction, Positive, PositiveFraction, Range, Settings, Whole, Widths
from ..core.transition import Transition
from ..core.tree import Tree, tree_map
from .agent import Agent
from .presets import Preset, sac_preset
from .replay_loop import play_and_learn
from .sac_shortcut import Shortcut, shortcut_applies

_WORK_PER_ITERATION = 50  # steps or updates between chances to log, save and stop


@dataclass(frozen=True, kw_only=True)
class SACConfig(PolicySettings):
    preset: Literal["paper", "fast"] = "paper"
    """`paper` learns most from each step; `fast` uses many environments to learn sooner by the clock."""
    lr: Positive = 3e-4
    """Adam's learning rate, for the actor, the critics and the temperature."""
    gamma: Fraction = 0.99
    """The discount."""
    tau: PositiveFraction = 0.005
    """How far the target critics move towards the critics at each update."""
    batch_size: Count = 256
    """Transitions in each update."""
    buffer_size: Count = 1_000_000
    """Transitions kept for replay."""
    warmup_steps: Whole = 5000
    """Steps of uniformly random actions before the first update."""
    updates_per_step: Positive = 1.0
    """Gradient updates for each transition collected; it may be a fraction."""
    actor_every: Count = 1
    """The actor and the temperature learn at one update in this many."""
    n_step: Count = 1
    """Steps of real reward in each target, before it bootstraps."""
    critics: Count = 2
    """The size of the ensemble. Above 2, targets take the lower of a random pair, and the actor the mean."""
    layer_norm: bool = False
    """LayerNorm in the critics, which keeps values in check when there are many updates for each step."""
    initial_temperature: Positive = 1.0
    """The first weight of entropy. It is then tuned to hold the policy at its target entropy."""
    target_entropy: float = -1.0
    """For continuous actions: the target for each dimension, with actions scaled to [-1, 1]."""
    target_entropy_share: Fraction = 0.5
    """For discrete actions: the target, as a share of a uniform policy's entropy."""
    priority_exponent: Fraction = 0.0
    """Above 0, replay favours large errors; 0.6 is usual. The bias is corrected fully by the budget's end."""
    hindsight: Fraction = 0.0
    """The share of samples whose goal is replaced by one reached later in the episode; 0.8 is usual."""
    normalize_reward: bool = True
    """Divide rewards by their typical size so far, so that no setting depends on their unit."""
    random_shift: Annotated[float, Range(0, 0.5)] = 0.05
    """Sampled images are moved at random by up to this share of their sides."""
    hidden: Widths = (256, 256)
    activation: Activation = "relu"

    when_absent: ClassVar[Mapping[str, Any]] = {"normalize_reward": False}


def critic_loss(values: Tensor, targets: Tensor, weight: Tensor | None) -> tuple[Tensor, Tensor]:
    """The mean squared error, and the errors. `values` is (members, batch); the others are (batch,)."""
    if values.shape[1:] != targets.shape:
        raise ValueError(f"Values have shape {tuple(values.shape)} but targets {tuple(targets.shape)}.")
    errors = values - targets
    return (errors.square() if weight is None else errors.square() * weight).mean(), errors.detach()


def shifted_features(policy: Policy, obs: Tree, shift: float, generator: torch.Generator) -> Features:
    """Encoded observations, whose images were first moved at random by up to `shift` of their sides."""
    features = policy.preprocessor.prepare(obs)
    if shift:
        features = policy.preprocessor.shift_images(features, shift, generator)
    return policy.preprocessor.encode(features)


def replay_score(objective: Objective) -> Callable[[Transition], Tensor] | None:
    """What replay must score its steps with; None if the stored rewards are right as they are."""
    return None if objective.reward is None and objective.task_weight == 1 else objective.total


class SAC(Agent):
    """Soft actor-critic (Haarnoja et al., 2018; Christodoulou, 2019), for Box or Discrete actions."""

    name = "sac"
    Config = SACConfig
    config: SACConfig

    @classmethod
    def preset(cls, env_name: str, on_gpu: bool, config: Settings) -> Preset:
        return sac_preset(env_name, getattr(config, "preset", "paper"))

    def build(self) -> None:
        config, env = self.config, self.env
        action = self._supported_actions()
        activations = 4 * config.batch_size * (config.critics + 1) * sum(config.hidden)
        require_memory(activations, self.device, "An update", "algo.batch_size")
        self.policy = self.make_policy(squashed=True)
        self.critics = CriticEnsemble(
            self.policy.preprocessor,
            action,
            config.hidden,
            config.activation,
            members=config.critics,
            layer_norm=config.layer_norm,
        ).to(self.device)
        self.target_critics = copy.deepcopy(self.critics).requires_grad_(False)
        self.target_weights = flatten_parameters(list(self.target_critics.parameters()))
        self.log_temperature = nn.Parameter(
            torch.tensor(math.log(config.initial_temperature), device=self.device)
        )
        self.target_entropy = (
            config.target_entropy * action.size
            if action.continuous
            else config.target_entropy_share * math.log(action.sizes[0])
        )
        # Only the critics train the encoders of images and texts; the actor's gradient would blur them.
        shared = dict.fromkeys(self.policy.preprocessor.parameters())
        actor = [parameter for parameter in self.policy.parameters() if parameter not in shared]
        self.critic_optimizer = Adam([*self.critics.parameters(), *shared], config.lr)
        self.actor_optimizer = Adam([*actor, self.log_temperature], config.lr)
        self.collector = Collector(env, self.objective, self.policy.frames, steps=1)
        self.replay = Replay(
            config.buffer_size,
            self.collector.example(self._act_randomly(None)[0]),
            generator=self.generator,
            gamma=config.gamma,
            n_step=config.n_step,
            priority_exponent=config.priority_exponent,
            hindsight=self._hindsight(),
            max_episode_steps=env.max_episode_steps,
        )
        self.reward_scale = self._make_reward_scale()
        # A subclass may have changed the losses, which the shortcut would not notice.
        is_usual = type(self) is SAC and shortcut_applies(self)
        self._stepper: SAC | Shortcut = Shortcut(self) if is_usual else self
        self.importance_exponent = torch.ones((), device=self.device)
        self._rounds = max(1, int(_WORK_PER_ITERATION / env.num_envs / max(config.updates_per_step, 1)))
        self._collect = self.graphed(lambda: self.collector.collect(self._act), self.collector.capturable)
        capturable = self.objective.capturable and not config.hindsight
        self._update_all = self.graphed(functools.partial(self._update, with_actor=True), capturable)
        self._update_critics = self.graphed(functools.partial(self._update, with_actor=False), capturable)

    @property
    def steps_per_iteration(self) -> int:
        return self._rounds * self.env.num_envs

    def iterate(self, progress: float) -> Mapping[str, Tensor | float]:
        self.importance_exponent.fill_(0.4 + 0.6 * progress)
        metrics = play_and_learn(
            self, self.replay, self._play, self._learn_between, self.reward_scale, fixed_statistics=False
        )
        return metrics | {"updates": self._updates_by(self.steps + self.steps_per_iteration)}

    def restart_episodes(self, seed: Seed) -> None:
        super().restart_episodes(seed)
        self.replay.cut()

    def _play(self, steps: int) -> None:
        self._collect() if steps >= self.config.warmup_steps else self.collector.collect(self._act_randomly)

    def _learn_between(self, start: int, stop: int) -> dict[str, Tensor | float]:
        metrics: dict[str, Tensor | float] = {}
        for update in range(self._updates_by(start), self._updates_by(stop)):
            metrics |= self._update_critics() if update % self.config.actor_every else self._update_all()
        return metrics

    def _updates_by(self, steps: int) -> int:
        return math.floor(max(steps - self.config.warmup_steps, 0) * self.config.updates_per_step + 1e-9)

    def _act(self, obs: Tree) -> tuple[Tensor, None]:
        distribution, _ = self.policy.distribution(
            self.policy.preprocessor(obs), self.env.current_action_mask()
        )
        return self.policy.to_env(distribution.sample(self.generator)), None

    def _act_randomly(self, obs: Tree) -> tuple[Tensor, None]:
        return random_actions(self.policy.to_env, self.env, self.generator), None

    def _update(self, with_actor: bool) -> dict[str, Tensor]:
        with torch.no_grad():
            batch = self._sample(self.config.batch_size)
            temperature = self.log_temperature.exp()
        features = shifted_features(self.policy, batch.obs, self.config.random_shift, self.generator)
        with torch.no_grad():
            next_features = shifted_features(
                self.policy, batch.next_obs, self.config.random_shift, self.generator
            )
        metrics, errors = self._stepper.step_critics(batch, features, next_features, temperature)
        if self.config.priority_exponent:
            self.replay.update_priorities(batch.index, errors.abs().mean(0))
        if with_actor:
            features = features._replace(dense=tree_map(Tensor.detach, features.dense))
            metrics |= self._stepper.step_actor(features, legal_actions(batch.fields), temperature)
        self.target_weights.lerp_(self.critic_optimizer.flat[: len(self.target_weights)], self.config.tau)
        return metrics

    def _sample(self, count: int) -> Sample:
        score = replay_score(self.objective)
        sample = self.replay.sample(count, score=score, importance_exponent=self.importance_exponent)
        if self.reward_scale is None:
            return sample
        return dataclasses.replace(sample, reward=self.reward_scale(sample.reward))

    def _make_reward_scale(self) -> RewardScale | None:
        return RewardScale().to(self.device) if self.config.normalize_reward else None

    def step_critics(
        self, batch: Sample, features: Features, next_features: Features, temperature: Tensor
    ) -> tuple[dict[str, Tensor], Tensor]:
        with torch.no_grad():
            next_mask = legal_actions(batch.next_fields)
            value, entropy = self._value_and_entropy(next_features, next_mask, for_target=True)
            targets = torch.addcmul(batch.reward, batch.discount, torch.addcmul(value, temperature, entropy))
            action = self.policy.to_env.invert(batch.action)
        if self.policy.spec.action.continuous:
            values = self.critics(features, action)
        else:
            values = self.critics(features).gather(1, action.T.expand(self.config.critics, 1, -1)).squeeze(1)
        loss, errors = critic_loss(values, targets, batch.weight)
        norm = self.critic_optimizer.minimize(loss)
        return {"critic_loss": loss.detach(), "target_value": targets.mean(), "gradient_norm": norm}, errors

    def step_actor(self, features: Features, mask: Tensor | None, temperature: Tensor) -> dict[str, Tensor]:
        value, entropy = self._value_and_entropy(features, mask, for_target=False)
        loss = -torch.addcmul(value, temperature, entropy).mean()
        mean_entropy = entropy.detach().mean()
        target: Tensor | float = self.target_entropy
        if mask is not None:  # a share of what the legal actions allow, or it could be out of reach
            target = self.config.target_entropy_share * mask.sum(1).log().mean()
        self.actor_optimizer.minimize(loss + self.log_temperature * (mean_entropy - target))
        return {"actor_loss": loss.detach(), "entropy": mean_entropy, "temperature": temperature}

    def _value_and_entropy(
        self, features: Features, mask: Tensor | None, *, for_target: bool
    ) -> tuple[Tensor, Tensor]:
        """The policy's expected Q and its entropy: exact for discrete actions, else from one sample."""
        distribution, _ = self.policy.distribution(features, mask)
        critics = self.target_critics if for_target else self.critics
        if self.policy.spec.action.continuous:
            action, log_prob = distribution.sample_with_log_prob(self.generator)
            return self._combined(critics(features, action), for_target), -log_prob
        with torch.no_grad():
            values = self._combined(critics(features), for_target)
        return (distribution.log_probs[0].exp() * values).sum(0), distribution.entropy()

    def _combined(self, values: Tensor, for_target: bool) -> Tensor:
        if len(values) <= 2:
            return values.min(0).values
        if not for_target:
            return values.mean(0)
        # The minimum of a whole large ensemble would be far too low (Chen et al., 2021).
        pair = torch.rand(len(values), generator=self.generator, device=self.device).topk(2).indices
        return values.index_select(0, pair).amin(0)

    def _supported_actions(self) -> ActionSpec:
        space = self.env.action_space
        action = ActionSpec.of(space)
        if not action.bounded:
            raise ConfigError(
                f"SAC squashes its actions into their bounds, and those of {space} are not finite. "
                "Give the space finite bounds, or use PPO."
            )
        if len(action.sizes) > 1:
            raise ConfigError(f"SAC takes Box or Discrete actions, but {self.env.name} has {space}. Use PPO.")
        return action

    def _hindsight(self) -> Hindsight | None:
        if not self.config.hindsight:
            return None
        if not self.env.goal_conditioned:
            raise ConfigError(
                f"algo.hindsight needs an environment with a compute_reward method and Dict observations "
                f"that hold achieved_goal and desired_goal. {self.env.name} lacks them."
            )
        return Hindsight.of(self.env, self.config.hindsight)
