"""Where batches come from: replay, a dataset, a pool of single steps, or a mixture of two."""

import dataclasses
from typing import Protocol

import torch
from torch import Tensor, nn

from ...core.memory import require_memory
from ...core.replay import Replay, Sample
from ...core.reward import Objective
from ...core.tree import Tree, tree_items, tree_map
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


class StepPool(nn.Module):
    """The latest single steps, from any episodes in any order, such as a model's or a population's.

    `example` is a batch of the `obs`, `action`, `reward`, `next_obs` and `discount` that `add` takes.
    """

    capturable = True
    written: Tensor

    def __init__(self, capacity: int, example: dict[str, Tree], generator: torch.Generator) -> None:
        super().__init__()
        device, row_bytes = generator.device, sum(values[0].nbytes for _, values in tree_items(example))
        require_memory(capacity * row_bytes, device, "The stored steps", "algo.buffer_size")
        self._capacity, self._generator = capacity, generator
        self._steps = tree_map(lambda values: values.new_zeros(capacity, *values.shape[1:]), example)
        self.register_buffer("written", torch.zeros((), dtype=torch.int64, device=device))

    @property
    def size(self) -> int:
        return min(int(self.written), self._capacity)

    def add(self, steps: dict[str, Tree]) -> None:
        steps = tree_map(lambda values: values[-self._capacity :], steps)
        count = len(steps["reward"])
        slots = (self.written + torch.arange(count, device=self.written.device)) % self._capacity
        tree_map(lambda stored, new: stored.index_copy_(0, slots, new.to(stored)), self._steps, steps)
        self.written += count

    def sample(self, size: int) -> Sample:
        drawn = torch.randint(2**62, (size,), generator=self._generator, device=self.written.device)
        index = drawn % self.written.clamp(1, self._capacity)
        return Sample(**tree_map(lambda values: values.index_select(0, index), self._steps), index=index)

    def get_extra_state(self) -> Tree:
        size = self.size
        return tree_map(lambda values: values[:size].clone(), self._steps)

    def set_extra_state(self, state: Tree) -> None:
        tree_map(lambda stored, saved: stored[: len(saved)].copy_(saved), self._steps, state)


class Mixture:
    """A share of each batch from a dataset, then rows from `played`. `index` covers only the former."""

    def __init__(self, logged: DatasetSource, played: Source, logged_share: float) -> None:
        self.logged, self.played, self.logged_share = logged, played, logged_share
        self.capturable = played.capturable

    def sample(self, size: int) -> Sample:
        count = min(round(self.logged_share * size), size - 1)
        played = self.played.sample(size - count)
        if not count:
            return dataclasses.replace(played, index=played.index[:0])
        # A reward goes on learning online, so the dataset's rows are scored anew too.
        logged = self.logged.at(self.logged.draw(count), rescored=True)
        # A model's steps lack the keys of the observation that its policy does not read.
        parts = ({name: getattr(each, name) for name in _PER_ROW} for each in (played, logged))
        return Sample(**tree_map(lambda new, old: torch.cat([old, new]), *parts), index=logged.index)
