"""What each part of an observation means, in a form that can be saved with a policy."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from .errors import ConfigError
from .tree import Path, path_name
from .words import VOCABULARY_SIZE

MAX_CATEGORIES = 1_000_000
"""The most one-hot inputs that one part of an observation may need."""
MAX_WORDS = 256
"""Where the longest texts are cut."""
_SMALLEST_IMAGE = 8


class GridCodes(spaces.Box):
    """A grid whose last axis holds category codes, not colours. By default, MiniGrid's view."""

    def __init__(self, height: int, width: int, sizes: tuple[int, ...] = (11, 6, 3)) -> None:
        super().__init__(0, 255, (height, width, len(sizes)), np.uint8)
        self.sizes = sizes

    @classmethod
    def shaped(cls, shape: tuple[int, ...], sizes: tuple[int, ...], dtype: Any = np.uint8) -> "GridCodes":
        """Codes in any arrangement, such as a stack of grids. `sizes` repeats along the flattened array."""
        codes = cls(1, 1, sizes)
        spaces.Box.__init__(codes, 0, min(255, np.iinfo(dtype).max), shape, dtype)
        return codes


class Words(spaces.Box):
    """A text as the numbers of its first `length` words, from `core.words.encode_words`."""

    def __init__(self, length: int = 32) -> None:
        super().__init__(0, VOCABULARY_SIZE - 1, (length,), np.int16)


def words_kept(max_length: int) -> int:
    """How many words stand for a `Text` of up to `max_length` characters."""
    return min((max_length + 1) // 2, MAX_WORDS)


@dataclass(frozen=True)
class Leaf:
    """One array of an observation."""

    path: Path
    kind: Literal["vector", "binary", "categorical", "grid", "image", "text"]
    shape: tuple[int, ...]
    dtype: str
    sizes: tuple[int, ...] = ()
    """For categories and grids: how many values each element of the flattened array can take."""
    starts: tuple[int, ...] = ()
    """For categories and grids: the lowest value of each element."""
    channels_last: bool = False
    """For images: whether height and width are followed by an axis of channels."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def observation_leaves(space: gym.Space[Any], path: Path = ()) -> list[Leaf]:
    """The arrays of an observation space, depth first. Refuses an unsupported one by its path."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        branches = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        leaves = [leaf for key, branch in branches for leaf in observation_leaves(branch, (*path, key))]
        if not leaves and not path:
            raise ConfigError("The observation space is empty, so a policy would have nothing to act on.")
        return leaves
    shape, dtype = tuple(map(int, space.shape or ())), str(space.dtype)
    if isinstance(space, GridCodes):
        sizes = space.sizes * (math.prod(shape) // len(space.sizes))
        return [Leaf(path, "grid", shape, dtype, sizes, (0,) * len(sizes))]
    if isinstance(space, Words):
        return [Leaf(path, "text", shape, dtype)]
    if isinstance(space, spaces.Box):
        channels_last = len(shape) > 2 and shape[-1] < min(shape[-3:-1])
        sides = shape[-3:-1] if channels_last else shape[-2:]
        is_bytes = dtype == "uint8" and (space.low == 0).all() and (space.high == 255).all()
        if is_bytes and len(sides) == 2 and min(sides) >= _SMALLEST_IMAGE:
            return [Leaf(path, "image", shape, dtype, channels_last=channels_last)]
        return [Leaf(path, "vector", shape, dtype)]
    if isinstance(space, spaces.MultiBinary):
        return [Leaf(path, "binary", shape, dtype)]
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return [Leaf(path, "categorical", shape, dtype, *categories(space, path_name(path)))]
    raise ConfigError(
        f"{path_name(path)} is a {type(space).__name__} space, which is not supported. Use Box, Discrete, "
        "MultiDiscrete or MultiBinary, nested in Dict or Tuple, or drop it with a Gymnasium wrapper."
    )


def without_codes(space: Any, leaf: Leaf, path: Path = ()) -> gym.Space[Any]:
    """`space`, with a plain Box of the kind of `leaf` in its place if that holds `GridCodes`."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, without_codes(space[key], leaf, (*path, key))) for key in space])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(without_codes(each, leaf, (*path, key)) for key, each in enumerate(space))
    if path == leaf.path and isinstance(space, GridCodes):
        return spaces.Box(
            0, 255 if leaf.kind == "image" else max(space.sizes), leaf.shape, space.low.dtype.type
        )
    return space


def categories(space: gym.Space[Any], name: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The size and the lowest value of each element of a Discrete or MultiDiscrete space."""
    assert isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    sizes = tuple(np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist())
    if sum(sizes) > MAX_CATEGORIES:
        raise ConfigError(f"{name} has {sum(sizes):,} categories; the limit is {MAX_CATEGORIES:,}.")
    return sizes, tuple(np.ravel(space.start).tolist())


def tensor_dtype(dtype: Any) -> torch.dtype:
    """The torch dtype that holds a NumPy dtype: its own, except where torch cannot compute with it."""
    name = np.dtype(dtype).name
    widened = {"uint16": "int32", "uint32": "int64", "uint64": "int64"}
    return getattr(torch, widened.get(name, name))
