"""Drawing a state with the `minigrid` package, which is imported only when an image is wanted."""

import functools
from typing import Any

import gymnasium as gym
import numpy as np

from ..task import Array
from .state import CELLS, DIRECTION, GridLayout, X, Y, color_of, door_state_of, kind_of


@functools.cache
def _reference(env_id: str) -> Any:
    return gym.make(f"minigrid:{env_id}").unwrapped


def render(env_id: str, layout: GridLayout, state: Array) -> Array:
    return render_in(_reference(env_id), layout, state)


def render_in(world: Any, layout: GridLayout, state: Array) -> Array:
    """This overwrites the grid and the agent of `world`, a `MiniGridEnv`."""
    cells = state[CELLS : CELLS + layout.width * layout.height].reshape(layout.height, layout.width).T
    codes = np.stack([kind_of(cells), color_of(cells), door_state_of(cells)], axis=-1)
    world.grid, _ = world.grid.decode(codes)
    world.agent_pos, world.agent_dir = (int(state[X]), int(state[Y])), int(state[DIRECTION])
    image: Array = world.get_frame(world.highlight, world.tile_size, world.agent_pov)
    return image
