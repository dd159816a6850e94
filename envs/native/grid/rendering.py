"""Drawing a state with the `minigrid` package, which is imported only when an image is wanted."""

import functools
from typing import Any

import gymnasium as gym
import numpy as np

from ..task import Array
from .state import CELLS, DIRECTION, GridLayout, X, Y, color_of, door_state_of, kind_of


@functools.cache
def _reference(env_id: str) -> Any:
    return gym.make(f"minigrid:{env_id}", render_mode="rgb_array").unwrapped


def render(env_id: str, layout: GridLayout, state: Array) -> Array:
    reference = _reference(env_id)
    cells = state[CELLS : CELLS + layout.width * layout.height].reshape(layout.height, layout.width).T
    codes = np.stack([kind_of(cells), color_of(cells), door_state_of(cells)], axis=-1)
    reference.grid, _ = reference.grid.decode(codes)
    reference.agent_pos, reference.agent_dir = (int(state[X]), int(state[Y])), int(state[DIRECTION])
    image: Array = reference.render()
    return image
