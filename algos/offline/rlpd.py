"""RLPD: SAC from scratch, with half of each batch from a dataset."""

from dataclasses import dataclass
from typing import Any

from ...core.errors import ConfigError
from ...core.settings import Fraction, Positive, PositiveInt, Settings
from ..off_policy import OffPolicyAgent
from ..off_policy.sources import Mixture, ReplaySource, Source
from ..sac import SACConfig, SoftActorCritic
from ..training.presets import Preset
from .data import RewardSettings
from .presets import rlpd_preset
from .with_dataset import WithDataset


@dataclass(frozen=True, kw_only=True)
class RLPDConfig(RewardSettings, SACConfig):
    offline_share: Fraction = 0.5
    """The share of each batch that comes from the dataset."""
    critics: PositiveInt = 10
    layer_norm: bool = True
    updates_per_step: Positive = 20.0
    actor_every: PositiveInt = 20
    target_entropy: float = -0.5


class RLPD(WithDataset, SoftActorCritic, OffPolicyAgent):
    """SAC with prior data (Ball et al., 2023). It is online from the start, so `steps` are the env's."""

    name = "rlpd"
    Config = RLPDConfig
    config: RLPDConfig

    @classmethod
    def preset(cls, env_name: str, on_gpu: bool, config: Settings) -> Preset:
        return rlpd_preset(env_name)

    def build_source(self, played: ReplaySource) -> Source:
        config = self.config
        for key, only in {
            "priority_exponent": 0,
            "n_step": 1,
            "preset": "paper",
            "critic_fields": (),
        }.items():
            if getattr(config, key) != only:
                raise ConfigError(f"algo.{key} is a setting of sac that rlpd does not have. Leave it out.")
        self.logged = self.data.make_source(self, self.objective)
        self.data.require_same_rewards_online(self.objective)
        self.reward_scale.update(self.logged.rewards)
        self.reward_scale.fix(self.reward_scale.size.item() / config.reward_scale, config.reward_shift)
        return Mixture(self.logged, played, config.offline_share)

    def _chosen_env(self, env: Any, options: dict[str, Any]) -> Any:
        if env is None:
            raise ConfigError("rlpd learns online, so it needs env=. Without one, use iql or cql.")
        return env
