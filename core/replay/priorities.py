"""Proportional prioritisation (Schaul et al., 2016)."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .ring import Ring
from .storage import own_storage, restore
from .sum_tree import SumTree

_ERROR_FLOOR = 1e-6
"""Added to each error, so that every transition can be drawn again."""


class Priorities:
    """A priority for each slot of a ring.

    Dropped transitions keep theirs, because their number is not known on the host. Draws are confined
    to the stretch of the tree that is held instead.
    """

    def __init__(self, ring: Ring, tree: SumTree, exponent: float) -> None:
        self.ring, self.tree, self.exponent = ring, tree, exponent
        self.largest = torch.ones((), device=ring.device)
        self._end = torch.full((1,), ring.slots, device=ring.device)

    def admit(self, count: int) -> None:
        """Give the newest `count` transitions the largest priority so far."""
        count = min(count, self.ring.capacity)
        self.tree.set(self.ring.newest(count) % self.ring.slots, self.largest.expand(count))

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        """Serial numbers: one from each of `count` equal parts of the total priority."""
        ring = self.ring
        bounds = ring.counters[:2] % ring.slots
        before_oldest, before_head, total = self.tree.mass_before(torch.cat([bounds, self._end]))
        held = before_head - before_oldest + total * (bounds[1] < bounds[0])
        points = torch.rand(count, dtype=torch.float64, device=ring.device, generator=generator)
        points += torch.arange(count, device=ring.device)
        slots = self.tree.find(torch.addcmul(before_oldest, points, held / count) % total)
        # Rounding can land just outside the stretch that is held.
        return ((slots - ring.oldest) % ring.slots + ring.oldest).clamp_(max=ring.written - 1)

    def weights(self, serials: Tensor, importance_exponent: float | Tensor) -> Tensor:
        priorities = self.tree.leaves.index_select(0, serials % self.ring.slots)
        return (priorities.min() / priorities) ** importance_exponent

    def update(self, serials: Tensor, errors: Tensor) -> None:
        ring = self.ring
        priorities = (errors.detach().float().abs() + _ERROR_FLOOR) ** self.exponent
        # One NaN or infinity would spoil every sum above it, and a zero could never be drawn.
        priorities = priorities.where(priorities.isfinite(), self.largest).clamp_(min=1e-30)
        # A transition may have been dropped since it was drawn. The slot at the head is never held.
        held = serials >= ring.oldest
        priorities *= held
        self.tree.set(serials.where(held, ring.written) % ring.slots, priorities)
        self.largest.clamp_(min=priorities.max())

    def state_dict(self) -> dict[str, Any]:
        leaves = own_storage(self.tree.leaves[: self.ring.filled_slots()])
        return {"leaves": leaves, "sums": self.tree.sums, "largest": self.largest}

    def load_state_dict(self, state: Mapping[str, Any], filled: int) -> None:
        """`filled` is how many slots were in use before."""
        restore(self.tree.leaves, state["leaves"], filled)
        self.tree.sums.copy_(state["sums"])
        self.largest.copy_(state["largest"])
