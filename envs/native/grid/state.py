"""How a MiniGrid instance is held in one int16 array: a header, the cells row by row, then scratch."""

from typing import Any, NamedTuple

from numba.extending import register_jitable

# The header. GOAL_AT and DOOR_AT hold cell numbers, y * width + x.
X, Y, DIRECTION, CARRIED, GOAL_AT, DOOR_AT, KEY_ROOM_COLOR, CELLS = range(8)
TV_PICTURE = KEY_ROOM_COLOR
"""Five digits of three bits. Only LockedRoom has a room's colour here, and its kernel has no TV."""

# A cell packs MiniGrid's three codes and what they leave out:
# bits 0-3 kind, 4-6 colour, 7-8 door state, 9-11 colour of the key in a box, 12-14 flags.
UNSEEN, EMPTY, WALL, FLOOR, DOOR, KEY, BALL, BOX, GOAL, LAVA, AGENT = range(11)
RED, GREEN, BLUE, PURPLE, YELLOW, GREY = range(6)
KIND_BITS, COLOR_SHIFT, DOOR_SHIFT, CONTENT_SHIFT = 15, 4, 7, 9
CLOSED, LOCKED = 1 << DOOR_SHIFT, 2 << DOOR_SHIFT
SHUT = CLOSED | LOCKED
HOLDS_KEY = 1 << 12
TARGET = 1 << 13
"""Entering, picking up or opening this ends the episode with a reward."""
TRAP = 1 << 14
"""Entering this ends the episode without one."""

WALL_CELL = WALL | GREY << COLOR_SHIFT
GOAL_CELL = GOAL | GREEN << COLOR_SHIFT | TARGET
LAVA_CELL = LAVA | RED << COLOR_SHIFT | TRAP
ALL_COLORS = 0b111111

EAST, SOUTH, WEST, NORTH = range(4)
VIEW = 7
TV_OFF, TV_ON, TV_WITH_REMOTE = range(3)
DRAW_PARTS, DRAW_BITS = 4, 15
"""Where Python lays out the levels, the scratch holds the random number that chooses one, in such parts."""


class GridLayout(NamedTuple):
    """The parameters of every family. They share one type so that the rules compile once."""

    width: int
    height: int
    max_steps: int
    see_through_walls: bool = False
    can_pick_up: bool = True
    random_start: bool = False
    random_length: bool = False
    obstacle: int = LAVA_CELL
    parts: int = 0
    """How many crossings, rooms or quarters of a maze."""
    room_size: int = 0
    """Walls included. For MultiRoom, the largest."""
    start_column: int = 0
    boxed_keys: bool = False
    blocked_doors: bool = False
    keys_last: bool = False
    """Whether keys are placed after the balls that block doors, which then cannot cover them."""
    full_view: bool = False
    """Whether the image is the whole grid, as `FullyObsWrapper` gives it."""
    view_size: int = VIEW
    """The side of the view. `rules.observe` has only the usual one."""
    tv: int = TV_OFF


# These four serve kernels, NumPy and torch alike.
@register_jitable
def kind_of(cell: Any) -> Any:
    return cell & KIND_BITS


@register_jitable
def color_of(cell: Any) -> Any:
    return cell >> COLOR_SHIFT & 7


@register_jitable
def door_state_of(cell: Any) -> Any:
    return cell >> DOOR_SHIFT & 3


@register_jitable
def colored(kind: Any, color: Any) -> Any:
    return kind | color << COLOR_SHIFT


@register_jitable
def heading(direction: int) -> tuple[int, int]:
    """The (x, y) step of a direction; y points down."""
    sign = 1 - (direction & 2)
    return (0, sign) if direction & 1 else (sign, 0)
