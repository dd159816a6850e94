"""Sums and products of rewards."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, cast

import torch
from torch import Tensor, nn

from ..core.errors import ConfigError
from ..core.reward import Reward, RewardContext, sum_of_terms
from ..core.seeding import branch
from ..core.transition import Transition
from ..core.tree import Tree


class _Combination(Reward):
    def __init__(self, *parts: Reward, weight: float = 1.0) -> None:
        super().__init__(weight)
        if not parts or not all(isinstance(part, Reward) for part in parts):
            raise ConfigError(f"{type(self).__name__} takes one or more rewards, got {parts!r}.")
        if len({id(part) for part in parts}) < len(parts):
            raise ConfigError("A reward can be combined only once, or it would observe each step twice.")
        self.parts = nn.ModuleList(parts)
        self.fields = tuple(dict.fromkeys(name for part in parts for name in part.fields))
        self.capturable = all(part.capturable for part in parts)
        self.task_weight = min(part.task_weight for part in parts)
        self.stream = "intrinsic" if all(part.stream == "intrinsic" for part in parts) else "task"

    def bind(self, context: RewardContext) -> None:
        for index, part in enumerate(self._parts()):
            part.bind(dataclasses.replace(context, seed=branch(context.seed, str(index))))
        self.fields = tuple(dict.fromkeys(name for part in self._parts() for name in part.fields))

    def observe(self, step: Transition) -> Tree:
        return tuple(part.observe(step) for part in self._parts())

    def forget_episodes(self) -> None:
        for part in self._parts():
            part.forget_episodes()

    def update(self, rollout: Transition) -> Mapping[str, Tensor | float]:
        return _merged(part.update(own) for part, own in self._with_own_notes(rollout))

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"parts": self._parts()}

    def _parts(self) -> list[Reward]:
        return cast(list[Reward], list(self.parts))

    def _with_own_notes(self, batch: Transition) -> Iterator[tuple[Reward, Transition]]:
        for index, part in enumerate(self._parts()):
            yield part, dataclasses.replace(batch, note=None if batch.note is None else batch.note[index])


class Sum(_Combination):
    """The weighted sum of rewards. Each part is logged on its own."""

    def score(self, batch: Transition) -> Tensor:
        return sum_of_terms(self._unweighted_terms(batch))

    def terms(self, batch: Transition) -> dict[str, Tensor]:
        return {name: self.weight * term for name, term in self._unweighted_terms(batch).items()}

    def _unweighted_terms(self, batch: Transition) -> dict[str, Tensor]:
        return _merged(part.terms(own) for part, own in self._with_own_notes(batch))


class Product(_Combination):
    """The product of rewards, each with its weight."""

    @property
    def name(self) -> str:
        return "_times_".join(part.name for part in self._parts())

    def score(self, batch: Transition) -> Tensor:
        return torch.stack([sum_of_terms(part.terms(own)) for part, own in self._with_own_notes(batch)]).prod(
            0
        )


def _merged(mappings: Iterator[Mapping[str, Any]]) -> dict[str, Any]:
    """One dictionary, in which a repeated name is numbered."""
    merged: dict[str, Any] = {}
    for mapping in mappings:
        for name, value in mapping.items():
            unique, copies = name, 1
            while unique in merged:
                copies += 1
                unique = f"{name}_{copies}"
            merged[unique] = value
    return merged
