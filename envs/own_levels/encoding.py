"""From the objects of a level that has just been laid out to the state that the kernel works on."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from minigrid.core.world_object import Ball, Box, Door, Floor, Goal, Key, Lava, Wall

from ...core.words import encode_words
from ..native.grid import state as codes
from ..native.grid.state import CELLS, DRAW_PARTS, EMPTY, LOCKED, SHUT, TARGET, TRAP, colored, kind_of
from .rules import OBJECT_METHODS, NotNative, Rules, check_settings, standard_class

HAS_ONE_GOAL, HAS_ONE_LOCK, MISSION = range(DRAW_PARTS, DRAW_PARTS + 3)
"""Places in the scratch. The first two say whether the level has exactly one of what some fields name."""

_COLORS = ("red", "green", "blue", "purple", "yellow", "grey")
_KINDS: dict[type, tuple[str, int]] = {
    Wall: ("wall", codes.WALL),
    Floor: ("floor", codes.FLOOR),
    Door: ("door", codes.DOOR),
    Key: ("key", codes.KEY),
    Ball: ("ball", codes.BALL),
    Box: ("box", codes.BOX),
    Goal: ("goal", codes.GOAL | TARGET),
    Lava: ("lava", codes.LAVA | TRAP),
}
_PORTABLE = (codes.KEY, codes.BALL, codes.BOX)
_FIXTURES = {
    (kind, _KINDS[kind][0], color, len(vars(Wall()))): colored(_KINDS[kind][1], number)
    for kind in (Wall, Floor, Lava)
    for number, color in enumerate(_COLORS)
}
"""Most objects are walls, so these are looked up. One with a further attribute is examined in full."""


class Encoder:
    def __init__(self, rules: Rules, mission_length: int) -> None:
        self._rules, self._mission_length = rules, mission_length
        self._scratch = CELLS + rules.width * rules.height
        self.size = self._scratch + MISSION + mission_length
        is_edge = np.ones((rules.height, rules.width), bool)
        is_edge[1:-1, 1:-1] = False
        self._edge = set(np.flatnonzero(is_edge).tolist())
        self._standard_class: Callable[[type], type] = functools.cache(standard_class)
        self._used: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def encode(self, world: Any) -> np.ndarray:
        check_settings(world, self._rules)
        things = world.grid.grid
        cells: list[Any] = [
            EMPTY if each is None else _FIXTURES.get((type(each), each.type, each.color, len(each.__dict__)))
            for each in things
        ]
        places = [place for place, cell in enumerate(cells) if cell is None]
        others = {place: self._cell(things[place]) for place in places}
        start = self._place(world.agent_pos)
        if world.agent_dir not in range(4):
            raise NotNative(f"its agent_dir is {world.agent_dir}")
        if not (things[start] is None or things[start].can_overlap()):
            raise NotNative(f"its agent starts on a {things[start].type}")

        locks = [place for place, cell in others.items() if cell & LOCKED]
        keys = sum(kind_of(cell) == codes.KEY or bool(cell & codes.HOLDS_KEY) for cell in others.values())
        main_door = self._mark_ending(world, others, start)
        goals = [place for place, cell in others.items() if cell & TARGET]
        for place, cell in others.items():
            cells[place] = cell
        self._check_enclosed(cells, start)

        state = np.zeros(self.size, np.int16)
        state[CELLS : self._scratch] = cells
        state[codes.Y], state[codes.X] = divmod(start, self._rules.width)
        state[codes.DIRECTION], state[codes.CARRIED] = world.agent_dir, EMPTY
        state[codes.GOAL_AT] = goals[0] if goals else 0
        state[codes.DOOR_AT] = main_door if main_door is not None else locks[0] if locks else 0
        state[self._scratch + HAS_ONE_GOAL] = len(goals) == 1
        state[self._scratch + HAS_ONE_LOCK] = len(locks) == keys == 1 and main_door in (None, locks[0])
        if self._mission_length:
            state[self._scratch + MISSION :] = encode_words(world.mission, self._mission_length)
        return state

    def _cell(self, thing: Any) -> int:
        name, cell = _KINDS[self._standard_class(type(thing))]
        if not OBJECT_METHODS.isdisjoint(vars(thing)):
            raise NotNative(f"it replaces {min(OBJECT_METHODS & vars(thing).keys())} on a {name}")
        if thing.type != name or thing.color not in _COLORS:
            raise NotNative(f"it has a {thing.color} {thing.type}, which is not one of MiniGrid's objects")
        cell = colored(cell, _COLORS.index(thing.color))
        if kind_of(cell) in (codes.DOOR, *_PORTABLE):
            # What the agent does to such an object would show wherever and whenever it is used again.
            if id(thing) in self._used:
                raise NotNative(f"it uses the same {name} object in several cells or episodes")
            self._used[id(thing)] = thing
        if name == "door":
            if thing.is_open and thing.is_locked:
                raise NotNative("it has a door that is both open and locked")
            cell |= LOCKED if thing.is_locked else 0 if thing.is_open else codes.CLOSED
        elif name == "box" and thing.contains is not None:
            content = self._cell(thing.contains)
            if kind_of(content) != codes.KEY:
                raise NotNative(f"it has a {thing.contains.type} in a box, and the kernel's boxes hold keys")
            cell |= codes.HOLDS_KEY | codes.color_of(content) << codes.CONTENT_SHIFT
        return cell

    def _place(self, position: Any) -> int:
        x, y = position
        if not (x == int(x) and y == int(y) and 0 <= x < self._rules.width and 0 <= y < self._rules.height):
            raise NotNative(f"the position ({x}, {y}) is not a cell of its grid")
        return int(y) * self._rules.width + int(x)

    def _mark_ending(self, world: Any, cells: dict[int, int], start: int) -> int | None:
        """Flag the cells that end an episode, and return the door that must be open first, if any."""
        things, ending = world.grid.grid, self._rules.ending

        def place_of(name: str, kinds: tuple[int, ...]) -> int:
            wanted = getattr(world, name)
            for place, cell in cells.items():
                is_open_door = kind_of(cell) == codes.DOOR and not cell & SHUT
                if things[place] is wanted and kind_of(cell) in kinds and not is_open_door:
                    return place
            raise NotNative(f"its {name} is not laid out as in the class that it derives from")

        if ending == "pick up":
            cells[place_of("obj", _PORTABLE)] |= TARGET
        elif ending == "unlock":
            door = place_of("door", (codes.DOOR,))
            cells[door] |= TARGET
            return door
        elif ending == "red then blue":
            red, blue = (place_of(name, (codes.DOOR,)) for name in ("red_door", "blue_door"))
            if red == blue:
                raise NotNative("its red_door is also its blue_door")
            cells[blue] |= TARGET
            return red
        elif ending == "memory":
            ends = world.success_pos, world.failure_pos
            success, failure = map(self._place, ends)
            # There the action of picking up toggles, and in the kernel it does nothing.
            can_toggle = any(kind_of(cell) in (codes.DOOR, codes.BOX) for cell in cells.values())
            are_free = len({start, success, failure}) == 3 and not (things[success] or things[failure])
            if can_toggle or not are_free or not all(isinstance(each, tuple) for each in ends):
                raise NotNative("it is not laid out as MemoryEnv is")
            cells[success], cells[failure] = EMPTY | TARGET, EMPTY | TRAP
        return None

    def _check_enclosed(self, cells: list[Any], start: int) -> None:
        """The kernel does not check that the cell ahead exists, and MiniGrid fails where it does not."""
        if all(cells[place] == codes.WALL_CELL for place in self._edge):
            return
        width, reached, waiting = self._rules.width, {start}, [start]
        while waiting:
            if (place := waiting.pop()) in self._edge:
                raise NotNative("its agent can reach the edge of the grid, where no wall is")
            for beside in (place - 1, place + 1, place - width, place + width):
                if beside not in reached and kind_of(cells[beside]) not in (
                    codes.WALL,
                    codes.GOAL,
                    codes.LAVA,
                ):
                    reached.add(beside)
                    waiting.append(beside)
