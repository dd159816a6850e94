"""RLPD: SAC from scratch, with half of each batch from a dataset."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ...core.datasets import Dataset
from ...core.env import Env
from ...core.errors import ConfigError
from ...core.features import Features
from ...core.files import PathLike
from ...core.replay import Sample
from ...core.settings import Count, Fraction, Positive, Settings
from ..presets import Preset
from ..sac import SAC, SACConfig
from .presets import rlpd_preset
from .with_dataset import RewardSettings, WithDataset


@dataclass(frozen=True, kw_only=True)
class RLPDConfig(RewardSettings, SACConfig):
    offline_share: Fraction = 0.5
    """The share of each batch that comes from the dataset."""
    entropy_backup: bool = True
    """Whether targets include the entropy bonus. It would drown a sparse reward."""
    critics: Count = 10
    layer_norm: bool = True
    updates_per_step: Positive = 20.0
    actor_every: Count = 20
    target_entropy: float = -0.5


class RLPD(WithDataset, SAC):
    """SAC with prior data (Ball et al., 2023). It is online from the start, so `steps` are the env's.

    Args:
        dataset: Anything that `load_dataset` takes, which is also given `columns` and `max_episode_steps`.
        options: The other arguments of `Agent`, such as `reward`, `seed`, `device` and `run_dir`.
    """

    name = "rlpd"
    Config = RLPDConfig
    config: RLPDConfig

    def __init__(
        self,
        dataset: PathLike | Dataset,
        config: Settings | None = None,
        *,
        env: Env | str | Callable[..., Any] | None = None,
        columns: Mapping[str, Any] | None = None,
        max_episode_steps: int | None = None,
        **options: Any,
    ) -> None:
        if env is None:
            raise ConfigError("rlpd learns online, so it needs env=. Without one, use iql or cql.")
        self.use_dataset(dataset, columns, max_episode_steps)
        super().__init__(env, config, **options)

    @classmethod
    def preset(cls, env_name: str, on_gpu: bool, config: Settings) -> Preset:
        return rlpd_preset(env_name)

    def build(self) -> None:
        config = self.config
        for key, only in {"priority_exponent": 0, "n_step": 1, "preset": "paper"}.items():
            if getattr(config, key) != only:
                raise ConfigError(f"algo.{key} is a setting of sac that rlpd does not have. Leave it out.")
        super().build()
        self.prepare_experience()
        self.require_same_rewards_online()

    def step_critics(
        self, batch: Sample, features: Features, next_features: Features, temperature: Tensor
    ) -> tuple[dict[str, Tensor], Tensor]:
        return super().step_critics(batch, features, next_features, temperature * self.config.entropy_backup)

    def _make_reward_scale(self) -> None:
        """The dataset's rewards set the scale, once."""

    def _sample(self, count: int) -> Sample:
        sample = self.mixed_sample(self.replay, count)
        return dataclasses.replace(sample, reward=self.transform_rewards(sample.reward))
