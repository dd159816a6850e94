"""What the seven actions do and what the agent sees, in every MiniGrid family."""

import numpy as np
from numba.extending import register_jitable

from ..rng import integer
from ..task import Array
from .state import (
    AGENT,
    BOX,
    CARRIED,
    CELLS,
    CLOSED,
    CONTENT_SHIFT,
    DIRECTION,
    DOOR,
    DOOR_AT,
    DOOR_SHIFT,
    EMPTY,
    HOLDS_KEY,
    KEY,
    LOCKED,
    RED,
    SHUT,
    TARGET,
    TRAP,
    TV_ON,
    TV_PICTURE,
    TV_WITH_REMOTE,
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
    if layout.tv == TV_ON or (layout.tv == TV_WITH_REMOTE and action == DONE):
        state[TV_PICTURE] = integer(rng, 0, 1 << 15)
    return 1 - 0.9 * (step_count / layout.max_steps) if won else 0.0, won or lost


@register_jitable
def observe(state: Array, layout: GridLayout, obs: tuple[Array, ...]) -> None:
    direction, image = obs
    direction[0] = state[DIRECTION]
    draw_image(state, layout, image, VIEW)  # a constant size lets the compiler unroll the rows


@register_jitable(forceinline=True)
def draw_image(state: Array, layout: GridLayout, image: Array, view: int) -> None:
    if layout.full_view:
        _draw_grid(state, layout, image)
    else:
        _draw_view(state, layout, image, view)


@register_jitable
def _draw_grid(state: Array, layout: GridLayout, image: Array) -> None:
    for x in range(layout.width):
        for y in range(layout.height):
            _draw(image, x * layout.height + y, state[CELLS + y * layout.width + x])
    agent = colored(AGENT, RED) | state[DIRECTION] << DOOR_SHIFT
    _draw(image, state[X] * layout.height + state[Y], agent)


@register_jitable(forceinline=True)
def _draw_view(state: Array, layout: GridLayout, image: Array, view: int) -> None:
    """Sweep the view away from the agent, holding each row's visibility in one bit for each column."""
    for index in range(view * view * 3):
        image[index] = 0
    dx, dy = heading(state[DIRECTION])
    x, y = state[X] + view // 2 * dy, state[Y] - view // 2 * dx  # the left end of the agent's row
    reached = 1 << view // 2
    is_packed = view <= VIEW  # seven cells of nine bits fit one integer, which saves reading them twice
    for row in range(view - 1, -1, -1):
        clear = codes = 0
        for column in range(view):
            cell = _cell(state, layout, x - column * dy, y + column * dx)
            clear |= (not _is_opaque(cell)) << column
            if is_packed:
                codes |= (cell & (1 << CONTENT_SHIFT) - 1) << CONTENT_SHIFT * column
        lit = _spread(reached, (1 << view) - 1 if layout.see_through_walls else clear, view)
        beside = lit | lit << 1 | lit >> 1
        visible = reached | beside
        for column in range(view):
            if is_packed:
                cell = codes >> CONTENT_SHIFT * column
            else:
                cell = _cell(state, layout, x - column * dy, y + column * dx)
            _draw(image, column * view + row, cell * (visible >> column & 1))
        if not lit:
            break
        reached = beside
        x, y = x + dx, y + dy
    _draw(image, view // 2 * view + view - 1, state[CARRIED])


@register_jitable
def _cell(state: Array, layout: GridLayout, x: int, y: int) -> int:
    # Unsigned numbers need one comparison for both edges, and no check for a negative index.
    inside = (np.uint64(x) < np.uint64(layout.width)) & (np.uint64(y) < np.uint64(layout.height))
    return state[np.uint64(CELLS + y * layout.width + x)] if inside else WALL_CELL


@register_jitable
def _is_opaque(cell: int) -> bool:
    return (kind_of(cell) == WALL) | (cell & SHUT != 0)


@register_jitable(forceinline=True)
def _spread(reached: int, clear: int, view: int) -> int:
    """The clear cells of a row that are joined to a reached one through other clear cells."""
    lit = reached & clear
    for _ in range(view - 1):
        lit |= (lit << 1 | lit >> 1) & clear
    return lit


@register_jitable
def _draw(image: Array, place: int, cell: int) -> None:
    at = place * 3
    image[at], image[at + 1], image[at + 2] = kind_of(cell), color_of(cell), door_state_of(cell)
