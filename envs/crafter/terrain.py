"""Crafter's world generation, compiled. From the same random state it makes the same world."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from crafter import constants, objects
from numba.extending import register_jitable
from opensimplex import internals
from opensimplex.internals import _noise3

from ...core.kernels.jit import cpu_kernel

WATER, GRASS, STONE, PATH, SAND, TREE, LAVA, COAL, IRON, DIAMOND = (
    1 + constants.materials.index(name)
    for name in ("water", "grass", "stone", "path", "sand", "tree", "lava", "coal", "iron", "diamond")
)
_COW, _ZOMBIE, _SKELETON = 1, 2, 3


def generate(world: Any, player: Any) -> None:
    """Fill an empty world with blocks and creatures."""
    tables = internals._init(world.random.randint(0, 2**31 - 1))
    # numba cannot take the game's legacy generator, but can share its bits, and draws the same numbers.
    random = np.random.Generator(world.random._bit_generator)
    creatures = _lay_out(world._mat_map, *player.pos.tolist(), tables, random)
    for cell in np.argwhere(creatures):
        kind = creatures[tuple(cell)]
        if kind == _COW:
            world.add(objects.Cow(world, cell))
        else:
            world.add((objects.Zombie if kind == _ZOMBIE else objects.Skeleton)(world, cell, player))


@register_jitable
def _noise(tables: Any, x: float, y: float, layer: float, size: float) -> float:
    value: float = _noise3(x / size, y / size, layer, tables[0], tables[1])
    return value


@register_jitable
def _mountain_block(tables: Any, x: float, y: float, height: float, random: Any) -> tuple[int, bool]:
    """The block, and whether it is part of a tunnel."""
    if height > 0.3 and _noise(tables, x, y, 6.0, 7.0) > 0.15:
        return PATH, False
    if _noise(tables, 2 * x, y / 5, 7.0, 3.0) > 0.4 or _noise(tables, x / 5, 2 * y, 7.0, 3.0) > 0.4:
        return PATH, True
    if _noise(tables, x, y, 1.0, 8.0) > 0 and random.random() > 0.85:
        return COAL, False
    if _noise(tables, x, y, 2.0, 6.0) > 0.4 and random.random() > 0.75:
        return IRON, False
    if height > 0.18 and random.random() > 0.994:
        return DIAMOND, False
    return LAVA if height > 0.3 and _noise(tables, x, y, 6.0, 5.0) > 0.35 else STONE, False


@register_jitable
def _block(tables: Any, x: float, y: float, distance: float, random: Any) -> tuple[int, bool]:
    clearing = 1 / (1 + math.exp(-(4 - distance + 2 * _noise(tables, x, y, 8.0, 3.0))))
    if clearing > 0.5:
        return GRASS, False
    wet = _noise(tables, x, y, 3.0, 15.0) + 0.15 * _noise(tables, x, y, 3.0, 5.0) + 0.1 - 2 * clearing
    height = (_noise(tables, x, y, 0.0, 15.0) + 0.3 * _noise(tables, x, y, 0.0, 5.0)) / 1.3
    height -= 4 * clearing + 0.3 * wet
    if height > 0.15:
        return _mountain_block(tables, x, y, height, random)
    if 0.25 < wet <= 0.35 and _noise(tables, x, y, 4.0, 9.0) > -0.2:
        return SAND, False
    if wet > 0.3:
        return WATER, False
    return TREE if _noise(tables, x, y, 5.0, 7.0) > 0 and random.random() > 0.8 else GRASS, False


def _lay_out_source(blocks: np.ndarray, start_x: int, start_y: int, tables: Any, random: Any) -> np.ndarray:
    """Writes `blocks`, and returns a map of the creatures."""
    tunnels, creatures = np.zeros_like(blocks), np.zeros_like(blocks)
    for x, y in np.ndindex(blocks.shape):
        distance = math.sqrt((x - start_x) ** 2 + (y - start_y) ** 2)
        blocks[x, y], tunnels[x, y] = _block(tables, float(x), float(y), distance, random)
    for x, y in np.ndindex(blocks.shape):
        block, squared_distance = blocks[x, y], (x - start_x) ** 2 + (y - start_y) ** 2
        if block != GRASS and block != PATH and block != SAND:
            continue
        if block == GRASS and squared_distance > 9 and random.random() > 0.985:
            creatures[x, y] = _COW
        elif squared_distance > 100 and random.random() > 0.993:
            creatures[x, y] = _ZOMBIE
        elif tunnels[x, y] and random.random() > 0.95:
            creatures[x, y] = _SKELETON
    return creatures


_lay_out = cpu_kernel(_lay_out_source, Path(internals.__file__))
