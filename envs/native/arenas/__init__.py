"""Flat tasks that reward only the end of an episode, and only inside a goal (Paolo et al., 2021)."""

from collections.abc import Callable

from ..task import Task
from .curling import curling
from .hard_maze import hard_maze
from .redundant_arm import redundant_arm

TASKS: dict[str, Callable[..., Task]] = {
    "Curling-v0": curling,
    "Curling-v1": curling,
    "HardMaze-v0": hard_maze,
    "RedundantArm-v0": redundant_arm,
}
