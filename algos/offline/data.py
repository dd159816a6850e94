"""What offline learners and RLPD do with their dataset: read it for a task, relabel it, and score by it."""

import dataclasses
import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ...core.actions import ActionSpec
from ...core.datasets import Dataset, load_dataset
from ...core.datasets.references import unversioned
from ...core.env import Env, require_fields
from ...core.errors import ConfigError
from ...core.files import PathLike
from ...core.reward import Objective, RewardContext
from ...core.settings import Positive, Settings, plain
from ...envs import task_id
from ..off_policy import Algorithm
from ..off_policy.dataset_source import DatasetSource
from ..training.evaluation import Evaluation
from .no_env import NoEnv
from .relabel import relabel

logger = logging.getLogger("scoutrl")
# The random and the expert returns that Fu et al. (2020) measured, on earlier versions of these tasks.
_REFERENCE_RETURNS = {
    "Hopper": (-20.272305, 3234.3),
    "Walker2d": (1.629008, 4592.3),
    "HalfCheetah": (-280.178953, 12135.0),
    "Ant": (-325.6, 3879.7),
}


@dataclass(frozen=True, kw_only=True)
class RewardSettings(Settings):
    reward_scale: Positive = 1.0
    """Normalised rewards are then multiplied by this."""
    reward_shift: float = 0.0
    """This is added last. Where reaching a goal ends the episode, a negative shift makes delay costly."""


class TrainingData:
    """The arguments are those of `load_dataset`. The file is read once the task's spaces are known."""

    dataset: Dataset
    env: Env

    def __init__(
        self, source: PathLike | Dataset, columns: Mapping[str, Any] | None, max_episode_steps: int | None
    ) -> None:
        self._source, self._columns, self._time_limit = source, columns, max_episode_steps
        self.has_own_spaces = False
        self.metrics: dict[str, torch.Tensor | float] = {}
        """Those of relabelling."""

    def load_with_own_spaces(self, stored_config: Mapping[str, Any]) -> None:
        """Read it without an environment. A stored run keeps the rules by which its spaces were inferred."""
        self.has_own_spaces = True
        self._v1_spaces = bool(stored_config) and "action_space" not in stored_config
        self.dataset = load_dataset(
            self._source, columns=self._columns, max_episode_steps=self._time_limit, v1_spaces=self._v1_spaces
        )

    def load_for(self, env: Env, *, expected: Collection[str] = ()) -> None:
        """`expected` are warnings about the dataset that do not concern the learner."""
        self.env = env
        self._task = unversioned(task_id(env))
        if not self.has_own_spaces:
            self.dataset = load_dataset(
                self._source,
                columns=self._columns,
                observation_space=env.observation_space,
                action_space=env.action_space,
                max_episode_steps=env.max_episode_steps if self._time_limit is None else self._time_limit,
            )
        del self._source  # it may be a second copy of the data
        dataset = self.dataset
        if self.has_env and not self._is_logged_here():
            logger.warning(f"{dataset.name} was recorded in {dataset.env_id}, not in {env.name}.")
        if self.has_env and (reason := dataset.reference_mismatch(env)):
            logger.warning(reason)
        for warning in dataset.warnings:
            if warning not in expected:
                logger.warning(f"{dataset.name}: {warning}")

    @property
    def has_env(self) -> bool:
        return not isinstance(self.env, NoEnv)

    @property
    def reference_returns(self) -> tuple[float, float] | None:
        """The returns that count as normalised scores of 0 and 100, where any are known."""
        if not self.has_env:
            return None
        if self.dataset.reference_returns and self._is_logged_here():
            return None if self.dataset.reference_mismatch(self.env) else self.dataset.reference_returns
        return None if self.env.env_kwargs else _REFERENCE_RETURNS.get(self._task)

    def reward_context(self, context: RewardContext) -> RewardContext:
        # Logged steps cannot be drawn, whatever the environment could do, and they fix the reward's scale.
        fields = {**self.env.fields, **self.dataset.fields}
        return dataclasses.replace(context, fields=fields, render=None, is_rescaled=False)

    def make_source(self, algorithm: Algorithm, objective: Objective) -> DatasetSource:
        """This relabels the dataset, and gives the policy the statistics of its observations."""
        if algorithm.uses_rewards:
            self._require_rewards(algorithm.name, objective)
        policy, gamma = algorithm.policy, getattr(algorithm.config, "gamma", 1.0)
        source = DatasetSource(self.dataset, policy, objective, gamma, algorithm.generator)
        if policy.preprocessor.normalizer is not None:
            for index in source.chunks():
                policy.preprocessor.update(source.read(index).obs)
        if algorithm.uses_rewards:
            self.metrics = relabel(source, self.env.num_envs)
        return source

    def require_same_rewards_online(self, objective: Objective) -> None:
        dataset, env = self.dataset, self.env
        for name in objective.reward.fields if objective.reward is not None else ():
            logged, played = dataset.fields[name], env.fields.get(name)
            if played is None or played.shape != logged.shape:
                raise ConfigError(
                    f"The reward reads the field {name!r}, of shape {logged.shape}, which is in "
                    f"{dataset.name} but not in {env.name}. It cannot score newly played steps."
                )
        if objective.task_weight and not dataset.has_rewards:
            raise ConfigError(
                f"{dataset.name} has no rewards, so only played steps would get the task's. "
                "Set task_weight=0, so that reward= alone scores both."
            )

    def settings(self) -> dict[str, Any]:
        # By its contents, so that the file may move but not change.
        contents = f"{len(self.dataset):,} transitions with the digest {self.dataset.fingerprint}"
        settings: dict[str, Any] = {"env": self.env.name or None, "dataset_contents": contents}
        if self.has_own_spaces:
            settings["dataset_spaces"] = True
        if self.has_own_spaces and not self._v1_spaces:
            settings["action_space"] = plain(dataclasses.asdict(ActionSpec.of(self.dataset.action_space)))
        return settings

    def names(self) -> dict[str, Any]:
        """What config.yaml records besides the settings."""
        origin = self.dataset.record.origin
        columns = {"observation": origin.columns("obs"), "action": origin.columns("action")}
        is_flat = list(self.dataset.record.states) == [()]
        listed = {"dataset_columns": columns} if is_flat and all(columns.values()) else {}
        return {"env": self.env.name, "dataset": self.dataset.name, **listed}

    def score(self, evaluation: Evaluation | None) -> dict[str, float]:
        """`normalized_score`, if there is one."""
        low, high = self.reference_returns or (0, 0)
        if evaluation is None or low == high:
            return {}
        own = evaluation.on_train_env or evaluation  # the reference returns are those of that task
        return {"normalized_score": 100 * (own.mean - low) / (high - low)}

    def summary(self, evaluation: Evaluation | None) -> dict[str, Any]:
        dataset = self.dataset
        return {
            "dataset": dataset.name,
            "dataset_return": dataset.returns.double().mean().item() if dataset.has_rewards else None,
            "reference_returns": plain(self.reference_returns),
            "normalized_score": self.score(evaluation).get("normalized_score"),
        }

    def _is_logged_here(self) -> bool:
        logged_in = unversioned(self.dataset.env_id or self.env.name)
        return logged_in in (self._task, unversioned(self.env.name))

    def _require_rewards(self, algorithm: str, objective: Objective) -> None:
        dataset, reward = self.dataset, objective.reward
        if reward is None and not dataset.has_rewards:
            advice = dataset.record.origin.if_mappable(" name their column with columns.reward=,")
            raise ConfigError(
                f"{dataset.name} has no rewards, which {algorithm} needs. Supply them with reward=,{advice} "
                "or imitate the data with algo=bc."
            )
        if reward is not None:
            require_fields(reward.fields, "The reward", dataset.fields, dataset.name)
