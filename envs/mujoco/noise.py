"""Random numbers for tasks: one stream for each environment, on NumPy or torch."""

import math
from typing import Any

import numpy as np

from ...core.env import Seed
from ...core.seeding import instance_seeds
from .state import Array

# SplitMix64's constants, as signed integers because torch cannot compute with uint64.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_MIXERS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))


def seed_streams(seed: Seed, count: int) -> np.ndarray:
    return instance_seeds(seed, count).view(np.int64)


class Noise:
    """Draws float64 arrays of shape (environments, size). `streams` holds the state after the draws."""

    def __init__(self, streams: Array, xp: Any) -> None:
        self.streams = streams
        self.xp = xp

    def uniform(self, low: float | Array, high: float | Array, size: int) -> Array:
        counters = self.xp.arange(size + 1, device=self.streams.device) * _INCREMENT + self.streams[:, None]
        self.streams, bits = counters[:, -1], counters[:, 1:]
        for shift, multiplier in _MIXERS:
            bits = (bits ^ _shift_right(bits, shift)) * multiplier
        mantissa = _shift_right(bits ^ _shift_right(bits, 31), 11)
        return low + self.xp.asarray(mantissa, dtype=self.xp.float64) * ((high - low) / 2**53)

    def normal(self, deviation: float | Array, size: int) -> Array:
        draws = self.uniform(0.0, 1.0, 2 * size)
        radius = self.xp.sqrt(-2.0 * self.xp.log1p(-draws[:, :size]))
        return deviation * radius * self.xp.cos(math.tau * draws[:, size:])


def _shift_right(bits: Array, places: int) -> Array:
    """An unsigned shift of signed integers."""
    return (bits >> places) & ((1 << (64 - places)) - 1)
