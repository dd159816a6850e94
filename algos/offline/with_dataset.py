"""What an agent adds when its first argument is a dataset."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from ...core.datasets import Dataset
from ...core.files import PathLike
from ...core.reward import RewardContext
from ...core.settings import Settings
from ..training.evaluation import Evaluation
from ..training.learner import Plan, RunOptions
from .data import TrainingData

if TYPE_CHECKING:
    from ..agent import Agent as Base
else:
    Base = ABC


class WithDataset(Base):
    """A mixin for an `Agent`, which it must precede among the bases.

    Args:
        dataset: Anything that `load_dataset` takes, which is also given `columns` and `max_episode_steps`.
        env: Where to evaluate and play. Without one, the spaces are the dataset's.
        options: The other arguments of `Agent`, such as `reward`, `seed`, `device` and `run_dir`.
    """

    takes_dataset: ClassVar[bool] = True

    def __init__(
        self,
        dataset: PathLike | Dataset,
        config: Settings | None = None,
        *,
        env: Any = None,
        columns: Mapping[str, Any] | None = None,
        max_episode_steps: int | None = None,
        **options: Any,
    ) -> None:
        self._checked_arguments(config, options.get("reward"))
        self.data = TrainingData(dataset, columns, max_episode_steps)
        env = self._chosen_env(env, options)
        super().__init__(env, config, **options)

    @property
    def dataset(self) -> Dataset:
        return self.data.dataset

    def settings(self) -> dict[str, Any]:
        return super().settings() | self.data.settings()

    def evaluation_metrics(self, evaluation: Evaluation) -> dict[str, float]:
        return super().evaluation_metrics(evaluation) | self.data.score(evaluation)

    def run_summary(self, evaluation: Evaluation | None) -> dict[str, Any]:
        return super().run_summary(evaluation) | self.data.summary(evaluation)

    @abstractmethod
    def _chosen_env(self, env: Any, options: dict[str, Any]) -> Any:
        """The environment to build the agent with. This may change `options` to suit it."""

    def _plan(self, budget: int, options: RunOptions) -> Plan:
        plan = super()._plan(budget, options)
        return plan._replace(config=plan.config | self.data.names())

    def _load_inputs(self) -> None:
        self.data.load_for(self.env)

    def _reward_context(self) -> RewardContext:
        return self.data.reward_context(super()._reward_context())
