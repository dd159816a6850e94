"""Independent random streams from one seed."""

import contextlib
import random
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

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


class GlobalGenerators:
    """A run's own states for the global generators of Python, NumPy and torch, which users' code uses."""

    def __init__(self, seed: Seed) -> None:
        self._seed = integer_seed(seed)
        self._states: dict[str, Any] = {
            "python": random.Random(self._seed).getstate(),
            "numpy": np.random.RandomState(self._seed % 2**32).get_state(),
            "torch": make_generator(seed).get_state(),
        }
        self._is_active = False

    @contextlib.contextmanager
    def active(self, device: torch.device | None = None) -> Iterator[None]:
        """Inside the block they go on from these states. Afterwards the caller has its own back."""
        if self._is_active:
            yield
            return
        of_torch = {"torch": torch.default_generator}
        for generator in (each for each in torch.cuda.default_generators if each.device == device):
            of_torch["cuda"] = generator
            self._states.setdefault("cuda", torch.Generator(device).manual_seed(self._seed).get_state())
        callers, self._is_active = _exchange(self._states, of_torch), True
        try:
            yield
        finally:
            self._states |= _exchange(callers, of_torch)
            self._is_active = False

    def state_dict(self) -> dict[str, Any]:
        kind, key, *rest = self._states["numpy"]
        return self._states | {"numpy": (kind, key.tolist(), *rest)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        kind, key, *rest = state["numpy"]
        self._states = {name: each.clone() if torch.is_tensor(each) else each for name, each in state.items()}
        self._states["numpy"] = (kind, np.array(key, np.uint32), *rest)


def _exchange(states: Mapping[str, Any], of_torch: Mapping[str, torch.Generator]) -> dict[str, Any]:
    previous = {"python": random.getstate(), "numpy": np.random.get_state()}
    random.setstate(states["python"])
    np.random.set_state(states["numpy"])
    for name, generator in of_torch.items():
        previous[name] = generator.get_state()
        generator.set_state(states[name])
    return previous
