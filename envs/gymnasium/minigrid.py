"""What is special about MiniGrid and BabyAI: grids of codes, missions and the agent's pose."""

import contextlib
import sys
from typing import Any

import numpy as np
from gymnasium import spaces

from ..missions import LONGEST_BABYAI_MISSION, count_words, mission_length
from .recipe import PlainEnv

FIELDS = {
    "agent_position": ("The agent's cell: column from the left, row from the top", (2,)),
    "agent_direction": ("Where the agent faces: 0 east, 1 south, 2 west, 3 north", ()),
}

_OWN_MISSION_LENGTH = 32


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


def with_plain_mission(env: PlainEnv) -> spaces.Space[Any]:
    """The observation space, with the mission as a `Text` if it tells something, and else without it."""
    from minigrid.core.mission import MissionSpace

    space = env.observation_space
    if not (isinstance(space, spaces.Dict) and isinstance(space.spaces.get("mission"), MissionSpace)):
        return space
    parts = dict(space.spaces)
    if words := _mission_length(env, parts["mission"]):
        parts["mission"] = spaces.Text(2 * words - 1)  # the shortest text with that many words
    else:
        del parts["mission"]
    return spaces.Dict(list(parts.items()))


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


def _mission_length(env: PlainEnv, space: Any) -> int:
    level = type(env.unwrapped)
    babyai = any(base.__name__ == "RoomGridLevel" for base in level.__mro__)
    if level.__module__.startswith("minigrid."):
        return mission_length(level.__name__, babyai=babyai)
    if babyai:
        return LONGEST_BABYAI_MISSION
    # The user's own level. Its space may admit fewer missions than it gives, so both are consulted.
    missions = set()
    with contextlib.suppress(Exception):  # a reset that fails is reported when the run meets it
        for seed in range(8):
            missions.add(env.reset(seed=seed)[0]["mission"])
    if any(len(choices) > 1 for choices in space.ordered_placeholders or ()):
        wordiest = [max(choices, key=count_words) for choices in space.ordered_placeholders]
        missions.add(space.mission_func(*wordiest))
    elif len(missions) < 2:
        return 0
    return max(_OWN_MISSION_LENGTH, *map(count_words, missions))
