"""Independent random streams from one seed."""

import zlib

import numpy as np
import torch

from .env import Seed
from .errors import ConfigError


def branch(seed: Seed, purpose: str) -> np.random.SeedSequence:
    """The child of `seed` for a named purpose. Adding a purpose never shifts the streams of the others."""
    if isinstance(seed, np.random.SeedSequence):
        parent = seed
    elif isinstance(seed, int | np.integer) and seed >= 0:
        parent = np.random.SeedSequence(int(seed))
    else:
        raise ConfigError(f"seed must be a whole number of at least 0, got {seed!r}.")
    return np.random.SeedSequence(parent.entropy, spawn_key=(*parent.spawn_key, zlib.crc32(purpose.encode())))


def instance_seeds(seed: Seed, count: int) -> np.ndarray:
    """One uint64 seed for each environment of a batch. Neighbouring run seeds share none of them."""
    return branch(seed, "instances").generate_state(count, np.uint64)


def integer_seed(seed: Seed) -> int:
    return int(branch(seed, "integer").generate_state(1, np.uint64)[0] >> np.uint64(1))


def make_generator(seed: Seed, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(integer_seed(seed))
