"""Recent experience, for rewards that learn from more than the latest rollout."""

from typing import Any

import torch
from torch import Tensor, nn

from ...core.tree import Tree, tree_items, tree_map

_MOST_BYTES = 256 * 2**20


class History(nn.Module):
    """The latest steps of every environment: up to `rows` transitions, or as many as fit in 256 MiB."""

    def __init__(self, rows: int) -> None:
        super().__init__()
        self.rows, self.written = rows, 0
        self.storage: Tree = None
        self._capacity = 0
        self.register_buffer("_anchor", torch.zeros(()), persistent=False)  # says which device this is on

    def __len__(self) -> int:
        """The number of time steps that are held."""
        return min(self.written, self._capacity)

    def add(self, steps: Tree) -> None:
        """Copy in a tree of tensors of shape (time, envs, ...)."""
        leaves = [leaf for _, leaf in tree_items(steps)]
        if self.storage is None:
            fitting = _MOST_BYTES // sum(leaf[0].nbytes for leaf in leaves)
            self._allocate(steps, max(1, min(self.rows // leaves[0].shape[1], fitting)))
        count = len(leaves[0])
        kept = min(count, self._capacity)
        self.written += count
        slots = torch.arange(self.written - kept, self.written, device=leaves[0].device) % self._capacity
        tree_map(lambda store, new: store.index_copy_(0, slots, new[-kept:]), self.storage, steps)

    def at(self, times: Tensor, envs: Tensor | None = None) -> Tree:
        """The steps at `times`, counted from the oldest that is held: of all environments, or of `envs`."""
        device = self.get_buffer("_anchor").device
        slots = ((times + self.written - len(self)) % self._capacity).to(device)
        index = slots if envs is None else (slots, envs.to(device))
        return tree_map(lambda store: store[index], self.storage)

    def sample(self, count: int, generator: torch.Generator) -> Tree:
        """Single steps, shape (count, ...), drawn with a generator on the CPU."""
        num_envs = next(tree_items(self.storage))[1].shape[1]
        return self.at(
            *(torch.randint(size, (count,), generator=generator) for size in (len(self), num_envs))
        )

    def latest(self) -> Tree:
        """The newest step of all environments, as views."""
        return tree_map(lambda store: store[(self.written - 1) % self._capacity], self.storage)

    def get_extra_state(self) -> dict[str, Any]:
        filled = tree_map(lambda store: store[: len(self)].clone(), self.storage)
        return {"written": self.written, "capacity": self._capacity, "steps": filled}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.written, self.storage, self._capacity = state["written"], None, 0
        if state["steps"] is not None:
            self._allocate(state["steps"], state["capacity"])
            tree_map(lambda store, saved: store[: len(saved)].copy_(saved), self.storage, state["steps"])

    def _allocate(self, example: Tree, capacity: int) -> None:
        device, self._capacity = self.get_buffer("_anchor").device, capacity
        self.storage = tree_map(
            lambda leaf: leaf.new_empty(capacity, *leaf.shape[1:], device=device), example
        )
