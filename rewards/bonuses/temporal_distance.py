"""A learned distance between states that says how long it takes to get from one to the other."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ...core.kernels.jit import cpu_kernel
from ...core.spaces import Leaf
from ...core.tree import Tree
from ..common.embedding import Embedding


def distances(starts: Tensor, ends: Tensor) -> Tensor:
    """From each of `starts`, shape (..., m, size), to each of `ends`, (..., n, size): shape (..., m, n).

    The first half of a code gives the part that depends on the direction, and the second a Euclidean part
    (Liu et al., 2023). The sum obeys the triangle inequality.
    """
    one_way, both_ways = (
        start.unsqueeze(-2) - end.unsqueeze(-3)
        for start, end in zip(starts.chunk(2, -1), ends.chunk(2, -1), strict=True)
    )
    total: Tensor = one_way.max(-1).values.relu() + torch.linalg.vector_norm(both_ways, dim=-1)
    return total


def least_distance(codes: Tensor, counts: Tensor, ends: Tensor) -> Tensor:
    """From the first `counts` of each row of `codes` to that row of `ends`. Without any, it is infinite."""
    is_filled = torch.arange(codes.shape[1], device=codes.device) < counts.unsqueeze(1)
    return torch.where(is_filled, distances(codes, ends.unsqueeze(1))[..., 0], torch.inf).amin(1)


def _least_distance_source(codes: np.ndarray, counts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    if not len(codes) == len(counts) == len(ends):
        raise ValueError("An episodic bonus must observe one step of each environment.")
    half, least = (codes.shape[2] + 1) // 2, np.empty(len(codes), np.float32)
    for row in range(len(codes)):
        best, end = np.float32(np.inf), ends[row]
        # The latest states tend to be the nearest, and then the Euclidean part alone rules out the others.
        for slot in range(min(counts[row], codes.shape[1]) - 1, -1, -1):
            start, square = codes[row, slot], np.float32(0)
            for column in range(half, len(end)):
                square += (start[np.uint64(column)] - end[np.uint64(column)]) ** 2
            if square < best * best:
                one_way = np.float32(0)
                for column in range(half):
                    one_way = max(one_way, start[column] - end[column])
                best = min(best, one_way + np.sqrt(square))
        least[row] = best
    return least


least_distance_on_host = cpu_kernel(_least_distance_source, fastmath={"reassoc", "contract"})


def draw_pairs(
    ended: Tensor, count: int, discount: float, generator: torch.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """Times, later times in the same episodes, and their environments. `ended` has shape (time, envs).

    A gap of k ≥ 1 steps has a probability in proportion to `discount`ᵏ. If no pair exists, all are empty.
    """
    now = torch.arange(len(ended)).unsqueeze(1)
    steps_left = torch.where(ended, now, len(ended) - 1).flip(0).cummin(0).values.flip(0) - now
    candidates = steps_left.nonzero()
    chosen = torch.randint(max(1, len(candidates)), (count if len(candidates) else 0,), generator=generator)
    times, envs = candidates[chosen].T
    longest = steps_left[times, envs]
    quantile = torch.rand(len(times), generator=generator) * (1 - discount**longest)
    gaps = 1 + (torch.log1p(-quantile) / math.log(discount)).long()
    return times, times + gaps.minimum(longest), envs


class TemporalDistance(nn.Module):
    """Codes for `distances`, which learn by telling which later state belongs to which earlier one."""

    def __init__(self, leaves: Sequence[Leaf], hidden: Sequence[int], size: int) -> None:
        super().__init__()
        self.embedding = Embedding(leaves, hidden, size + 1)

    def forward(self, states: Tree) -> Tensor:
        codes: Tensor = self.embedding(states)[:, 1:]
        return codes

    def loss(self, pairs: Tree) -> Tensor:
        """The symmetric InfoNCE loss, for a batch of earlier states followed by their later ones."""
        earlier, later = self.embedding(pairs).chunk(2)
        # The first output absorbs how common a later state is, which leaves the rest to measure time.
        logits = later[:, 0] - distances(earlier[:, 1:], later[:, 1:])
        return -(logits.log_softmax(0) + logits.log_softmax(1)).diagonal().mean() / 2
