"""The success classifier as a verdict."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ...core.datasets import Dataset
from ...core.errors import ConfigError
from ...core.reward import RewardContext
from ...core.transition import Transition
from ...core.tree import Tree
from .adversarial import SuccessClassifier
from .base import LearnedReward
from .clips import select
from .models import Detector, RewardModel

_UPDATES, _BATCH = 500, 128


class SuccessDetector(SuccessClassifier):
    """1 in a state that is a success, and otherwise 0. It learns once, from demonstrations.

    Args:
        frames: How many of the last states of each demonstration are successes. All the others are not.
        threshold: The least probability that counts as a success.
    """

    name = "detector"

    def __init__(self, frames: int, threshold: float) -> None:
        super().__init__(None)
        self.frames, self.threshold = frames, threshold

    def build(self, context: RewardContext) -> RewardModel:
        return Detector(context, self.names, self.hidden, threshold=self.threshold)

    def bind(self, context: RewardContext) -> None:
        LearnedReward.bind(self, context)  # the examples come with `fit`

    def fit(self, dataset: Dataset) -> None:
        index = torch.arange(len(dataset), device=dataset.device)
        ends = dataset.episode_starts[1:].to(dataset.device)
        is_success = ends[torch.searchsorted(ends, index, right=True)] - index <= self.frames
        if is_success.all():
            raise ConfigError(
                f"No episode of {dataset.name} is longer than the {self.frames} last states that count as "
                "successes, so it shows no failure. Lower algo.success_frames."
            )
        states = self.model.inputs(dataset.read(index)), torch.zeros_like(is_success)
        self._examples = select(states, index[is_success])
        self.model.preprocessor.update(self._examples[0])
        others = index[~is_success].cpu()
        for _ in range(_UPDATES):
            self._step(
                *select(states, others[torch.randint(len(others), (_BATCH,), generator=self.generator)])
            )

    def update(self, rollout: Transition) -> Mapping[str, Tensor | float]:
        """It stays as it is: taking the agent's states for failures would make it doubt true successes."""
        return {}

    def is_success(self, obs: Tree, rows: Tensor) -> Tensor:
        """For a batch of observations. `rows` is any tensor of shape (batch,)."""
        arrival = Transition(obs=obs, action=rows, reward=rows, next_obs=obs, terminated=rows, truncated=rows)
        return self.score(arrival) > 0
