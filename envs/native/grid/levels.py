"""Generators for the families that are drawn on one walled field."""

from numba.extending import register_jitable

from ..rng import integer, member
from ..task import Array
from .building import corner_to_corner, enclose, line, put, scatter, scatter_agent, walled_field, whole
from .state import (
    ALL_COLORS,
    BALL,
    BLUE,
    CELLS,
    CLOSED,
    DOOR,
    DOOR_AT,
    DRAW_BITS,
    DRAW_PARTS,
    EAST,
    EMPTY,
    GOAL_AT,
    GOAL_CELL,
    GREEN,
    KEY,
    KEY_ROOM_COLOR,
    LOCKED,
    RED,
    SOUTH,
    TARGET,
    TRAP,
    WALL_CELL,
    YELLOW,
    GridLayout,
    X,
    Y,
    colored,
)


@register_jitable
def draw_only(state: Array, layout: GridLayout, rng: Array) -> None:
    """Draw the number that chooses a level, and leave it to Python to lay that level out."""
    for part in range(DRAW_PARTS):
        state[CELLS + layout.width * layout.height + part] = integer(rng, 0, 1 << DRAW_BITS)


@register_jitable
def empty(state: Array, layout: GridLayout, rng: Array) -> None:
    corner_to_corner(state, layout)
    if layout.random_start:
        scatter_agent(state, layout, rng, whole(layout))


@register_jitable
def door_key(state: Array, layout: GridLayout, rng: Array) -> None:
    corner_to_corner(state, layout)
    wall_x, door_y = integer(rng, 2, layout.width - 2), integer(rng, 1, layout.height - 2)
    line(state, layout, wall_x, 0, SOUTH, layout.height, WALL_CELL)
    state[DOOR_AT] = put(state, layout, wall_x, door_y, colored(DOOR, YELLOW) | LOCKED)
    near_side = (0, 0, wall_x, layout.height)
    scatter_agent(state, layout, rng, near_side)
    scatter(state, layout, rng, near_side, colored(KEY, YELLOW), 1)


@register_jitable
def four_rooms(state: Array, layout: GridLayout, rng: Array) -> None:
    walled_field(state, layout)
    middle = layout.width // 2
    line(state, layout, middle, 0, SOUTH, layout.height, WALL_CELL)
    line(state, layout, 0, middle, EAST, layout.width, WALL_CELL)
    for start in range(0, 2 * middle, middle):
        put(state, layout, middle, start + integer(rng, 1, middle), EMPTY)
        put(state, layout, start + integer(rng, 1, middle), middle, EMPTY)
    scatter_agent(state, layout, rng, whole(layout))
    state[GOAL_AT] = scatter(state, layout, rng, whole(layout), GOAL_CELL, 1)


@register_jitable
def lava_gap(state: Array, layout: GridLayout, rng: Array) -> None:
    corner_to_corner(state, layout)
    x = integer(rng, 2, layout.width - 2)
    line(state, layout, x, 1, SOUTH, layout.height - 2, layout.obstacle)
    put(state, layout, x, integer(rng, 1, layout.height - 1), EMPTY)


@register_jitable
def crossing(state: Array, layout: GridLayout, rng: Array) -> None:
    """Rivers along even rows and columns, with gaps that lead only east and south, towards the goal."""
    corner_to_corner(state, layout)
    size = layout.width
    unused = 0  # bit x stands for column x, and bit size + y for row y
    for offset in range(2, size - 2, 2):
        unused |= 1 << offset | 1 << size + offset
    rivers = columns_left = 0
    for _ in range(layout.parts):
        river = member(rng, unused & ~rivers)
        rivers |= 1 << river
        if river < size:
            columns_left += 1
            line(state, layout, river, 1, SOUTH, size - 2, layout.obstacle)
        else:
            line(state, layout, 1, river - size, EAST, size - 2, layout.obstacle)
    left = top = 0
    for rivers_left in range(layout.parts, 0, -1):
        right, bottom = _next_bank(rivers, left, size), _next_bank(rivers >> size, top, size)
        if integer(rng, 0, rivers_left) < columns_left:
            put(state, layout, right, integer(rng, top + 1, bottom), EMPTY)
            left = right
            columns_left -= 1
        else:
            put(state, layout, integer(rng, left + 1, right), bottom, EMPTY)
            top = bottom


@register_jitable
def _next_bank(rivers: int, after: int, size: int) -> int:
    """The first river beyond `after`, or else the outer wall."""
    for offset in range(after + 1, size - 1):
        if rivers >> offset & 1:
            return offset
    return size - 1


@register_jitable
def memory(state: Array, layout: GridLayout, rng: Array) -> None:
    """A room that shows a cue, and a hallway that ends in a choice between its twin and a decoy."""
    walled_field(state, layout)
    middle = layout.height // 2
    end = integer(rng, 4, layout.width - 2) if layout.random_length else layout.width - 3
    line(state, layout, end, 0, SOUTH, layout.height, WALL_CELL)
    line(state, layout, end + 2, 0, SOUTH, layout.height, WALL_CELL)
    put(state, layout, end, middle, EMPTY)
    for side in range(-1, 2, 2):
        line(state, layout, 1, middle + 2 * side, EAST, 4, WALL_CELL)
        line(state, layout, 4, middle + side, EAST, end - 3, WALL_CELL)
    state[X], state[Y] = integer(rng, 1, end + 1), middle
    cue, twin_side = integer(rng, KEY, BALL + 1), 2 * integer(rng, 0, 2) - 1
    put(state, layout, 1, middle - 1, colored(cue, GREEN))
    put(state, layout, end + 1, middle + 2 * twin_side, colored(cue, GREEN))
    put(state, layout, end + 1, middle - 2 * twin_side, colored(KEY + BALL - cue, GREEN))
    state[GOAL_AT] = put(state, layout, end + 1, middle + twin_side, EMPTY | TARGET)
    put(state, layout, end + 1, middle - twin_side, EMPTY | TRAP)


@register_jitable
def red_blue_doors(state: Array, layout: GridLayout, rng: Array) -> None:
    walled_field(state, layout)
    size = layout.height
    left = size // 2
    enclose(state, layout, (left, 0, size, size))
    scatter_agent(state, layout, rng, (left, 0, size, size))
    red, blue = colored(DOOR, RED) | CLOSED, colored(DOOR, BLUE) | CLOSED | TARGET
    state[DOOR_AT] = put(state, layout, left, integer(rng, 1, size - 1), red)
    state[GOAL_AT] = put(state, layout, left + size - 1, integer(rng, 1, size - 1), blue)


@register_jitable
def locked_room(state: Array, layout: GridLayout, rng: Array) -> None:
    """Three rooms on each side of a hallway. One is locked and holds the goal; another holds its key."""
    walled_field(state, layout)
    width, height = layout.width // 2 - 1, layout.height // 3 + 1
    locked, key_color = integer(rng, 0, 6), integer(rng, 0, 6)
    key_room = member(rng, 0b111111 & ~(1 << locked))
    unused = ALL_COLORS & ~(1 << key_color)
    for room in range(6):
        left, top = room % 2 * (layout.width - width), room // 2 * (height - 1)
        area = (left, top, width, height)
        enclose(state, layout, area)
        door_x = left if left else width - 1
        if room == locked:
            state[DOOR_AT] = put(state, layout, door_x, top + 3, colored(DOOR, key_color) | LOCKED)
            state[GOAL_AT] = scatter(state, layout, rng, area, GOAL_CELL, 0)
            continue
        color = member(rng, unused)
        unused &= ~(1 << color)
        put(state, layout, door_x, top + 3, colored(DOOR, color) | CLOSED)
        if room == key_room:
            state[KEY_ROOM_COLOR] = color
            scatter(state, layout, rng, area, colored(KEY, key_color), 0)
    scatter_agent(state, layout, rng, (width, 0, layout.width - 2 * width, layout.height))
