"""Random numbers inside kernels: SplitMix64, whose whole state is the one int64 in `rng`."""

import numpy as np
from numba.extending import register_jitable

from .task import Array

# numba turns a mix of signed and unsigned integers into floats, so every operand is a uint64.
_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_MULTIPLIER = np.uint64(0x94D049BB133111EB)


@register_jitable
def random_bits(rng: Array) -> np.uint64:
    bits = np.uint64(rng[0]) + _INCREMENT
    rng[0] = np.int64(bits)
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST_MULTIPLIER
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND_MULTIPLIER
    return bits ^ (bits >> np.uint64(31))


@register_jitable
def uniform(rng: Array, low: float, high: float) -> float:
    return low + (high - low) * (float(random_bits(rng) >> np.uint64(11)) * 2.0**-53)


@register_jitable
def integer(rng: Array, low: int, high: int) -> int:
    """One of low, ..., high - 1, for ranges below 2**31."""
    return low + (int(np.int64(random_bits(rng) >> np.uint64(32))) * (high - low) >> 32)


@register_jitable
def member(rng: Array, members: int) -> int:
    """A uniform choice from a non-empty set of small numbers, held as the bits of `members`."""
    count = 0
    rest = members
    while rest > 0:
        rest &= rest - 1
        count += 1
    for _ in range(integer(rng, 0, count)):
        members &= members - 1
    lowest = 0
    while members > 0 and members >> lowest & 1 == 0:
        lowest += 1
    return lowest
