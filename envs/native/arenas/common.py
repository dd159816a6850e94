"""What the arena tasks share."""

import functools
import inspect
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from numba.extending import register_jitable

from ...arenas import Arena
from ..task import Array, Task
from .rendering import draw

_VIDEO_SIZE = 400


class Horizon(NamedTuple):
    steps: int


@register_jitable
def within(value: float, limit: float) -> float:
    """Unlike min and max, this passes a NaN on, so that a diverged policy is noticed."""
    return -limit if value < -limit else limit if value > limit else value


@register_jitable
def goal_reward(goals: Array, x: float, y: float) -> float:
    reward = 0.0
    for goal in goals:
        reward += max(0.0, 1 - math.hypot(x - goal[0], y - goal[1]) / goal[2])
    return reward


def arena_task(arena: Arena, shapes: Callable[[Array], Array], max_steps: int, **task: Any) -> Task:
    """`shapes` gives the moving parts of a batch of states, as `rendering.draw` takes them."""
    draw_batch = functools.partial(draw, arena, shapes)
    return Task(
        params=Horizon(int(max_steps)),
        max_episode_steps=int(max_steps),
        render=lambda state: draw_batch(state[None], _VIDEO_SIZE)[0],
        render_batch=draw_batch,
        sources=(Path(inspect.getfile(Arena)),),
        **task,
    )
