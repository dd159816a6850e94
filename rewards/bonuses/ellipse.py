"""E3B's memory of an episode."""

import numpy as np
import torch
from torch import Tensor, nn

from ...core.kernels.program import Program, Stage, even_parts
from ...core.kernels.threads import kernel_threads

_ROWS_PER_THREAD = 256


class Ellipse(nn.Module):
    """φᵀC⁻¹φ for each environment, where C = ridge·I + Σφφᵀ over the earlier steps of its episode."""

    inverse: Tensor
    has_started: Tensor

    def __init__(self, num_envs: int, size: int, ridge: float) -> None:
        super().__init__()
        self.ridge = ridge
        self.register_buffer("inverse", torch.eye(size).repeat(num_envs, 1, 1) / ridge)
        self.register_buffer("has_started", torch.zeros(num_envs, dtype=torch.bool))

    def forward(self, embedded: Tensor, ended: Tensor) -> Tensor:
        """The bonus, which is 0 at an episode's first step. Then `embedded` is added to C."""
        direction = torch.bmm(embedded.unsqueeze(1), self.inverse)
        distance = (direction[:, 0] * embedded).sum(1).clamp(min=0)
        # Sherman and Morrison's update, split evenly between its factors so that it stays symmetric.
        direction *= (1 + distance).rsqrt().view(-1, 1, 1)
        self.inverse.addcmul_(direction.mT, direction, value=-1)
        bonus = distance * self.has_started
        self.clear(ended)
        return bonus

    def of_steps(self, embedded: Tensor, ended: Tensor) -> Tensor:
        """The same for shape (time, envs).

        A CPU takes each matrix through all steps while it is in the cache.
        """
        if (
            not embedded.is_cpu
            or ended.numel() < _ROWS_PER_THREAD
            or embedded.shape[1:] != self.inverse.shape[:2]
        ):
            return torch.stack([self(*step) for step in zip(embedded, ended, strict=True)])
        bonus, directions = torch.empty(ended.shape), torch.empty(embedded.shape[1:])
        tensors = self.inverse, self.has_started, embedded.contiguous(), ended.contiguous(), directions, bonus
        stage = _FOLLOW.bind(*(each.numpy() for each in tensors), self.ridge)
        tasks = min(kernel_threads(), ended.numel() // _ROWS_PER_THREAD)
        Program([[(stage, *part)] for part in even_parts(0, len(self.inverse), tasks)])()
        return bonus

    def clear(self, rows: Tensor) -> None:
        torch.logical_not(rows, out=self.has_started)
        self.inverse.mul_(self.has_started.float().view(-1, 1, 1))
        self.inverse.diagonal(dim1=1, dim2=2).add_(rows.unsqueeze(1) / self.ridge)


def _follow(
    start: int,
    stop: int,
    inverse: np.ndarray,
    has_started: np.ndarray,
    embedded: np.ndarray,
    ended: np.ndarray,
    directions: np.ndarray,
    bonus: np.ndarray,
    ridge: float,
) -> None:
    f, size = np.float32, inverse.shape[1]
    for env in range(start, stop):
        matrix, direction = inverse[env], directions[env]
        for time in range(len(embedded)):
            state, distance = embedded[time, env], f(0)
            for row in range(size):
                total = f(0)
                for column in range(size):
                    total += matrix[row, column] * state[column]
                direction[row] = total
                distance += total * state[row]
            distance = f(0) if distance < 0 else distance
            bonus[time, env] = distance if has_started[env] else 0
            has_started[env] = not ended[time, env]
            for row in range(size):
                direction[row] /= np.sqrt(f(1) + distance)
            for row in range(size):
                factor = direction[row]
                for column in range(size):
                    matrix[row, column] -= factor * direction[column]
            for row in range(size if ended[time, env] else 0):
                for column in range(size):
                    matrix[row, column] = (row == column) / ridge


_FOLLOW = Stage(_follow, fastmath={"reassoc", "contract"})
