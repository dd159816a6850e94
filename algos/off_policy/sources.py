"""Where batches come from: replay, a dataset, or a mixture of the two."""

import dataclasses
from typing import Protocol

import torch
from torch import Tensor

from ...core.replay import Replay, Sample
from ...core.reward import Objective
from ...core.tree import tree_map
from .dataset_source import DatasetSource

_PER_ROW = ("obs", "action", "reward", "next_obs", "fields", "next_fields", "discount")


class Source(Protocol):
    @property
    def capturable(self) -> bool:
        """Whether a CUDA graph can hold `sample`."""

    def sample(self, size: int) -> Sample: ...


class ReplaySource:
    """Steps that the agent played. Any reward besides the environment's is scored as they are sampled."""

    def __init__(self, replay: Replay, objective: Objective) -> None:
        self.replay = replay
        self.capturable = objective.capturable and replay.hindsight is None
        self.importance_exponent = torch.ones((), device=replay.device)
        stored_rewards_are_right = objective.reward is None and objective.task_weight == 1
        self._score = None if stored_rewards_are_right else objective.total

    def sample(self, size: int) -> Sample:
        return self.replay.sample(size, score=self._score, importance_exponent=self.importance_exponent)

    def update_priorities(self, index: Tensor, td_errors: Tensor) -> None:
        """`td_errors` has shape (critics, batch)."""
        self.replay.update_priorities(index, td_errors.abs().mean(0))


class Mixture:
    """A share of each batch from a dataset, followed by rows from replay. `index` covers only the former."""

    def __init__(self, logged: DatasetSource, played: ReplaySource, logged_share: float) -> None:
        self.logged, self.played, self.logged_share = logged, played, logged_share
        self.capturable = played.capturable

    def sample(self, size: int) -> Sample:
        count = min(round(self.logged_share * size), size - 1)
        played = self.played.sample(size - count)
        if not count:
            return dataclasses.replace(played, index=played.index[:0])
        # A reward goes on learning online, so the dataset's rows are scored anew too.
        logged = self.logged.at(self.logged.draw(count), rescored=True)
        parts = ({name: getattr(each, name) for name in _PER_ROW} for each in (logged, played))
        return Sample(**tree_map(lambda *rows: torch.cat(rows), *parts), index=logged.index)
