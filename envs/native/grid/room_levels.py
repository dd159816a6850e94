"""Generators for the families built on a lattice of equal rooms, each named by (column, row)."""

from numba.extending import register_jitable

from ..rng import integer, member
from ..task import Array
from .building import Area, clear, enclose, line, scatter
from .state import (
    ALL_COLORS,
    BALL,
    BLUE,
    BOX,
    CELLS,
    CLOSED,
    CONTENT_SHIFT,
    DIRECTION,
    DOOR,
    DOOR_AT,
    EAST,
    EMPTY,
    GOAL_AT,
    GREEN,
    GREY,
    HOLDS_KEY,
    KEY,
    LOCKED,
    SOUTH,
    TARGET,
    WALL,
    WEST,
    GridLayout,
    X,
    Y,
    colored,
    heading,
    kind_of,
)

_SOUTH_WALLS = 16
"""In a set of inner walls, bit r is the east wall of room number r, and bit 16 + r its south wall."""


@register_jitable
def unlock(state: Array, layout: GridLayout, rng: Array) -> None:
    _build_rooms(state, layout)
    _lock_first_room(state, layout, rng, integer(rng, 0, 6), 0)
    state[GOAL_AT] = state[DOOR_AT]
    state[CELLS + state[DOOR_AT]] |= TARGET
    _start_in(state, layout, rng, 0, 0)


@register_jitable
def unlock_pickup(state: Array, layout: GridLayout, rng: Array) -> None:
    _build_rooms(state, layout)
    state[GOAL_AT] = _furnish(state, layout, rng, 1, 0, colored(BOX, integer(rng, 0, 6)) | TARGET)
    _lock_first_room(state, layout, rng, integer(rng, 0, 6), integer(rng, 0, 6))
    _start_in(state, layout, rng, 0, 0)


@register_jitable
def key_corridor(state: Array, layout: GridLayout, rng: Array) -> None:
    _build_rooms(state, layout)
    pitch = layout.room_size - 1
    rows = layout.height // pitch
    for row in range(1, rows):
        line(state, layout, pitch + 1, row * pitch, EAST, pitch - 1, EMPTY)
    locked_row, color = integer(rng, 0, rows), integer(rng, 0, 6)
    state[DOOR_AT] = _add_door(state, layout, rng, 2, locked_row, WEST, colored(DOOR, color) | LOCKED)
    state[GOAL_AT] = _furnish(state, layout, rng, 2, locked_row, colored(BALL, integer(rng, 0, 6)) | TARGET)
    _furnish(state, layout, rng, 0, integer(rng, 0, rows), colored(KEY, color))
    _start_in(state, layout, rng, 1, rows // 2)
    _connect_to_corridor(state, layout, rng, rows, locked_row)


@register_jitable
def obstructed_rooms(state: Array, layout: GridLayout, rng: Array) -> None:
    """The two-room ObstructedMaze."""
    _build_rooms(state, layout)
    _lock_first_room(state, layout, rng, integer(rng, 0, 6), GREEN)
    state[GOAL_AT] = _furnish(state, layout, rng, 1, 0, colored(BALL, BLUE) | TARGET)
    _start_in(state, layout, rng, 0, 0)


@register_jitable
def obstructed_maze(state: Array, layout: GridLayout, rng: Array) -> None:
    """Nine rooms: closed doors lead from the middle to the sides, and locked ones on to the corners."""
    _build_rooms(state, layout)
    palette, unused = 0, ALL_COLORS  # the six colours in random order, three bits each
    for _ in range(6):
        color = member(rng, unused)
        palette, unused = palette << 3 | color, unused & ~(1 << color)
    for side in range(layout.parts):
        _add_door(state, layout, rng, 1, 1, side, colored(DOOR, palette >> 3 * side & 7) | CLOSED)
        dx, dy = heading(side)
        for turn in range(-1, 2, 2):
            color = palette >> 3 * ((side + turn) % 6) & 7
            _add_locked_door(state, layout, rng, 1 + dx, 1 + dy, (side + turn) & 3, color, GREEN)
            if not layout.keys_last:
                _add_key(state, layout, rng, 1 + dx, 1 + dy, color)
        if layout.keys_last:
            for turn in range(-1, 2, 2):
                _add_key(state, layout, rng, 1 + dx, 1 + dy, palette >> 3 * ((side + turn) % 6) & 7)
    dx, dy = heading(integer(rng, 0, layout.parts))  # the ball is in the corner to the left of this side
    state[GOAL_AT] = _furnish(state, layout, rng, 1 + dx + dy, 1 + dy - dx, colored(BALL, BLUE) | TARGET)
    _start_in(state, layout, rng, layout.start_column, 1)


@register_jitable
def _room(layout: GridLayout, column: int, row: int) -> Area:
    size = layout.room_size
    return column * (size - 1), row * (size - 1), size, size


@register_jitable
def _build_rooms(state: Array, layout: GridLayout) -> None:
    clear(state, layout)
    pitch = layout.room_size - 1
    columns, rows = layout.width // pitch, layout.height // pitch
    for row in range(rows):
        for column in range(columns):
            enclose(state, layout, _room(layout, column, row))
    # The reference parks the agent in the middle room while it furnishes, and keeps objects away from it.
    state[X] = columns // 2 * pitch + layout.room_size // 2
    state[Y] = rows // 2 * pitch + layout.room_size // 2


@register_jitable
def _furnish(state: Array, layout: GridLayout, rng: Array, column: int, row: int, cell: int) -> int:
    return scatter(state, layout, rng, _room(layout, column, row), cell, 2)


@register_jitable
def _add_door(
    state: Array, layout: GridLayout, rng: Array, column: int, row: int, side: int, door: int
) -> int:
    pitch = layout.room_size - 1
    along, across = integer(rng, 1, pitch), pitch if side <= SOUTH else 0
    x, y = (along, across) if side & 1 else (across, along)
    place = (row * pitch + y) * layout.width + column * pitch + x
    state[CELLS + place] = door
    return place


@register_jitable
def _add_locked_door(
    state: Array,
    layout: GridLayout,
    rng: Array,
    column: int,
    row: int,
    side: int,
    color: int,
    ball_color: int,
) -> int:
    place = _add_door(state, layout, rng, column, row, side, colored(DOOR, color) | LOCKED)
    if layout.blocked_doors:
        dx, dy = heading(side)
        state[CELLS + place - dy * layout.width - dx] = colored(BALL, ball_color)
    return place


@register_jitable
def _add_key(state: Array, layout: GridLayout, rng: Array, column: int, row: int, color: int) -> None:
    boxed = colored(BOX, GREY) | HOLDS_KEY | color << CONTENT_SHIFT
    _furnish(state, layout, rng, column, row, boxed if layout.boxed_keys else colored(KEY, color))


@register_jitable
def _lock_first_room(state: Array, layout: GridLayout, rng: Array, color: int, ball_color: int) -> None:
    state[DOOR_AT] = _add_locked_door(state, layout, rng, 0, 0, EAST, color, ball_color)
    _add_key(state, layout, rng, 0, 0, color)


@register_jitable
def _start_in(state: Array, layout: GridLayout, rng: Array, column: int, row: int) -> None:
    """Choose evenly among the poses in a room that face neither an object nor a door."""
    left, top, size, _ = _room(layout, column, row)
    chosen = -1
    for _ in range(2):  # count the poses, then walk to the chosen one
        count = 0
        for pose in range(4 * size * size):
            x, y, direction = left + (pose >> 2) % size, top + (pose >> 2) // size, pose & 3
            here = CELLS + y * layout.width + x
            if state[here] == EMPTY:
                dx, dy = heading(direction)
                ahead = state[here + dy * layout.width + dx]
                if kind_of(ahead) <= WALL:
                    if count == chosen:
                        state[X], state[Y], state[DIRECTION] = x, y, direction
                        return
                    count += 1
        chosen = integer(rng, 0, count)


@register_jitable
def _connect_to_corridor(state: Array, layout: GridLayout, rng: Array, rows: int, locked_row: int) -> None:
    """Put closed doors in random walls, except the locked room's, until every room can be reached."""
    locked = 3 * locked_row + 2
    passages, solid = 1 << locked - 1, 0
    for room in range(3 * rows):
        if room % 3 < 2 and room + 1 != locked:
            solid |= 1 << room
        if room < 3 * (rows - 1):
            if room % 3 == 1:
                passages |= 1 << _SOUTH_WALLS + room
            elif room != locked and room + 3 != locked:
                solid |= 1 << _SOUTH_WALLS + room
    while solid and not _all_joined(passages, 3 * rows):
        wall = member(rng, solid)
        solid, passages = solid & ~(1 << wall), passages | 1 << wall
        room, side = wall % _SOUTH_WALLS, EAST if wall < _SOUTH_WALLS else SOUTH
        _add_door(state, layout, rng, room % 3, room // 3, side, colored(DOOR, integer(rng, 0, 6)) | CLOSED)


@register_jitable
def _all_joined(passages: int, rooms: int) -> bool:
    east, south = passages & (1 << _SOUTH_WALLS) - 1, passages >> _SOUTH_WALLS
    reached = 1
    for _ in range(rooms):
        reached |= (
            (reached & east) << 1 | (reached >> 1) & east | (reached & south) << 3 | (reached >> 3) & south
        )
    return reached == (1 << rooms) - 1
