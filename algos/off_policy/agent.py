"""The agent of an algorithm that learns from what it plays."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from torch import Tensor

from ...core.env import Seed
from ...core.errors import ConfigError
from ...core.nn.moments import RewardScale
from ...core.nn.networks import Activation
from ...core.policy.spec import PolicySettings
from ...core.replay import Hindsight
from ...core.rollout.recording import random_actions
from ...core.settings import Fraction, Positive, PositiveFraction, PositiveInt, Range, Settings, Whole, Widths
from ..agent import Agent
from ..training.presets import Preset
from .algorithm import Algorithm
from .migration import upgraded
from .noise import PinkNoise
from .online_loop import OnlineLoop
from .sources import ReplaySource, Source
from .updater import CRITIC_WARMUP_UPDATES, UpdateSchedule


@dataclass(frozen=True, kw_only=True)
class BatchSettings(PolicySettings):
    """The settings of every algorithm that learns from sampled batches."""

    lr: Positive = 3e-4
    """Adam's learning rate."""
    batch_size: PositiveInt = 256
    """Transitions in each update."""
    random_shift: Annotated[float, Range(0, 0.5)] = 0.05
    """Sampled images are moved at random by up to this share of their sides."""
    hidden: Widths = (256, 256)
    activation: Activation = "relu"


@dataclass(frozen=True, kw_only=True)
class ValueSettings(BatchSettings):
    """The settings of every algorithm that bootstraps from a target network."""

    gamma: Fraction = 0.99
    """The discount."""
    tau: PositiveFraction = 0.005
    """How far the target networks move towards the trained ones at each of their updates."""


@dataclass(frozen=True, kw_only=True)
class OffPolicyConfig(ValueSettings):
    buffer_size: PositiveInt = 1_000_000
    """Transitions kept for replay."""
    warmup_steps: Whole = 5000
    """Steps of uniformly random actions before the first update."""
    updates_per_step: Positive = 1.0
    """Gradient updates for each transition collected; it may be a fraction."""
    n_step: PositiveInt = 1
    """Steps of real reward in each target, before it bootstraps."""
    priority_exponent: Fraction = 0.0
    """Above 0, replay favours large errors; 0.6 is usual. The bias is corrected fully by the budget's end."""
    hindsight: Fraction = 0.0
    """The share of samples whose goal is replaced by one reached later in the episode; 0.8 is usual."""
    normalize_reward: bool = True
    """Divide rewards by their typical size, so that no setting depends on their unit."""

    when_absent: ClassVar[Mapping[str, Any]] = {"normalize_reward": False}


def narrowed(preset: Preset, config: type[Settings]) -> Preset:
    """Related algorithms share their presets, and each takes the settings that it has."""
    names = {field.name for field in dataclasses.fields(config)}
    settings = {key: value for key, value in preset.settings.items() if key in names}
    return dataclasses.replace(preset, settings=settings)


class OffPolicyAgent(Algorithm, Agent):
    """An algorithm subclasses this and its `Config`, and writes `build_networks`, `losses` and `update`."""

    Config: ClassVar[type[OffPolicyConfig]] = OffPolicyConfig

    def build(self) -> None:
        config, env = self.config, self.env
        self.build_networks()
        self.collector = self.make_collector(1)
        self.pink_noise = self._pink_noise()
        self.reward_scale = RewardScale(adapts=config.normalize_reward).to(self.device)
        # The agent is its own `Algorithm`: the loop calls this object's `explore` and `update`.
        self._online = OnlineLoop(
            self,
            self.collector.example(random_actions(self.policy.to_env, env, self.generator)),
            self.build_source,
            UpdateSchedule(config.updates_per_step, first_step=config.warmup_steps),
            warmup_steps=self._random_steps(),
            n_step=config.n_step,
            priority_exponent=config.priority_exponent,
            hindsight=self._hindsight(),
        )
        self.replay = self._online.replay

    def build_source(self, played: ReplaySource) -> Source:
        """Where batches come from. By default that is all replay."""
        return played

    @property
    def steps_per_iteration(self) -> int:
        return self._online.steps_per_iteration

    def iterate(self, progress: float) -> Mapping[str, Tensor | float]:
        self._online.played.importance_exponent.fill_(0.4 + 0.6 * progress)
        self.anneal(progress)
        return self._online.iterate(self.steps)

    def logged_metrics(self) -> dict[str, float]:
        return super().logged_metrics() | self._online.updater.slow_metrics()

    def restart_episodes(self, seed: Seed) -> None:
        super().restart_episodes(seed)
        self.replay.cut()

    def restore_checkpoint(self, state: Mapping[str, Any], *, new_constants: bool) -> None:
        super().restore_checkpoint(upgraded(state, self.collector), new_constants=new_constants)

    def _random_steps(self) -> int:
        """After a warm start, replay is first filled by the policy, whose values the critics must learn."""
        return 0 if self._warm_start else int(self.config.warmup_steps)

    def _pink_noise(self) -> PinkNoise | None:
        action = self.policy.spec.action
        if getattr(self.config, "noise", "white") == "white":
            return None
        if not action.continuous:
            raise ConfigError(f"algo.noise=pink needs Box actions, but these are {self.env.action_space}.")
        return PinkNoise(self.collector.starts, action.size, self.env.max_episode_steps).to(self.device)

    def _critic_warmup_steps(self) -> int:
        if not hasattr(self, "actor_optimizer"):  # its critic is its policy
            return 0
        return int(self.config.warmup_steps + CRITIC_WARMUP_UPDATES / self.config.updates_per_step)

    def _hindsight(self) -> Hindsight | None:
        if not self.config.hindsight:
            return None
        if not self.env.goal_conditioned:
            raise ConfigError(
                f"algo.hindsight needs an environment with a compute_reward method and Dict observations "
                f"that hold achieved_goal and desired_goal. {self.env.name} lacks them."
            )
        return Hindsight.of(self.env, self.config.hindsight)
