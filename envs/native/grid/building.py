"""What level generators build with. Places are cell numbers, y * width + x.

Random places are chosen by counting the candidates, which is as uniform as retrying and always ends.
"""

from typing import TypeAlias

from numba.extending import register_jitable

from ..rng import integer
from ..task import Array
from .state import CARRIED, CELLS, DIRECTION, EMPTY, GOAL_AT, GOAL_CELL, WALL_CELL, GridLayout, X, Y, heading

Area: TypeAlias = tuple[int, int, int, int]
"""Left, top, width and height."""


@register_jitable
def clear(state: Array, layout: GridLayout) -> None:
    """Empty the grid and the agent's hands. The agent waits in the corner, out of everything's way."""
    for index in range(CELLS + layout.width * layout.height):
        state[index] = 0 if index < CELLS else EMPTY
    state[CARRIED] = EMPTY


@register_jitable
def put(state: Array, layout: GridLayout, x: int, y: int, cell: int) -> int:
    place = y * layout.width + x
    state[CELLS + place] = cell
    return place


@register_jitable
def line(state: Array, layout: GridLayout, x: int, y: int, direction: int, length: int, cell: int) -> None:
    dx, dy = heading(direction)
    for offset in range(length):
        put(state, layout, x + offset * dx, y + offset * dy, cell)


@register_jitable
def enclose(state: Array, layout: GridLayout, area: Area) -> None:
    """Build walls on the outermost cells of an area."""
    left, top, width, height = area
    for x in range(left, left + width):
        put(state, layout, x, top, WALL_CELL)
        put(state, layout, x, top + height - 1, WALL_CELL)
    for y in range(top, top + height):
        put(state, layout, left, y, WALL_CELL)
        put(state, layout, left + width - 1, y, WALL_CELL)


@register_jitable
def whole(layout: GridLayout) -> Area:
    return 0, 0, layout.width, layout.height


@register_jitable
def walled_field(state: Array, layout: GridLayout) -> None:
    clear(state, layout)
    enclose(state, layout, whole(layout))


@register_jitable
def corner_to_corner(state: Array, layout: GridLayout) -> None:
    """A walled field with the agent at the top left, facing east, and the goal at the bottom right."""
    walled_field(state, layout)
    state[X] = state[Y] = 1
    state[GOAL_AT] = put(state, layout, layout.width - 2, layout.height - 2, GOAL_CELL)


@register_jitable
def scatter(state: Array, layout: GridLayout, rng: Array, area: Area, cell: int, clearance: int) -> int:
    """Put `cell` on a random empty place of an area, at least `clearance` moves from the agent."""
    left, top, width, height = area
    chosen = -1
    for _ in range(2):  # count the candidates, then walk to the chosen one
        count = 0
        for y in range(top, top + height):
            for x in range(left, left + width):
                far_enough = abs(x - state[X]) + abs(y - state[Y]) >= clearance
                if far_enough and state[CELLS + y * layout.width + x] == EMPTY:
                    if count == chosen:
                        return put(state, layout, x, y, cell)
                    count += 1
        chosen = integer(rng, 0, count)
    return 0


@register_jitable
def scatter_agent(state: Array, layout: GridLayout, rng: Array, area: Area) -> None:
    place = scatter(state, layout, rng, area, EMPTY, 0)
    state[X], state[Y] = place % layout.width, place // layout.width
    state[DIRECTION] = integer(rng, 0, 4)
