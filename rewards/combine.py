"""Sums, products and geometric means of rewards."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn

from ..core.datasets import Dataset
from ..core.errors import ConfigError
from ..core.reward import Reward, RewardContext, Stream, sum_of_terms
from ..core.seeding import branch
from ..core.transition import Transition
from ..core.tree import Tree

Value = TypeVar("Value")


class Combination(Reward):
    """A reward that is made of others. It passes every call on to them, each with its own notes and seed."""

    is_stationary = True

    def __init__(self, *parts: Reward, weight: float = 1.0) -> None:
        super().__init__(weight)
        if not parts or not all(isinstance(part, Reward) for part in parts):
            raise ConfigError(f"{type(self).__name__} is made of one or more rewards, got {parts!r}.")
        within = [id(each) for part in parts for each in part.modules() if isinstance(each, Reward)]
        if len(set(within)) < len(within):
            raise ConfigError("A reward can be combined only once, or it would observe each step twice.")
        self.parts = nn.ModuleList(parts)
        self._describe()

    def bind(self, context: RewardContext) -> None:
        stored = dict(enumerate(context.stored_for(self).get("parts", ())))
        context = dataclasses.replace(
            context,
            is_rescaled=context.is_rescaled and self.stream == "intrinsic",
            keeps_units=context.keeps_units and self._keeps_units(),
        )
        for index, part in enumerate(self._parts()):
            seed = branch(context.seed, str(index))
            part.bind(dataclasses.replace(context, seed=seed, stored=stored.get(index, {})))
        self._describe()

    def observe(self, step: Transition) -> Tree:
        return tuple(part.observe(step) for part in self._parts())

    def observe_rollout(self, rollout: Transition) -> Tree:
        return tuple(part.observe_rollout(rollout) for part in self._parts())

    @property
    def can_observe_later(self) -> bool:
        return super().can_observe_later and all(part.can_observe_later for part in self._parts())

    def forget_episodes(self) -> None:
        for part in self._parts():
            part.forget_episodes()

    def absorb(self, rollout: Transition) -> None:
        for part, own in self._with_own_notes(rollout):
            part.absorb(own)

    def update(self, rollout: Transition) -> Mapping[str, Tensor | float]:
        return _merged(part.update(own) for part, own in self._with_own_notes(rollout))

    def fit(self, dataset: Dataset) -> None:
        for part in self._parts():
            part.fit(dataset)

    def bonuses(self) -> list[Reward]:
        return [bonus for part in self._parts() for bonus in part.bonuses()]

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"parts": self._parts()}

    def _keeps_units(self) -> bool:
        """Whether a bonus among the parts reaches the learner in the units of the task's reward."""
        return True

    def _describe(self) -> None:
        parts = self._parts()
        self.fields = tuple(dict.fromkeys(name for part in parts for name in part.fields))
        self.capturable = all(part.capturable for part in parts)
        self.task_weight = min(part.task_weight for part in parts)
        self.stream = "intrinsic" if all(part.stream == "intrinsic" for part in parts) else "task"

    def _parts(self) -> list[Reward]:
        return cast(list[Reward], list(self.parts))

    def _with_own_notes(self, batch: Transition) -> Iterator[tuple[Reward, Transition]]:
        for index, part in enumerate(self._parts()):
            yield part, dataclasses.replace(batch, note=None if batch.note is None else batch.note[index])

    def _totals(self, batch: Transition) -> Tensor:
        """Each part with its weight, shape (parts, batch)."""
        return torch.stack([sum_of_terms(part.terms(own)) for part, own in self._with_own_notes(batch)])


class Sum(Combination):
    """The weighted sum of rewards. Each part is logged on its own."""

    def factor(self) -> Tensor | float:
        """What every term is multiplied by, besides `weight`."""
        return 1.0

    def score(self, batch: Transition) -> Tensor:
        return self.factor() * self._totals(batch).sum(0)

    def terms(self, batch: Transition) -> dict[str, Tensor]:
        return {name: term for name, (_, term) in self.streamed_terms(batch).items()}

    def streamed_terms(self, batch: Transition) -> dict[str, tuple[Stream, Tensor]]:
        terms = _merged(part.streamed_terms(own) for part, own in self._with_own_notes(batch))
        factor = self.weight * self.factor()
        return {name: (stream, factor * term) for name, (stream, term) in terms.items()}


class Product(Combination):
    """The product of rewards, each with its weight."""

    @property
    def name(self) -> str:
        return "_times_".join(part.name for part in self._parts())

    def score(self, batch: Transition) -> Tensor:
        return self._totals(batch).prod(0)

    def _keeps_units(self) -> bool:
        """One bonus may be gated by other rewards. Two centred ones would pay where both are negative."""
        return sum(bool(part.bonuses()) for part in self._parts()) < 2


class Geometric(Combination):
    """The geometric mean of the parts' sizes, negative if any part is (Moschopoulos et al., 2023).

    Parts should lie within [-1, 1]. One that is 0 silences the others.
    """

    def score(self, batch: Transition) -> Tensor:
        totals = self._totals(batch)
        return torch.where((totals < 0).any(0), -1, 1) * totals.abs().log().mean(0).exp()

    def _keeps_units(self) -> bool:
        return False


def _merged(mappings: Iterable[Mapping[str, Value]]) -> dict[str, Value]:
    """One dictionary, in which a repeated name is numbered."""
    merged: dict[str, Value] = {}
    for mapping in mappings:
        for name, value in mapping.items():
            unique, copies = name, 1
            while unique in merged:
                copies += 1
                unique = f"{name}_{copies}"
            merged[unique] = value
    return merged
