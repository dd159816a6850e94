"""What offline learners and RLPD share: reading a dataset for a task, its rewards and its scores."""

import dataclasses
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from ...core.datasets import Dataset, load_dataset
from ...core.errors import ConfigError, did_you_mean
from ...core.files import PathLike
from ...core.replay import Replay, Sample
from ...core.reward import RewardContext
from ...core.settings import Positive, Settings, plain
from ...core.tree import tree_map
from ..agent import Agent
from ..evaluation import Evaluation
from ..sac import replay_score
from ..training.learner import Plan, RunOptions
from .experience import Experience
from .no_env import NoEnv
from .relabel import relabel

logger = logging.getLogger("scoutrl")
_PER_ROW = ("obs", "action", "reward", "next_obs", "fields", "next_fields", "discount")
# The random and the expert returns that Fu et al. (2020) measured, on earlier versions of these tasks.
_REFERENCE_RETURNS = {
    "Hopper": (-20.272305, 3234.3),
    "Walker2d": (1.629008, 4592.3),
    "HalfCheetah": (-280.178953, 12135.0),
    "Ant": (-325.6, 3879.7),
}


@dataclass(frozen=True, kw_only=True)
class RewardSettings(Settings):
    normalize_reward: bool = True
    """Divide rewards by their root mean square in the dataset, so that no setting depends on their unit."""
    reward_scale: Positive = 1.0
    """Rewards are then multiplied by this."""
    reward_shift: float = 0.0
    """This is added last. Where reaching a goal ends the episode, a negative shift makes delay costly."""


class WithDataset(Agent):
    """A subclass calls `use_dataset` before `Agent.__init__`, and `prepare_experience` in `build`."""

    uses_rewards: ClassVar[bool] = True
    dataset: Dataset
    _has_dataset_spaces = False

    def use_dataset(
        self, source: PathLike | Dataset, columns: Mapping[str, Any] | None, max_episode_steps: int | None
    ) -> None:
        self._source, self._columns, self._time_limit = source, columns, max_episode_steps

    @property
    def has_env(self) -> bool:
        return not isinstance(self.env, NoEnv)

    @property
    def reference_returns(self) -> tuple[float, float] | None:
        """The returns that count as normalised scores of 0 and 100, where any are known."""
        if not self.has_env:
            return None
        if self.dataset.reference_returns and self._is_logged_here():
            return self.dataset.reference_returns
        return None if self.env.env_kwargs else _REFERENCE_RETURNS.get(_task(self.env.name))

    def prepare_experience(self) -> None:
        """Relabel the dataset, and take the statistics of observations and rewards from it."""
        self._require_rewards()
        gamma = getattr(self.config, "gamma", 1.0)
        self.experience = experience = Experience(self.dataset, self.policy, self.objective, gamma)
        if self.policy.preprocessor.normalizer is not None:
            for index in experience.chunks():
                self.policy.preprocessor.update(experience.read(index).obs)
        self.dataset_metrics: dict[str, Tensor | float] = {}
        self.reward_factor = torch.ones((), device=self.device)
        if self.uses_rewards:
            self.dataset_metrics = relabel(experience, self.env.num_envs)
            if self.config.normalize_reward:
                size = experience.rewards.double().square().mean().sqrt()
                self.reward_factor.copy_(torch.where(size > 0, 1 / size, 1))
            self.reward_factor *= self.config.reward_scale

    def transform_rewards(self, rewards: Tensor) -> Tensor:
        """The one transform that logged and newly played rewards both go through, when they are sampled."""
        return (rewards * self.reward_factor).add_(getattr(self.config, "reward_shift", 0.0))

    def mixed_sample(self, replay: Replay, size: int) -> Sample:
        """The dataset's share of a batch, then rows from `replay`. `index` covers only the former."""
        count = min(round(self.config.offline_share * size), size - 1)
        played = replay.sample(size - count, score=replay_score(self.objective))
        if not count:
            return dataclasses.replace(played, index=played.index[:0])
        logged = self.experience.sample(self.experience.draw(count, self.generator), rescored=True)
        parts = ({name: getattr(each, name) for name in _PER_ROW} for each in (logged, played))
        return Sample(**tree_map(lambda *rows: torch.cat(rows), *parts), index=logged.index)

    def require_same_rewards_online(self) -> None:
        for name in self.experience.reward_fields:
            logged, played = self.dataset.fields[name], self.env.fields.get(name)
            if played is None or played.shape != logged.shape:
                raise ConfigError(
                    f"The reward reads the field {name!r}, of shape {logged.shape}, which is in "
                    f"{self.dataset.name} but not in {self.env.name}. It cannot score newly played steps."
                )
        if self.objective.task_weight and not self.dataset.has_rewards:
            raise ConfigError(
                f"{self.dataset.name} has no rewards, so only played steps would be paid the task's. "
                "Set task_weight=0, so that reward= alone pays both."
            )

    def settings(self) -> dict[str, Any]:
        # By its contents, so that the file may move but not change.
        contents = f"{len(self.dataset):,} transitions with the digest {self.dataset.fingerprint}"
        spaces = {"dataset_spaces": True} if self._has_dataset_spaces else {}
        return super().settings() | {"env": self.env.name or None, "dataset_contents": contents} | spaces

    def evaluation_metrics(self, evaluation: Evaluation) -> dict[str, float]:
        score = self._normalized_score(evaluation)
        return super().evaluation_metrics(evaluation) | ({} if score is None else {"normalized_score": score})

    def run_summary(self, evaluation: Evaluation | None) -> dict[str, Any]:
        dataset = self.dataset
        return super().run_summary(evaluation) | {
            "dataset": dataset.name,
            "dataset_return": dataset.returns.double().mean().item() if dataset.has_rewards else None,
            "reference_returns": plain(self.reference_returns),
            "normalized_score": self._normalized_score(evaluation),
        }

    def _normalized_score(self, evaluation: Evaluation | None) -> float | None:
        if evaluation is None or (references := self.reference_returns) is None:
            return None
        low, high = references
        return 100 * (evaluation.mean - low) / (high - low) if high != low else None

    def _plan(self, budget: int, options: RunOptions) -> Plan:
        plan = super()._plan(budget, options)
        return plan._replace(config=plan.config | {"env": self.env.name, "dataset": self.dataset.name})

    def _load_inputs(self) -> None:
        env = self.env
        if not self._has_dataset_spaces:
            self.dataset = load_dataset(
                self._source,
                columns=self._columns,
                observation_space=env.observation_space,
                action_space=env.action_space,
                max_episode_steps=env.max_episode_steps if self._time_limit is None else self._time_limit,
            )
        del self._source  # it may be a second copy of the data
        if self.has_env and not self._is_logged_here():
            logger.warning(f"{self.dataset.name} was recorded in {self.dataset.env_id}, not in {env.name}.")
        for warning in self.dataset.warnings:
            logger.warning(f"{self.dataset.name}: {warning}")

    def _is_logged_here(self) -> bool:
        return _task(self.dataset.env_id or self.env.name) == _task(self.env.name)

    def _reward_context(self) -> RewardContext:
        # Logged steps cannot be drawn, whatever the environment could do.
        fields = {**self.env.fields, **self.dataset.fields}
        return dataclasses.replace(super()._reward_context(), fields=fields, render=None)

    def _require_rewards(self) -> None:
        dataset, reward = self.dataset, self.objective.reward
        if not self.uses_rewards:
            return
        if reward is None and not dataset.has_rewards:
            raise ConfigError(
                f"{dataset.name} has no rewards, which {self.name} needs. Name their column with "
                "columns.reward=, supply them with reward=, or imitate the data with algo=bc."
            )
        for name in reward.fields if reward is not None else ():
            if name not in dataset.fields:
                hint = did_you_mean(name, dataset.fields) or f" It has: {', '.join(dataset.fields)}."
                raise ConfigError(f"The reward reads the field {name!r}, which {dataset.name} lacks.{hint}")


def _task(env_id: str) -> str:
    return re.sub(r"-v\d+$", "", env_id)
