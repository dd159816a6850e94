"""What the seven actions do and what the agent sees, in every MiniGrid family."""

import numpy as np
from numba.extending import register_jitable

from ..task import Array
from .state import (
    BOX,
    CARRIED,
    CELLS,
    CLOSED,
    CONTENT_SHIFT,
    DIRECTION,
    DOOR,
    DOOR_AT,
    EMPTY,
    HOLDS_KEY,
    KEY,
    LOCKED,
    SHUT,
    TARGET,
    TRAP,
    VIEW,
    WALL,
    WALL_CELL,
    GridLayout,
    X,
    Y,
    color_of,
    colored,
    door_state_of,
    heading,
    kind_of,
)

LEFT, RIGHT, FORWARD, PICK_UP, DROP, TOGGLE, DONE = range(7)


@register_jitable
def step(state: Array, action: int, step_count: int, layout: GridLayout, rng: Array) -> tuple[float, bool]:
    dx, dy = heading(state[DIRECTION])
    ahead = CELLS + (state[Y] + dy) * layout.width + state[X] + dx  # walls keep this inside the grid
    cell = state[ahead]
    kind = kind_of(cell)
    portable = KEY <= kind <= BOX
    won = lost = False
    if action == LEFT:
        state[DIRECTION] = (state[DIRECTION] + 3) & 3
    elif action == RIGHT:
        state[DIRECTION] = (state[DIRECTION] + 1) & 3
    elif action == FORWARD and not (portable or _is_opaque(cell)):
        state[X] += dx
        state[Y] += dy
        won, lost = cell & TARGET != 0, cell & TRAP != 0
    elif action == PICK_UP and portable and layout.can_pick_up and state[CARRIED] == EMPTY:
        state[CARRIED], state[ahead] = cell, EMPTY
        won = cell & TARGET != 0
    elif action == DROP and cell == EMPTY:
        state[CARRIED], state[ahead] = EMPTY, state[CARRIED]
    elif action == TOGGLE and kind == BOX:
        state[ahead] = colored(KEY, cell >> CONTENT_SHIFT & 7) if cell & HOLDS_KEY else EMPTY
    elif action == TOGGLE and kind == DOOR:
        if not cell & LOCKED:
            state[ahead] = cell ^ CLOSED
        elif state[CARRIED] == colored(KEY, color_of(cell)):
            state[ahead] = cell & ~SHUT
        if cell & TARGET and not state[ahead] & SHUT:
            # The level's main door must be open too: in Unlock it is this one, in RedBlueDoors the red one.
            lost = state[CELLS + state[DOOR_AT]] & SHUT != 0
            won = not lost
    return 1 - 0.9 * (step_count / layout.max_steps) if won else 0.0, won or lost


@register_jitable
def observe(state: Array, layout: GridLayout, obs: tuple[Array, ...]) -> None:
    """Sweep the view away from the agent, holding each row's visibility in seven bits."""
    direction, image = obs
    direction[0] = state[DIRECTION]
    for index in range(VIEW * VIEW * 3):
        image[index] = 0
    dx, dy = heading(state[DIRECTION])
    x, y = state[X] + VIEW // 2 * dy, state[Y] - VIEW // 2 * dx  # the left end of the agent's row
    reached = 1 << VIEW // 2
    for row in range(VIEW - 1, -1, -1):
        clear = codes = 0
        for column in range(VIEW):
            cell = _cell(state, layout, x - column * dy, y + column * dx)
            clear |= (not _is_opaque(cell)) << column
            codes |= (cell & (1 << CONTENT_SHIFT) - 1) << CONTENT_SHIFT * column  # seven times nine bits
        lit = _spread(reached, (1 << VIEW) - 1 if layout.see_through_walls else clear)
        beside = lit | lit << 1 | lit >> 1
        visible = reached | beside
        for column in range(VIEW):
            _draw(image, column, row, (codes >> CONTENT_SHIFT * column) * (visible >> column & 1))
        if not lit:
            break
        reached = beside
        x, y = x + dx, y + dy
    _draw(image, VIEW // 2, VIEW - 1, state[CARRIED])


@register_jitable
def _cell(state: Array, layout: GridLayout, x: int, y: int) -> int:
    # Unsigned numbers need one comparison for both edges, and no check for a negative index.
    inside = (np.uint64(x) < np.uint64(layout.width)) & (np.uint64(y) < np.uint64(layout.height))
    return state[np.uint64(CELLS + y * layout.width + x)] if inside else WALL_CELL


@register_jitable
def _is_opaque(cell: int) -> bool:
    return (kind_of(cell) == WALL) | (cell & SHUT != 0)


@register_jitable
def _spread(reached: int, clear: int) -> int:
    """The clear cells of a row that are joined to a reached one through other clear cells."""
    lit = reached & clear
    for _ in range(VIEW - 1):
        lit |= (lit << 1 | lit >> 1) & clear
    return lit


@register_jitable
def _draw(image: Array, column: int, row: int, cell: int) -> None:
    at = (column * VIEW + row) * 3
    image[at], image[at + 1], image[at + 2] = kind_of(cell), color_of(cell), door_state_of(cell)
