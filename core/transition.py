"""The one record of experience that learners and rewards see."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from .tree import Tree, tree_map


@dataclass(frozen=True, kw_only=True)
class Transition:
    """Tensors that share their leading axes: (batch,), or (time, envs) in a rollout. None spans a reset."""

    obs: Tree
    action: Tensor
    """As the environment received it."""
    reward: Tensor
    """The environment's own reward, never scaled or shaped."""
    next_obs: Tree
    """The true successor, also at the end of an episode."""
    terminated: Tensor
    truncated: Tensor
    fields: dict[str, Tensor] = field(default_factory=dict)
    """The fields that the reward declared, before the step; `next_fields` holds them after it."""
    next_fields: dict[str, Tensor] = field(default_factory=dict)
    note: Tree = None
    """What the reward's `observe` returned for this step."""

    @property
    def ended(self) -> Tensor:
        return self.terminated | self.truncated

    def map(self, function: Callable[..., Any], *others: "Transition") -> "Transition":
        return Transition(**tree_map(function, vars(self), *map(vars, others)))

    def flatten(self) -> "Transition":
        """A rollout as one batch."""
        return self.map(lambda values: values.flatten(0, 1))
