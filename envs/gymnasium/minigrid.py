"""What is special about MiniGrid and BabyAI: grids of codes, missions and the agent's pose."""

import contextlib
import functools
import logging
import sys
from typing import Any

import numpy as np
from gymnasium import spaces

from .recipe import PlainEnv, layers

FIELDS = {
    "agent_position": ("The agent's cell: column from the left, row from the top", (2,)),
    "agent_direction": ("Where the agent faces: 0 east, 1 south, 2 west, 3 north", ()),
}

# Their missions name a colour, but only one object can be meant.
_SINGLE_TARGET = {"KeyCorridorEnv", "UnlockPickupEnv", "BlockedUnlockPickupEnv", "ObstructedMazeEnv"}
_MISSION_ENCODERS = {"DictObservationSpaceWrapper", "FlatObsWrapper"}


def is_minigrid(env: PlainEnv) -> bool:
    module = sys.modules.get("minigrid.minigrid_env")
    return module is not None and isinstance(env.unwrapped, module.MiniGridEnv)


def silence_level_generator() -> None:
    """BabyAI prints each level that it rejects, which would bury the progress bar."""
    if module := sys.modules.get("minigrid.envs.babyai.core.roomgrid_level"):
        vars(module)["print"] = lambda *text: None


def pose(world: Any) -> dict[str, Any]:
    return {"agent_position": world.agent_pos, "agent_direction": world.agent_dir}


def step_limit(world: Any) -> int | None:
    """None for the BabyAI levels that set their limit anew for each mission."""
    return int(world.max_steps) if getattr(world, "fixed_max_steps", True) else None


def without_mission(space: spaces.Space[Any]) -> spaces.Space[Any]:
    from minigrid.core.mission import MissionSpace

    if isinstance(space, spaces.Dict) and isinstance(space.spaces.get("mission"), MissionSpace):
        return spaces.Dict([(key, branch) for key, branch in space.spaces.items() if key != "mission"])
    return space


def code_sizes(world: Any, observation: Any) -> tuple[int, int, int] | None:
    """How many values each channel takes, if the image is a grid of codes.

    The image is compared with the world itself: any wrapper may have turned it into pixels of that shape.
    """
    from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX, STATE_TO_IDX

    image = observation.get("image") if isinstance(observation, dict) else observation
    if not isinstance(image, np.ndarray) or image.dtype != np.uint8 or image.shape[2:] != (3,):
        return None
    objects, colours = max(OBJECT_TO_IDX.values()) + 1, max(COLOR_TO_IDX.values()) + 1
    if image[..., 0].max() >= objects or image[..., 1].max() >= colours:
        return None
    whole = world.grid.encode()
    if image.shape == whole.shape and image[tuple(world.agent_pos)][0] == OBJECT_TO_IDX["agent"]:
        # The agent's own cell keeps one of four directions in the state channel.
        return (objects, colours, 4) if (image != whole).any(axis=-1).sum() == 1 else None
    view, visible = world.gen_obs_grid(len(image))
    return (objects, colours, len(STATE_TO_IDX)) if np.array_equal(image, view.encode(visible)) else None


def lost_mission(env: PlainEnv) -> str | None:
    """An example of the mission, if it differs between episodes in a way that the agent cannot see."""
    world: Any = env.unwrapped
    if _SINGLE_TARGET & {base.__name__ for base in type(world).__mro__}:
        return None
    if _MISSION_ENCODERS & {type(layer).__name__ for layer in layers(env)}:
        return None
    missions = set()
    with contextlib.suppress(Exception):  # a reset that fails is reported when the run meets it
        for seed in range(8):
            env.reset(seed=seed)
            missions.add(world.mission.replace(" a ", " the "))
            if len(missions) > 1:
                return str(world.mission)
    return None


@functools.cache  # once, although evaluation builds the environment again
def warn_of_lost_mission(name: str, example: str) -> None:
    logging.getLogger("scoutrl").warning(
        "The mission of %s changes between episodes (for example %r), but text is left out of observations, "
        "so the agent may not know what is asked. minigrid's DictObservationSpaceWrapper encodes it.",
        name,
        example,
    )
