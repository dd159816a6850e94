"""The registered MiniGrid ids, each with its generator, its parameters and its fields."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from gymnasium import spaces

from ....core import words
from ....core.spaces import GridCodes, Words
from ...gymnasium.grid_views import Mode, picture_space
from ..task import Array, Task
from . import levels, mission, observations, room_chain, room_levels, rules
from .fields import grid_fields
from .rendering import render
from .state import CELLS, TV_OFF, TV_ON, TV_WITH_REMOTE, VIEW, WALL_CELL, GridLayout

CARRYING = ("carried_object", "carried_color", "has_key")
ONE_LOCK = (*CARRYING, "key_position", "door_position", "door_is_open", "door_is_locked")
_MISSION = ("mission_key_color", "mission_room_color", "mission_door_color")
RED_AND_BLUE = ("red_door_position", "red_door_is_open", "blue_door_is_open")
TV_MODES: dict[Mode, int] = {False: TV_OFF, True: TV_ON, "remote": TV_WITH_REMOTE}


class Level(NamedTuple):
    generate: Callable[[Array, GridLayout, Array], None]
    layout: GridLayout
    fields: tuple[str, ...] = ()
    goal: str = "The goal square"
    scratch: int = 0


def _square(size: int, steps_per_cell: int) -> GridLayout:
    return GridLayout(size, size, steps_per_cell * size**2)


def _lattice(columns: int, rows: int, room_size: int, steps_per_cell: int) -> GridLayout:
    pitch = room_size - 1
    return GridLayout(
        columns * pitch + 1, rows * pitch + 1, steps_per_cell * room_size**2, room_size=room_size
    )


def _field_levels() -> Iterator[tuple[str, Level]]:
    for size in (5, 6, 8, 16):
        layout = _square(size, 4)._replace(see_through_walls=True)
        yield f"Empty-{size}x{size}-v0", Level(levels.empty, layout)
        if size <= 6:
            yield f"Empty-Random-{size}x{size}-v0", Level(levels.empty, layout._replace(random_start=True))
        yield f"DoorKey-{size}x{size}-v0", Level(levels.door_key, _square(size, 10), ONE_LOCK)
    yield "FourRooms-v0", Level(levels.four_rooms, GridLayout(19, 19, 100))
    for size in (5, 6, 7):
        yield f"LavaGapS{size}-v0", Level(levels.lava_gap, _square(size, 4))
    for size, count in ((9, 1), (9, 2), (9, 3), (11, 5)):
        lava = _square(size, 4)._replace(parts=count)
        yield f"LavaCrossingS{size}N{count}-v0", Level(levels.crossing, lava)
        yield f"SimpleCrossingS{size}N{count}-v0", Level(levels.crossing, lava._replace(obstacle=WALL_CELL))
    for size, suffix in ((7, ""), (9, ""), (11, ""), (13, ""), (13, "Random"), (17, "Random")):
        layout = _square(size, 5)._replace(can_pick_up=False, random_length=bool(suffix))
        yield f"MemoryS{size}{suffix}-v0", Level(levels.memory, layout, (), "The cell beside the cue's twin")
    for size in (6, 8):
        layout = GridLayout(2 * size, size, 20 * size**2)
        level = Level(levels.red_blue_doors, layout, RED_AND_BLUE, "The blue door")
        yield f"RedBlueDoors-{size}x{size}-v0", level
    yield (
        "LockedRoom-v0",
        Level(levels.locked_room, GridLayout(19, 19, 190), (*ONE_LOCK, "open_doors", *_MISSION)),
    )


def _chain_levels() -> Iterator[tuple[str, Level]]:
    # N4-S5-v0 has six rooms in the reference too; v1 corrects that.
    for name, rooms, largest in (
        ("N2-S4-v0", 2, 4),
        ("N4-S5-v0", 6, 5),
        ("N4-S5-v1", 4, 5),
        ("N6-v0", 6, 10),
        ("N12-S10-v0", 12, 10),
    ):
        layout = GridLayout(25, 25, 20 * rooms, parts=rooms, room_size=largest)
        scratch = rooms * room_chain.SCRATCH_PER_ROOM
        yield f"MultiRoom-{name}", Level(room_chain.multi_room, layout, ("open_doors",), scratch=scratch)


def _lattice_levels() -> Iterator[tuple[str, Level]]:
    ball, box = "The ball to pick up", "The box to pick up"
    for size, rows in ((3, 1), (3, 2), (3, 3), (4, 3), (5, 3), (6, 3)):
        level = Level(room_levels.key_corridor, _lattice(3, rows, size, 30), (*ONE_LOCK, "open_doors"), ball)
        yield f"KeyCorridorS{size}R{rows}-v0", level
    pair = _lattice(2, 1, 6, 8)
    yield "Unlock-v0", Level(room_levels.unlock, pair, ONE_LOCK, "The door to open")
    yield "UnlockPickup-v0", Level(room_levels.unlock_pickup, pair, ONE_LOCK, box)
    blocked_pair = _lattice(2, 1, 6, 16)._replace(blocked_doors=True)
    yield "BlockedUnlockPickup-v0", Level(room_levels.unlock_pickup, blocked_pair, ONE_LOCK, box)

    for name in ("1Dl", "1Dlh", "1Dlhb"):
        layout = pair._replace(boxed_keys="h" in name, blocked_doors="b" in name)
        yield f"ObstructedMaze-{name}-v0", Level(room_levels.obstructed_rooms, layout, ONE_LOCK, ball)
    for name, quarters, start_column, steps_per_cell, boxed, blocked in (
        ("2Dl", 1, 2, 16, False, False),
        ("2Dlh", 1, 2, 16, True, False),
        ("2Dlhb", 1, 2, 16, True, True),
        ("1Q", 1, 1, 20, True, True),
        ("2Q", 2, 2, 44, True, True),
        ("Full", 4, 1, 100, True, True),
    ):
        layout = _lattice(3, 3, 6, steps_per_cell)._replace(
            parts=quarters, start_column=start_column, boxed_keys=boxed, blocked_doors=blocked
        )
        level = Level(room_levels.obstructed_maze, layout, (*CARRYING, "open_doors", "locked_doors"), ball)
        yield f"ObstructedMaze-{name}-v0", level
        if blocked:
            yield f"ObstructedMaze-{name}-v1", level._replace(layout=layout._replace(keys_last=True))


LEVELS = {
    f"MiniGrid-{name}": level
    for name, level in sorted([*_field_levels(), *_chain_levels(), *_lattice_levels()])
}


def _task(env_id: str, max_steps: int | None = None, full_view: bool = False, noisy_tv: Mode = False) -> Task:
    level = LEVELS[env_id]
    layout = level.layout._replace(
        max_steps=int(max_steps or level.layout.max_steps), full_view=bool(full_view), tv=TV_MODES[noisy_tv]
    )
    return grid_task(env_id, level._replace(layout=layout), functools.partial(render, env_id, layout))


def _locked_room_task(env_id: str, max_steps: int | None = None, full_view: bool = False) -> Task:
    task = _task(env_id, max_steps, full_view)
    assert isinstance(task.observation_space, spaces.Dict)
    return dataclasses.replace(
        task,
        observe=mission.observe_locked_room,
        observation_space=spaces.Dict({**task.observation_space.spaces, "mission": Words(mission.LENGTH)}),
        sources=(Path(words.__file__),),
    )


def grid_task(name: str, level: Level, draw: Callable[[Array], Array]) -> Task:
    layout = level.layout
    parts: dict[str, spaces.Space[Any]] = {"direction": spaces.Discrete(4)}
    if layout.full_view:
        # The agent's own cell keeps one of four directions in the channel of door states.
        parts["image"] = GridCodes(layout.width, layout.height, (11, 6, 4))
    else:
        parts["image"] = GridCodes(layout.view_size, layout.view_size)
    observe = rules.observe if layout.view_size == VIEW else observations.observe_any_view
    if layout.tv:
        parts["tv"], observe = picture_space(), observations.observe_with_tv
    return Task(
        name=name,
        reset=level.generate,
        step=rules.step,
        observe=observe,
        observation_space=spaces.Dict(parts),
        action_space=spaces.Discrete(7),
        state_size=CELLS + layout.width * layout.height + level.scratch,
        state_dtype=torch.int16,
        params=layout,
        max_episode_steps=layout.max_steps,
        fields=grid_fields(layout, level.goal, level.fields),
        render=draw,
        render_fps=10,
    )


TASKS: dict[str, Callable[..., Task]] = dict.fromkeys(LEVELS, _task) | {
    "MiniGrid-LockedRoom-v0": _locked_room_task
}
