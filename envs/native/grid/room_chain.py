"""The generator for MultiRoom: a chain of rooms, each grown from a door in the one before."""

from numba.extending import register_jitable

from ..rng import integer, member
from ..task import Array
from .building import Area, clear, enclose, put, scatter, scatter_agent
from .state import ALL_COLORS, CELLS, CLOSED, DOOR, EAST, GOAL_AT, GOAL_CELL, SOUTH, WEST, GridLayout, colored

SCRATCH_PER_ROOM = 6
"""Its area, then the x and y of the door that leads into it."""

_SMALLEST = 4
_TRIES_PER_ROOM = 8
_TRIES_PER_CHAIN = 1_000_000


@register_jitable
def multi_room(state: Array, layout: GridLayout, rng: Array) -> None:
    chain = state[CELLS + layout.width * layout.height :]
    rooms = _plan(chain, layout, rng)
    clear(state, layout)
    colors = ALL_COLORS
    for room in range(rooms):
        enclose(state, layout, _area(chain, room))
        if room > 0:
            color = member(rng, colors)
            colors = ALL_COLORS & ~(1 << color)  # two doors in a row never match
            at = room * SCRATCH_PER_ROOM
            put(state, layout, int(chain[at + 4]), int(chain[at + 5]), colored(DOOR, color) | CLOSED)
    scatter_agent(state, layout, rng, _area(chain, 0))
    state[GOAL_AT] = scatter(state, layout, rng, _area(chain, rooms - 1), GOAL_CELL, 1)


@register_jitable
def _plan(chain: Array, layout: GridLayout, rng: Array) -> int:
    """Start chains afresh until one reaches its full length, and return that length."""
    for _ in range(_TRIES_PER_CHAIN):
        left, top = integer(rng, 0, layout.width - 2), integer(rng, 0, layout.height - 2)
        if not _claim(chain, layout, 0, (left, top, _side_length(layout, rng), _side_length(layout, rng))):
            continue
        rooms, entrance, failures = 1, WEST, 0
        while rooms < layout.parts and failures < _TRIES_PER_ROOM:
            side = member(rng, 0b1111 & ~(1 << entrance))
            if _extend(chain, layout, rng, rooms, side):
                rooms, entrance, failures = rooms + 1, side ^ 2, 0
            else:
                failures += 1
        if rooms == layout.parts:
            return rooms
    # Too unlikely ever to be seen, but a kernel must end, and with a level that can be played.
    _claim(chain, layout, 0, (0, 0, _SMALLEST, _SMALLEST))
    return 1


@register_jitable
def _extend(chain: Array, layout: GridLayout, rng: Array, room: int, side: int) -> bool:
    """Try once to attach a room to one side of the last."""
    left, top, width, height = _area(chain, room - 1)
    new_width, new_height = _side_length(layout, rng), _side_length(layout, rng)
    if side & 1:
        door_x, door_y = left + integer(rng, 1, width - 1), top + height - 1 if side == SOUTH else top
        left = door_x - integer(rng, 1, new_width - 1)
        top = door_y if side == SOUTH else door_y - new_height + 1
    else:
        door_x, door_y = left + width - 1 if side == EAST else left, top + integer(rng, 1, height - 1)
        left = door_x if side == EAST else door_x - new_width + 1
        top = door_y - integer(rng, 1, new_height - 1)
    at = room * SCRATCH_PER_ROOM
    chain[at + 4], chain[at + 5] = door_x, door_y
    return _claim(chain, layout, room, (left, top, new_width, new_height))


@register_jitable
def _claim(chain: Array, layout: GridLayout, room: int, area: Area) -> bool:
    """Record a room if it fits. The margins are uneven because the reference's are."""
    left, top, width, height = area
    if left < 0 or top < 0 or left + width > layout.width or top + height >= layout.height:
        return False
    for earlier in range(room - 1):
        other_left, other_top, other_width, other_height = _area(chain, earlier)
        if -width <= left - other_left < other_width and -height <= top - other_top < other_height:
            return False
    at = room * SCRATCH_PER_ROOM
    chain[at], chain[at + 1], chain[at + 2], chain[at + 3] = area
    return True


@register_jitable
def _area(chain: Array, room: int) -> Area:
    at = room * SCRATCH_PER_ROOM
    return int(chain[at]), int(chain[at + 1]), int(chain[at + 2]), int(chain[at + 3])


@register_jitable
def _side_length(layout: GridLayout, rng: Array) -> int:
    return integer(rng, _SMALLEST, layout.room_size + 1)
