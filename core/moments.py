"""Running statistics that live on the device."""

import torch
from torch import Tensor, nn


class RunningMoments(nn.Module):
    """The mean and variance of all rows seen so far. Before the first update they are 0 and 1."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, shape: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(shape, dtype=torch.float64))

    def update(self, rows: Tensor) -> None:
        rows = rows.double()
        mean = rows.mean(0)
        variance = (rows - mean).square().mean(0)
        self.count += rows.shape[0]
        share, shift = rows.shape[0] / self.count, mean - self.mean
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
