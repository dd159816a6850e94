"""The floor plans of the sparse-reward tasks, shared by their dynamics, their images and archive maps."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class Goal(NamedTuple):
    x: float
    y: float
    radius: float


class Wall(NamedTuple):
    """A rectangle, given by its centre line."""

    x1: float
    y1: float
    x2: float
    y2: float
    thickness: float

    def corners(self) -> np.ndarray:
        start, end = np.array(self[:2]), np.array(self[2:4])
        side = (end - start)[::-1] * (1, -1) * self.thickness / (2 * np.linalg.norm(end - start))
        return np.array([start + side, end + side, end - side, start - side])


@dataclass(frozen=True, kw_only=True)
class Arena:
    extent: tuple[float, float]
    """The lowest and highest coordinate of an image, on both axes."""
    position_range: tuple[float, float]
    """What the coverage grid spans, on both axes."""
    goals: tuple[Goal, ...]
    walls: tuple[Wall, ...]
    y_down: bool = False

    def goal_rewards(self, positions: Any, xp: Any = np) -> Any:
        """Shape (rows, goals): 1 at a goal's centre, falling to 0 at its edge. `xp` is numpy or torch."""
        x, y = positions[:, 0], positions[:, 1]
        closeness = [1 - xp.hypot(x - goal.x, y - goal.y) / goal.radius for goal in self.goals]
        return xp.stack(closeness, 1).clip(0, None)

    def wall_frames(self) -> np.ndarray:
        """A row for each wall: its centre, the unit vector along it, its half length and half thickness."""
        walls = np.array(self.walls)
        along = walls[:, 2:4] - walls[:, :2]
        length = np.linalg.norm(along, axis=1, keepdims=True)
        return np.hstack([walls[:, :2] + along / 2, along / length, length / 2, walls[:, 4:] / 2])


def _border(low: float, high: float, thickness: float) -> tuple[Wall, ...]:
    first, last = low - thickness / 2, high + thickness / 2
    return (
        *(Wall(first, y, last, y, thickness) for y in (low, high)),
        *(Wall(x, first, x, last, thickness) for x in (low, high)),
    )


CURLING = Arena(
    extent=(-1.5, 1.5),
    position_range=(-1.35, 1.35),
    goals=(Goal(0.8, 0.8, 0.4), Goal(0.8, -0.8, 0.2)),
    walls=_border(-1.5, 1.5, 0.1),
)
HARD_MAZE = Arena(
    extent=(0, 600),
    position_range=(0, 600),
    goals=(Goal(60, 60, 50), Goal(100, 200, 50)),
    walls=(
        *_border(4.5, 595.5, 9),
        Wall(0, 131, 175, 144, 15),
        Wall(175, 144, 393, 79, 15),
        Wall(175, 144, 175, 455, 15),
        Wall(175, 310, 453, 460, 15),
        Wall(263, 259, 600, 435, 15),
        Wall(0, 215, 103, 342, 15),
        Wall(317, 475, 222, 591, 15),
    ),
    y_down=True,
)
REDUNDANT_ARM = Arena(
    extent=(0, 1),
    position_range=(0, 1),
    goals=(Goal(0.25, 0.25, 0.05), Goal(0.85, 0.85, 0.05), Goal(0.25, 0.9, 0.05)),
    walls=(
        Wall(0.5, 0, 0.5, 0.2, 0.02),
        Wall(0.5, 0.8, 0.5, 1, 0.02),
        Wall(0, 0.5, 0.2, 0.5, 0.02),
        Wall(0.8, 0.5, 1, 0.5, 0.02),
    ),
)
MAZE_ANT = Arena(
    extent=(-30, 40),
    position_range=(-30, 40),
    goals=(Goal(35, -25, 3), Goal(-25, 35, 3)),
    walls=(
        *_border(-30, 40, 0.6),
        Wall(-15, 3, -15, 37, 0.6),
        Wall(-16, -15, 10, -15, 0.6),
        Wall(10, -30, 10, 0, 0.6),
    ),
)
ARENAS = {
    "Curling-v0": CURLING,
    "Curling-v1": CURLING,
    "HardMaze-v0": HARD_MAZE,
    "RedundantArm-v0": REDUNDANT_ARM,
    "MazeAnt-v0": MAZE_ANT,
}
"""Each of these tasks has a field `position`, which is judged against the goals when an episode ends."""
