"""The last two steps of each distance: canonical rewards are normalised, then compared."""

import torch
from torch import Tensor


def unit(canonical: Tensor, weights: Tensor, noise: float) -> Tensor:
    """Of length 1 in the weighted L2 norm, as a plain vector; 0 if it is no longer than `noise`."""
    vector = (canonical * (weights / weights.sum()).sqrt()).flatten()
    length = vector.norm()
    return vector / length if length > noise else torch.zeros_like(vector)


def centred(values: Tensor, weights: Tensor) -> Tensor:
    return values - (values * weights).sum() / weights.sum()


def starc_between(first: Tensor, second: Tensor) -> float:
    """From 0 to 2, for two results of `unit`."""
    return float((first - second).norm())


def epic_between(first: Tensor, second: Tensor) -> float:
    """√((1 − ρ) / 2), from 0 to 1, for two centred results of `unit`. Nothing correlates with a constant."""
    return starc_between(first, second) / 2 if bool(first.any()) == bool(second.any()) else 0.5**0.5
