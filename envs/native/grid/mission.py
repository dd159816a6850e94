"""LockedRoom's observation, the only native one that needs a mission."""

from numba.extending import register_jitable

from ....core.words import encode_words
from ...missions import mission_length
from ..task import Array
from . import rules
from .state import CELLS, DOOR_AT, KEY_ROOM_COLOR, GridLayout, color_of

LENGTH = mission_length("LockedRoom", babyai=False)
_TEXT = "get the KEY key from the ROOM room, unlock the DOOR door and go to the goal"
_KEY, _ROOM, _DOOR = (_TEXT.split().index(blank) for blank in ("KEY", "ROOM", "DOOR"))
_WORDS = tuple(encode_words(_TEXT, LENGTH).tolist())
_COLOR_WORDS = tuple(encode_words("red green blue purple yellow grey", 6).tolist())


@register_jitable
def observe_locked_room(state: Array, layout: GridLayout, obs: tuple[Array, ...]) -> None:
    direction, image, mission = obs
    rules.observe(state, layout, (direction, image))
    for index in range(LENGTH):
        mission[index] = _WORDS[index]
    mission[_KEY] = mission[_DOOR] = _COLOR_WORDS[color_of(state[CELLS + state[DOOR_AT]])]
    mission[_ROOM] = _COLOR_WORDS[state[KEY_ROOM_COLOR]]
