"""RLPD: SAC from scratch, with half of each batch from a dataset."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ...core.datasets import Dataset
from ...core.env import Env
from ...core.errors import ConfigError
from ...core.files import PathLike
from ...core.reward import RewardContext
from ...core.settings import Fraction, Positive, PositiveInt, Settings
from ..off_policy import OffPolicyAgent
from ..off_policy.sources import Mixture, ReplaySource, Source
from ..sac import SACConfig, SoftActorCritic
from ..training.evaluation import Evaluation
from ..training.learner import Plan, RunOptions
from ..training.presets import Preset
from .data import RewardSettings, TrainingData
from .presets import rlpd_preset


@dataclass(frozen=True, kw_only=True)
class RLPDConfig(RewardSettings, SACConfig):
    offline_share: Fraction = 0.5
    """The share of each batch that comes from the dataset."""
    critics: PositiveInt = 10
    layer_norm: bool = True
    updates_per_step: Positive = 20.0
    actor_every: PositiveInt = 20
    target_entropy: float = -0.5


class RLPD(SoftActorCritic, OffPolicyAgent):
    """SAC with prior data (Ball et al., 2023). It is online from the start, so `steps` are the env's.

    Args:
        dataset: Anything that `load_dataset` takes, which is also given `columns` and `max_episode_steps`.
        options: The other arguments of `Agent`, such as `reward`, `seed`, `device` and `run_dir`.
    """

    name = "rlpd"
    Config = RLPDConfig
    config: RLPDConfig
    takes_dataset = True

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
        self.data = TrainingData(dataset, columns, max_episode_steps)
        super().__init__(env, config, **options)

    @classmethod
    def preset(cls, env_name: str, on_gpu: bool, config: Settings) -> Preset:
        return rlpd_preset(env_name)

    @property
    def dataset(self) -> Dataset:
        return self.data.dataset

    def build_source(self, played: ReplaySource) -> Source:
        config = self.config
        for key, only in {"priority_exponent": 0, "n_step": 1, "preset": "paper"}.items():
            if getattr(config, key) != only:
                raise ConfigError(f"algo.{key} is a setting of sac that rlpd does not have. Leave it out.")
        self.logged = self.data.make_source(self, self.objective)
        self.data.require_same_rewards_online(self.objective)
        self.reward_scale.update(self.logged.rewards)
        self.reward_scale.fix(self.reward_scale.size.item() / config.reward_scale, config.reward_shift)
        return Mixture(self.logged, played, config.offline_share)

    def settings(self) -> dict[str, Any]:
        return super().settings() | self.data.settings()

    def evaluation_metrics(self, evaluation: Evaluation) -> dict[str, float]:
        return super().evaluation_metrics(evaluation) | self.data.score(evaluation)

    def run_summary(self, evaluation: Evaluation | None) -> dict[str, Any]:
        return super().run_summary(evaluation) | self.data.summary(evaluation)

    def _plan(self, budget: int, options: RunOptions) -> Plan:
        plan = super()._plan(budget, options)
        return plan._replace(config=plan.config | self.data.names())

    def _load_inputs(self) -> None:
        self.data.load_for(self.env)

    def _reward_context(self) -> RewardContext:
        return self.data.reward_context(super()._reward_context())
