"""Rounding real values to the cells of a grid, whatever their units."""

from typing import Any

import torch
from torch import Tensor, nn

from ...core.nn.moments import is_constant

RESOLUTION = 0.05
CALIBRATION_STATES = 2000
_LOOSE_BOUNDS = 64  # times wider than the values that occur
_NARROWEST_RANGE = 2e-5  # of a value's size: a finer grid would count float32's rounding errors


class Cells(nn.Module):
    """The cell of each value, as a whole number.

    A cell is a share of the range between `low` and `high`. Without those bounds, a given `resolution` is in
    the value's own units. By default a missing or far too wide range is measured instead, on the first states
    in which the value varies, and then fixed: a cell that drifted would seem new for ever.

    Args:
        may_be_whole: The columns in which whole numbers, such as places on a grid, must all be told apart.
    """

    centre: Tensor
    stretch: Tensor
    lowest: Tensor
    highest: Tensor
    whole: Tensor
    middle: Tensor
    declared: Tensor
    unmeasured: Tensor
    """For each column, how many more states are to be measured."""

    def __init__(self, low: Tensor, high: Tensor, resolution: float | None, may_be_whole: Tensor) -> None:
        super().__init__()
        bounded = (high > low) & (high - low < 1e30)
        self.register_buffer("centre", torch.where(bounded, (low + high) / 2, 0))
        self.register_buffer(
            "stretch", 1 / ((resolution or RESOLUTION) * torch.where(bounded, high - low, 1))
        )
        self.register_buffer("lowest", torch.full_like(low, torch.inf))
        self.register_buffer("highest", torch.full_like(low, -torch.inf))
        self.register_buffer("unmeasured", torch.full(low.shape, 0 if resolution else CALIBRATION_STATES))
        self.register_buffer("whole", may_be_whole.clone())
        self.register_buffer("middle", self.centre.clone(), persistent=False)
        self.register_buffer("declared", torch.where(bounded, high - low, torch.inf), persistent=False)

    def calibrate(self, values: Tensor) -> None:
        if not (active := self.unmeasured > 0).any():
            return
        self.lowest.copy_(torch.where(active, self.lowest.fmin(values.amin(0)), self.lowest))
        self.highest.copy_(torch.where(active, self.highest.fmax(values.amax(0)), self.highest))
        self.whole &= (values == values.round()).all(0) | ~active
        middle, measured = (self.lowest + self.highest) / 2, self.highest - self.lowest
        varies = ~is_constant(self.lowest, self.highest, values.dtype)
        self.unmeasured -= len(values) * (active & varies)
        has_bounds = torch.where(varies, self.declared < _LOOSE_BOUNDS * measured, self.declared.isfinite())
        measured = measured.maximum(_NARROWEST_RANGE * middle.abs())
        span = torch.where(varies, measured, torch.where(middle == 0, 1, middle.abs()))
        span = torch.where(has_bounds, self.declared, torch.where(self.whole, 1, span))
        centre = torch.where(has_bounds | self.whole, self.middle, middle)
        self.centre.copy_(torch.where(active, centre, self.centre))
        self.stretch.copy_(torch.where(active, 1 / (RESOLUTION * span), self.stretch))

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.centre) * self.stretch).round()

    def fixed_state(self, centre: Tensor, stretch: Tensor) -> dict[str, Any]:
        """A state with these cells, and nothing left to measure."""
        nothing = torch.zeros_like(self.unmeasured)
        return self.state_dict() | {"centre": centre, "stretch": stretch, "unmeasured": nothing}
