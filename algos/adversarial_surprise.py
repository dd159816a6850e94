"""Adversarial Surprise: two players take turns in one body, one to be surprised and one not to be."""

from dataclasses import dataclass
from typing import Annotated, Any

from torch import Tensor

from ..core.env import Env
from ..core.errors import ConfigError
from ..core.settings import Range, Settings
from ..rewards.surprise import CONTROLS, Predictability, TurnsEnv
from .on_policy.networks import Batch, Sequences
from .ppo import PPO, PPOConfig
from .training.presets import Preset

_PRESET = Preset(128, 2_000_000).but(
    rollout_steps=128, minibatch_size=2048, epochs=4, lr=1e-3, entropy_weight=0.01, normalize_obs=False
)


@dataclass(frozen=True, kw_only=True)
class AdversarialSurpriseConfig(PPOConfig):
    turn_steps: Annotated[int, Range(2, 100_000)] = 32
    """The length of each player's turn. Explore begins."""
    adversary: bool = True
    """Without it, Explore helps Control, which is surprise minimisation."""


class AdversarialSurprise(PPO):
    """Adversarial Surprise (Fickinger et al., 2021): exploration without a reward, which noise does not trap.

    Control earns the log-likelihood of its observations, and Explore the opposite. One network plays both,
    and its critic predicts Control's return, so Explore's advantages are the negatives of Control's.
    """

    name = "adversarial_surprise"
    Config = AdversarialSurpriseConfig
    config: AdversarialSurpriseConfig

    def __init__(self, env: Any, config: Settings | None = None, **options: Any) -> None:
        for key in ("reward", "task_weight"):
            if options.pop(key, None) is not None:
                raise ConfigError(
                    f"{key} does not apply to algo={self.name}, whose players have rewards of their own."
                )
        super().__init__(env, config, reward=Predictability(), **options)

    @classmethod
    def preset(cls, env_name: str, on_gpu: bool, config: Settings) -> Preset:
        return _PRESET

    def with_inputs(self, env: Env, config: Any) -> Env:
        if config.turn_steps * 3 // 2 >= (env.max_episode_steps or float("inf")):
            raise ConfigError(
                f"An episode has only {env.max_episode_steps} steps, so no step of Control's would be "
                "scored. Lower algo.turn_steps."
            )
        return super().with_inputs(TurnsEnv(env, config.turn_steps), config)

    def _prepare_batch(self) -> tuple[Batch, Sequences, Tensor]:
        batch, sequences, explained_variance = super()._prepare_batch()
        if self.config.adversary:
            batch.advantage.mul_(2 * self.collector.rollout.fields[CONTROLS].flatten() - 1)
        return batch, sequences, explained_variance
