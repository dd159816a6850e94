"""Drawing many states of an arena at once."""

import functools
import math
from collections.abc import Callable

import numpy as np

from ....core.kernels.jit import cpu_kernel
from ...arenas import Arena
from ..task import Array

BLUE, GREY = (20, 60, 230), (110, 110, 110)
_GROUND, _GOAL, _WALL = (255, 255, 255), (235, 70, 60), (40, 40, 40)


def capsules(starts: Array, ends: Array, radius: float, colour: tuple[int, int, int]) -> Array:
    """Lines with round ends, from points of shape (batch, count, 2)."""
    style = np.broadcast_to([radius, *colour], (*starts.shape[:2], 4))
    return np.concatenate([starts, ends, style], axis=2)


def draw(arena: Arena, shapes: Callable[[Array], Array], states: Array, size: int) -> Array:
    """Uint8 images of shape (batch, size, size, 3). `shapes` turns states into `capsules`."""
    (low, high), parts = arena.extent, shapes(states)
    parts[..., :4] -= low
    parts[..., :5] *= size / (high - low)
    if not arena.y_down:
        parts[..., 1:4:2] = size - parts[..., 1:4:2]
    images = np.repeat(_floor(arena, size)[None], len(states), axis=0)
    _paint(np.nan_to_num(parts), images)
    return images


@functools.lru_cache(maxsize=16)
def _floor(arena: Arena, size: int) -> Array:
    low, high = arena.extent
    pixel = (high - low) / size
    centres = low + pixel * (np.arange(size) + 0.5)
    x, y = np.meshgrid(centres, centres if arena.y_down else centres[::-1])
    image = np.full((size, size, 3), _GROUND, np.uint8)
    for goal in arena.goals:
        image[np.hypot(x - goal.x, y - goal.y) <= goal.radius] = _GOAL
    for middle_x, middle_y, cos, sin, half_length, half_thickness in arena.wall_frames():
        dx, dy = x - middle_x, y - middle_y
        across = abs(dy * cos - dx * sin) <= max(half_thickness, 0.51 * pixel)
        image[across & (abs(dx * cos + dy * sin) <= half_length)] = _WALL
    return image


@cpu_kernel
def _paint(parts: Array, images: Array) -> None:
    """Edges are blended, so that a small image still shows a move of less than a pixel."""
    size = images.shape[1]
    for index in range(len(parts)):
        for part in parts[index]:
            x, y, dx, dy, reach = part[0], part[1], part[2] - part[0], part[3] - part[1], part[4] + 0.5
            top, bottom = int(max(min(y, y + dy) - reach, 0)), int(min(max(y, y + dy) + reach + 1, size))
            left, right = int(max(min(x, x + dx) - reach, 0)), int(min(max(x, x + dx) + reach + 1, size))
            for row in range(top, bottom):
                for column in range(left, right):
                    px, py = column + 0.5 - x, row + 0.5 - y
                    along = min(max((px * dx + py * dy) / (dx * dx + dy * dy + 1e-12), 0.0), 1.0)
                    cover = min(reach - math.sqrt((px - along * dx) ** 2 + (py - along * dy) ** 2), 1.0)
                    for channel in range(3 if cover > 0 else 0):
                        old = images[index, row, column, channel]
                        images[index, row, column, channel] = old + cover * (part[5 + channel] - old) + 0.5
