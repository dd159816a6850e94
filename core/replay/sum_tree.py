"""Sums over an array of non-negative masses, with updates and searches in logarithmic time.

A node has 32 children, so a million leaves take four levels: few kernels on a GPU, few cache lines on a
CPU. A node is always summed anew from its children, so rounding errors cannot build up.
"""

import itertools
import math

import numba
import numpy as np
import torch
from torch import Tensor

from ..kernels.jit import cpu_kernel
from .storage import lazy_zeros

_WIDTH = 32


class SumTree:
    """In torch operations of fixed shapes."""

    def __init__(self, size: int, device: torch.device) -> None:
        leaves, *inner = _level_sizes(size)
        self.leaves = lazy_zeros((leaves,), torch.float32, device)
        # The levels above the leaves, from the lowest up. The last is a single group of siblings.
        self.sums = lazy_zeros((sum(inner),), torch.float64, device)
        self.starts = np.cumsum([0, *inner[:-1]])
        self._levels = [level.view(-1, _WIDTH) for level in (self.leaves, *self.sums.split(inner))]

    @staticmethod
    def bytes_for(size: int) -> int:
        leaves, *inner = _level_sizes(size)
        return 4 * leaves + 8 * sum(inner)

    def set(self, positions: Tensor, masses: Tensor) -> None:
        """A position that is given twice gets the larger mass."""
        self.leaves.scatter_reduce_(0, positions, masses, "amax", include_self=False)
        for children, parents in itertools.pairwise(self._levels):
            positions = positions // _WIDTH
            parents.view(-1)[positions] = children[positions].sum(1, dtype=torch.float64)

    def mass_before(self, positions: Tensor) -> Tensor:
        """The sum of the leaves before each position, which may be one past the last."""
        total = torch.zeros_like(positions, dtype=torch.float64)
        siblings = torch.arange(_WIDTH, device=positions.device)
        for level in self._levels:
            earlier = siblings < (positions % _WIDTH)[:, None]
            positions = positions // _WIDTH
            total += (level[positions] * earlier).sum(1, dtype=torch.float64)
        return total

    def find(self, masses: Tensor) -> Tensor:
        """The first position at which the running sum exceeds each mass; any leaf if there is none."""
        positions = torch.zeros_like(masses, dtype=torch.int64)
        for level in reversed(self._levels):
            children = level[positions.clamp_(max=len(level) - 1), :-1]
            passed = children.cumsum(1, dtype=torch.float64) <= masses[:, None]
            masses = masses - (children * passed).sum(1, dtype=torch.float64)
            positions = passed.sum(1).add_(positions, alpha=_WIDTH)
        return positions


class HostSumTree(SumTree):
    """The same in numba."""

    def __init__(self, size: int, device: torch.device) -> None:
        super().__init__(size, device)
        self._arrays = self.leaves.numpy(), self.sums.numpy(), self.starts

    def set(self, positions: Tensor, masses: Tensor) -> None:
        _set(*self._arrays, positions.numpy(), masses.contiguous().numpy())

    def mass_before(self, positions: Tensor) -> Tensor:
        return torch.from_numpy(_mass_before(*self._arrays, positions.numpy()))

    def find(self, masses: Tensor) -> Tensor:
        return torch.from_numpy(_find(*self._arrays, masses.numpy()))


def _level_sizes(size: int) -> list[int]:
    """Whole groups of siblings on each level, with room for the position one past the last."""
    sizes = [(size // _WIDTH + 1) * _WIDTH]
    while len(sizes) == 1 or sizes[-1] > _WIDTH:
        sizes.append(math.ceil(sizes[-1] / _WIDTH**2) * _WIDTH)
    return sizes


@numba.extending.register_jitable
def _sum(values: np.ndarray, first: int, count: int) -> float:
    total = 0.0
    for value in values[first : first + count]:
        total += value
    return total


@numba.extending.register_jitable
def _descend(values: np.ndarray, first: int, mass: float) -> tuple[int, float]:
    """Which of the siblings from `first` on holds `mass`, and how far into it that lies."""
    child = 0
    while child < _WIDTH - 1 and mass >= values[first + child]:
        mass -= values[first + child]
        child += 1
    return child, mass


@cpu_kernel
def _set(
    leaves: np.ndarray, sums: np.ndarray, starts: np.ndarray, positions: np.ndarray, masses: np.ndarray
) -> None:
    for position in positions:
        leaves[position] = 0
    for item, position in enumerate(positions):
        leaves[position] = max(leaves[position], masses[item])
    for level in range(len(starts)):
        span, previous = _WIDTH ** (level + 1), -1
        for position in positions:
            node = position // span
            if node == previous:
                continue
            if level == 0:
                sums[node] = _sum(leaves, node * _WIDTH, _WIDTH)
            else:
                sums[starts[level] + node] = _sum(sums, starts[level - 1] + node * _WIDTH, _WIDTH)
            previous = node


@cpu_kernel
def _mass_before(
    leaves: np.ndarray, sums: np.ndarray, starts: np.ndarray, positions: np.ndarray
) -> np.ndarray:
    totals = np.empty(len(positions))
    for item, node in enumerate(positions):
        totals[item] = _sum(leaves, node - node % _WIDTH, node % _WIDTH)
        for start in starts:
            node //= _WIDTH
            totals[item] += _sum(sums, start + node - node % _WIDTH, node % _WIDTH)
    return totals


@cpu_kernel
def _find(leaves: np.ndarray, sums: np.ndarray, starts: np.ndarray, masses: np.ndarray) -> np.ndarray:
    positions = np.empty(len(masses), np.int64)
    for item, mass in enumerate(masses):
        node = 0
        for level in range(len(starts) - 1, -1, -1):
            child, mass = _descend(sums, starts[level] + node * _WIDTH, mass)
            groups_below = (starts[level] - starts[level - 1] if level else len(leaves)) // _WIDTH
            node = min(node * _WIDTH + child, groups_below - 1)
        positions[item] = node * _WIDTH + _descend(leaves, node * _WIDTH, mass)[0]
    return positions
