"""Running statistics that live on the device."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..distributed import Distributed
from ..kernels.jit import cpu_kernel

_CLIP = 10.0
_IMPORTED_COUNT = 1e6  # the rows that imported statistics are taken to rest on
_ROUNDING = 3  # a column that varies by no more than this many rounding errors is constant
_SMALLEST = 1e-30  # and so is one whose scale would overflow float32


class RunningMoments(nn.Module):
    """The mean and variance of all rows seen so far. Before the first update they are 0 and 1."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    distributed = Distributed()

    def __init__(self, shape: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(shape, dtype=torch.float64))

    def update(self, rows: Tensor) -> None:
        (variance, mean), added = (
            self.distributed.variance_and_mean(rows.double()),
            len(rows) * self.distributed.world_size,
        )
        self.count += added
        share, shift = added / self.count, mean - self.mean
        self.variance.copy_(self.variance.lerp(variance, share) + share * (1 - share) * shift.square())
        self.mean += share * shift


def is_constant(lowest: Tensor, highest: Tensor, dtype: torch.dtype) -> Tensor:
    """Whether the range of each column is no more than the rounding errors of its `dtype`."""
    precision = torch.finfo(torch.promote_types(dtype, torch.float32)).eps
    return highest - lowest <= _ROUNDING * precision * highest.abs() + _SMALLEST


class Normalizer(nn.Module):
    """Standardises vectors, whatever their units, and clips them to ±10. Only `update` changes it.

    With `extrapolate=False` they are also clipped to the range seen so far. A column that only ever held a
    set point, with or without jitter, then cannot move a network's output further than it did in training.
    """

    shift: Tensor
    scale: Tensor
    floor: Tensor
    ceiling: Tensor
    seen: Tensor | None
    """Each column's lowest and highest value. Statistics of format 1 lack it, and keep their own rule."""

    def __init__(self, size: int, *, extrapolate: bool = True) -> None:
        super().__init__()
        self.extrapolate = extrapolate
        self.moments = RunningMoments((size,))
        self.register_buffer("shift", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(size))
        self.register_buffer("floor", torch.full((size,), -_CLIP))
        self.register_buffer("ceiling", torch.full((size,), _CLIP))
        self.register_buffer("seen", self._empty_range())

    def update(self, rows: Tensor) -> None:
        self.moments.update(rows.float() if self.seen is None else rows)
        mean, variance = self.moments.mean, self.moments.variance
        self.shift.copy_(mean)
        if self.seen is None:
            self.scale.copy_((variance + 1e-8).rsqrt())
            return
        self._widen(self.seen, rows)
        constant = is_constant(self.seen[0], self.seen[1], rows.dtype)
        # A constant column shows no unit, so a later move is measured against its own size.
        self.scale.copy_(1 / torch.where(constant, mean.abs().clamp(min=1), variance.sqrt()))
        self._set_limits(self.seen)

    def admit(self, rows: Tensor) -> None:
        """Add `rows` to the range seen so far, and leave the mean and the scale as they are."""
        if self.seen is not None:
            self._widen(self.seen, rows)
            self._set_limits(self.seen)

    def prepare_to_go_on(self, also_seen: Tensor | None) -> None:
        """Call this after loading statistics that will be updated further. `also_seen` widens their range."""
        if self.seen is None:
            return
        if not self.moments.count and (self.shift.any() or (self.scale != 1).any()):
            # Imported statistics have only their effect, which the first update would replace.
            self.moments.count.fill_(_IMPORTED_COUNT)
            self.moments.mean.copy_(self.shift)
            self.moments.variance.copy_(self.scale.double() ** -2)
            self.seen.copy_(self.shift + torch.stack([self.floor, self.ceiling]) / self.scale.double())
        if also_seen is not None and also_seen.isfinite().all():
            self.admit(also_seen)

    def forward(self, rows: Tensor) -> Tensor:
        # The offset goes first: in float32 a large one would swallow the digits that vary.
        shift = self.shift_for(rows.dtype)
        centred = (
            rows - shift
            if rows.dtype is shift.dtype is torch.float32
            else (rows.to(shift.dtype) - shift).float()
        )
        return (centred * self.scale).clamp(self.floor, self.ceiling)

    def shift_for(self, dtype: torch.dtype) -> Tensor:
        """In the precision in which it is subtracted from rows of `dtype`."""
        return self.shift if self.seen is not None and dtype == torch.float64 else self.shift.float()

    def _widen(self, seen: Tensor, rows: Tensor) -> None:
        lowest, highest = seen
        for low, high in self.moments.distributed.gather((rows.amin(0), rows.amax(0))):
            lowest.clamp_(max=low.to(seen))
            highest.clamp_(min=high.to(seen))

    def _set_limits(self, seen: Tensor) -> None:
        if not self.extrapolate:
            floor, ceiling = ((seen - self.shift) * self.scale).clamp(-_CLIP, _CLIP)
            self.floor.copy_(floor)
            self.ceiling.copy_(ceiling)

    def _empty_range(self) -> Tensor:
        return torch.stack([torch.full_like(self.shift, end) for end in (torch.inf, -torch.inf)])

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        if f"{prefix}seen" not in state_dict:
            self.seen = None
            state_dict.setdefault(f"{prefix}floor", torch.full_like(self.floor, -_CLIP))
            state_dict.setdefault(f"{prefix}ceiling", torch.full_like(self.ceiling, _CLIP))
        elif self.seen is None:
            self.seen = self._empty_range()
        super()._load_from_state_dict(state_dict, prefix, *rest)


class RewardScale(nn.Module):
    """Divides rewards by `size`, and adds `shift`. While it `adapts`, the size is that of all seen so far.

    Their size is Σr² / Σ|r|. Unlike a root mean square it ignores zeros, so a rare reward of 1 stays 1.
    """

    sums: Tensor
    size: Tensor

    def __init__(self, *, adapts: bool) -> None:
        super().__init__()
        self.adapts, self.shift = adapts, 0.0
        self.register_buffer("sums", torch.zeros(2, dtype=torch.float64))
        self.register_buffer("size", torch.ones(()))

    def update(self, rewards: Tensor) -> None:
        if self.adapts and rewards.is_cpu:
            _add_rewards(rewards.numpy(), self.sums.numpy(), self.size.numpy())
        elif self.adapts:
            rewards = rewards.double()
            squares, total = self.sums.add_(torch.stack([rewards.dot(rewards), rewards.abs().sum()]))
            self.size.copy_((squares / total).nan_to_num(nan=1.0))

    def fix(self, size: float, shift: float) -> None:
        self.adapts, self.shift = False, shift
        self.size.fill_(size)

    def forward(self, rewards: Tensor) -> Tensor:
        scaled = rewards / self.size
        return scaled + self.shift if self.shift else scaled


@cpu_kernel
def _add_rewards(rewards: np.ndarray, sums: np.ndarray, size: np.ndarray) -> None:
    """`RewardScale.update` in one call, since it runs at every step."""
    for reward in rewards:
        sums[0] += np.float64(reward) ** 2
        sums[1] += abs(reward)
    ratio = sums[0] / sums[1]
    size[()] = 1.0 if np.isnan(ratio) else ratio
