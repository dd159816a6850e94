"""A dataset as a source of batches: on its device, with its frames, masks and rewards."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ...core.datasets import Dataset
from ...core.env import ACTION_MASK
from ...core.errors import ConfigError
from ...core.policy import Policy
from ...core.replay import Sample
from ...core.replay.storage import take
from ...core.reward import Objective
from ...core.transition import Transition
from ...core.tree import Tree, tree_items

_VALUES_AT_ONCE = 2**21
_MOST_ROWS_AT_ONCE = 8192


class DatasetSource:
    """It is built anew from the dataset when a run resumes, so no checkpoint holds it."""

    capturable = True

    def __init__(
        self, dataset: Dataset, policy: Policy, objective: Objective, gamma: float, generator: torch.Generator
    ) -> None:
        self.generator = generator
        self.policy, self.objective, self.device = policy, objective, policy.device
        if policy.spec.masked and ACTION_MASK in dataset.fields:
            _require_masks_of_all_choices(dataset, sum(policy.spec.action.sizes))
        self.dataset = dataset.to(self.device)
        policy.to_env.fit(self.dataset.action)
        self.ended = self.dataset.terminated | self.dataset.truncated
        self.discounts = gamma * ~self.dataset.terminated
        self.rewards = objective.task_weight * self.dataset.reward
        """The objective's reward for each transition. Relabelling replaces it, and fills `notes`."""
        self.notes: Tree = None
        self.held_out = self.rows(0, 0)
        self._trained_on: Tensor | None = None
        self.reward_fields = objective.reward.fields if objective.reward is not None else ()
        values = sum(each.numel() for _, each in tree_items(self.read(self.rows(0, 1)).obs))
        self.rows_at_once = max(1, min(_MOST_ROWS_AT_ONCE, _VALUES_AT_ONCE // values))

    def __len__(self) -> int:
        return len(self.dataset)

    def rows(self, start: int, stop: int) -> Tensor:
        return torch.arange(start, stop, device=self.device)

    def chunks(self) -> Iterator[Tensor]:
        """The index of every transition, in parts that are small enough to read."""
        for start in range(0, len(self), self.rows_at_once):
            yield self.rows(start, min(start + self.rows_at_once, len(self)))

    def hold_out(self, share: float, generator: torch.Generator) -> None:
        """Keep a share of the transitions from `draw`: whole episodes, and the end of one more.

        Neighbouring steps are so alike that holding out single ones would hide overfitting.
        """
        lengths = torch.from_numpy(self.dataset.record.episode_starts()).diff()
        places = torch.randperm(len(lengths), generator=generator).repeat_interleave(lengths)
        order, count = places.argsort(stable=True), int(share * len(self))
        self._trained_on = order[: len(self) - count].to(self.device)
        self.held_out = order[len(self) - count :][torch.randperm(count, generator=generator)].to(self.device)

    def trained_rows(self) -> Tensor:
        return self.rows(0, len(self)) if self._trained_on is None else self._trained_on

    def draw(self, count: int) -> Tensor:
        """Transitions to train on, uniformly and with replacement."""
        size = len(self) - len(self.held_out)
        drawn = torch.randint(size, (count,), generator=self.generator, device=self.device)
        return drawn if self._trained_on is None else self._trained_on.index_select(0, drawn)

    def read(self, index: Tensor, fields: Sequence[str] = ()) -> Transition:
        """Transitions as a collector would have stored them, but without notes."""
        step = self.dataset.read(index, fields)
        frames = self.policy.frames
        if not frames.images:
            return step
        stacks = frames.blank(len(index), self.device)
        for back in reversed(range(frames.depth)):
            # Before the first transition comes the last, which ends an episode too.
            earlier = (index - back) % len(self)
            seen = self.dataset.read(earlier).obs if back else step.obs
            obs = frames.push(stacks, seen, self.ended[(earlier - 1) % len(self)])
            stacks = frames.stacks(obs)
        return dataclasses.replace(step, obs=obs, next_obs=frames.push(stacks, step.next_obs))

    def for_reward(self, index: Tensor) -> Transition:
        return dataclasses.replace(self.read(index, self.reward_fields), note=take(self.notes, index))

    def sample(self, size: int) -> Sample:
        return self.at(self.draw(size))

    def at(self, index: Tensor, *, rescored: bool = False) -> Sample:
        """`rescored` asks the reward again, which keeps up with one that goes on learning online."""
        if rescored and self.objective.reward is not None:
            reward = self.objective.total(self.for_reward(index))
        else:
            reward = self.rewards.index_select(0, index)
        spec = self.policy.spec
        has_masks = spec.masked and ACTION_MASK in self.dataset.fields
        step = self.read(index, [ACTION_MASK] * has_masks)
        fields, next_fields = step.fields, step.next_fields
        if spec.masked and not has_masks:
            fields = next_fields = {ACTION_MASK: reward.new_ones(len(index), sum(spec.action.sizes))}
        return Sample(
            obs=step.obs,
            action=step.action,
            reward=reward,
            next_obs=step.next_obs,
            fields=fields,
            next_fields=next_fields,
            discount=self.discounts.index_select(0, index),
            index=index,
        )

    def next_actions(self, index: Tensor) -> tuple[Tensor, Tensor]:
        """The action logged after each transition, in the policy's form, and whether there was one."""
        action = self.dataset.action.index_select(0, (index + 1) % len(self))
        return self.policy.to_env.invert(action), ~self.ended.index_select(0, index)


def _require_masks_of_all_choices(dataset: Dataset, choices: int) -> None:
    entries = math.prod(dataset.fields[ACTION_MASK].shape)
    if entries != choices:
        raise ConfigError(
            f"{dataset.name}: {ACTION_MASK} has {entries} entries, but there are {choices} choices in "
            f"{dataset.action_space}."
        )
