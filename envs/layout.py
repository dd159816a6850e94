"""The arrays of one step, laid out in one block of bytes that can be shared or copied to a GPU whole."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

_ALIGNMENT = 64


@dataclass(frozen=True)
class Slot:
    start: int
    stop: int
    shape: tuple[int, ...]
    dtype: str


class BlockLayout:
    def __init__(self, num_envs: int, arrays: Mapping[Hashable, tuple[tuple[int, ...], str]]) -> None:
        """`arrays` gives the shape, for one environment, and the dtype of each array."""
        self.slots: dict[Hashable, Slot] = {}
        self.size = 0
        for key, (shape, dtype) in arrays.items():
            length = num_envs * math.prod(shape) * np.dtype(dtype).itemsize
            self.slots[key] = Slot(self.size, self.size + length, (num_envs, *shape), dtype)
            self.size += -(-length // _ALIGNMENT) * _ALIGNMENT

    def views(self, block: Any) -> dict[Hashable, np.ndarray]:
        raw = np.frombuffer(block, np.uint8)
        return {
            key: raw[slot.start : slot.stop].view(slot.dtype).reshape(slot.shape)
            for key, slot in self.slots.items()
        }
