"""Running statistics that live on the device."""

import torch
from torch import Tensor, nn

from .team import Team


class RunningMoments(nn.Module):
    """The mean and variance of all rows seen so far. Before the first update they are 0 and 1."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    team = Team()

    def __init__(self, shape: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(shape, dtype=torch.float64))

    def update(self, rows: Tensor) -> None:
        (variance, mean), added = self.team.variance_and_mean(rows.double()), len(rows) * self.team.size
        self.count += added
        share, shift = added / self.count, mean - self.mean
        self.variance.copy_(self.variance.lerp(variance, share) + share * (1 - share) * shift.square())
        self.mean += share * shift


class Normalizer(nn.Module):
    """Standardises vectors and clips them to ±10. Only `update` changes its statistics."""

    shift: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.moments = RunningMoments((size,))
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def update(self, rows: Tensor) -> None:
        self.moments.update(rows)
        self.shift.copy_(self.moments.mean)
        self.scale.copy_((self.moments.variance + 1e-8).rsqrt())

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.shift).mul_(self.scale).clamp_(-10.0, 10.0)
