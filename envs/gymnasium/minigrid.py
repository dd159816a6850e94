"""What is special about MiniGrid and BabyAI: grids of codes, missions and the agent's pose."""

import contextlib
import functools
import logging
import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from ...core.tree import Path
from ..missions import LONGEST_BABYAI_MISSION, count_words, mission_length
from .level_seeds import reset_to_level
from .recipe import PlainEnv

logger = logging.getLogger("scoutrl")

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


def grids(world: Any, observations: Sequence[Any]) -> dict[Path, tuple[int, ...]]:
    """Which arrays of an observation hold codes of cells, and how many values their elements take, in turn.

    Wrappers may have altered, stacked or rearranged the view, or turned it into pixels of the same shape. So
    an array counts if most of its cells are of kinds that the world has, as it stands after `observations`.
    """
    from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX, STATE_TO_IDX

    agent = OBJECT_TO_IDX["agent"]
    kinds = {(OBJECT_TO_IDX["empty"], 0), *((agent, direction) for direction in range(4))}
    kinds |= {(kind, state) for kind, _, state in world.grid.encode().reshape(-1, 3).tolist()}
    found = {}
    for path, last in _arrays(observations[-1]):
        if last.dtype.kind not in "iu" or not (run := _channel_run(world, last.shape)):
            continue
        arrays = np.array([dict(_arrays(each))[path] for each in observations])
        cells = arrays.reshape(len(arrays), -1, 3, run).swapaxes(2, 3).reshape(len(arrays), -1, 3)
        seen = [(cell[0], cell[2]) in kinds for cell in cells[-1].tolist() if any(cell)]
        if 2 * sum(seen) > len(seen) and 0 <= cells.min() <= cells.max() < 256:
            # The agent's own cell keeps one of four directions in the state channel.
            shows_agent = (cells[..., 0] == agent).any()
            usual = [max(OBJECT_TO_IDX.values()) + 1, max(COLOR_TO_IDX.values()) + 1, len(STATE_TO_IDX)]
            usual[2] += int(shows_agent)
            found[path] = tuple(np.maximum(usual, cells.max((0, 1)).astype(int) + 1).repeat(run).tolist())
    return found


def _arrays(observation: Any, path: Path = ()) -> Iterator[tuple[Path, np.ndarray]]:
    if isinstance(observation, dict | tuple):
        for key, part in observation.items() if isinstance(observation, dict) else enumerate(observation):
            yield from _arrays(part, (*path, key))
    elif isinstance(observation, np.ndarray):
        yield path, observation


def _channel_run(world: Any, shape: tuple[int, ...]) -> int:
    """How many successive elements belong to one channel, if this shape can hold grids; else 0."""
    if len(shape) > 2:
        return 1 if shape[-1] == 3 else shape[-1] * shape[-2] * (shape[-3] == 3)
    flat_sizes = (3 * world.agent_view_size**2, 3 * world.width * world.height)
    return int(bool(shape) and any(math.prod(shape) % size == 0 for size in flat_sizes))


def _mission_length(env: PlainEnv, space: Any) -> int:
    level = type(env.unwrapped)
    babyai = any(base.__name__ == "RoomGridLevel" for base in level.__mro__)
    if level.__module__.startswith("minigrid."):
        return mission_length(level.__name__, babyai=babyai)
    if babyai:
        return LONGEST_BABYAI_MISSION
    # The user's own level. Its space may admit fewer missions than it gives, so both are consulted.
    missions = _missions(env, range(8))
    if any(len(choices) > 1 for choices in space.ordered_placeholders or ()):
        wordiest = [max(choices, key=count_words) for choices in space.ordered_placeholders]
        missions.add(space.mission_func(*wordiest))
    elif len(missions) < 2:
        # Further seeds cannot decide, since that would change the observation of stored runs.
        if len(missions | _missions(env, range(8, 40))) > 1:
            _warn_of_hidden_mission(level.__name__)
        return 0
    return max(_OWN_MISSION_LENGTH, *map(count_words, missions))


def _missions(env: PlainEnv, seeds: range) -> set[str]:
    """They ignore `level_seeds`, so that training and evaluation have the same observation."""
    missions = set()
    with contextlib.suppress(Exception):  # a reset that fails is reported when the run meets it
        for seed in seeds:
            missions.add(reset_to_level(env, seed)["mission"])
    return missions


@functools.cache  # every evaluation tries the task out again
def _warn_of_hidden_mission(name: str) -> None:
    logger.warning(
        f"The mission of {name} seldom varies, and is left out of the observation. To keep it, list its "
        "choices in the ordered_placeholders of its MissionSpace."
    )
