"""The named fields of MiniGrid tasks, read from a batch of states with torch."""

import torch
from torch import Tensor

from ..task import StateField
from .state import (
    CARRIED,
    CELLS,
    DIRECTION,
    DOOR,
    DOOR_AT,
    EMPTY,
    GOAL_AT,
    HOLDS_KEY,
    KEY,
    KEY_ROOM_COLOR,
    LOCKED,
    SHUT,
    GridLayout,
    X,
    Y,
    color_of,
    kind_of,
)

_COLORS = "0 red, 1 green, 2 blue, 3 purple, 4 yellow, 5 grey"
_PLACE = "(column, row), counted from the top left (cells)"


def grid_fields(layout: GridLayout, goal: str, names: tuple[str, ...]) -> dict[str, StateField]:
    """The fields that every family has, then those in `names`. `goal` says what the agent is after."""

    def cells(state: Tensor) -> Tensor:
        return state[:, CELLS : CELLS + layout.width * layout.height]

    def position(place: Tensor) -> Tensor:
        return torch.stack([place % layout.width, place // layout.width], dim=1)

    def door(state: Tensor, slot: int = DOOR_AT) -> Tensor:
        return cells(state).gather(1, state[:, slot, None].long())[:, 0]

    def holds_key(cell: Tensor) -> Tensor:
        return (kind_of(cell) == KEY) | (cell & HOLDS_KEY != 0)

    def key_position(state: Tensor) -> Tensor:
        place = holds_key(cells(state)).to(torch.uint8).argmax(dim=1)
        return torch.where(holds_key(state[:, CARRIED, None]), state[:, X : Y + 1], position(place))

    def if_carrying(state: Tensor, value: Tensor) -> Tensor:
        return torch.where(state[:, CARRIED] == EMPTY, -1, value)

    common = {
        "agent_position": StateField(f"The agent's {_PLACE}", lambda state: state[:, X : Y + 1], (2,)),
        "agent_direction": StateField(
            "Where the agent faces: 0 right, 1 down, 2 left, 3 up", lambda state: state[:, DIRECTION]
        ),
        "goal_position": StateField(f"{goal}: {_PLACE}", lambda state: position(state[:, GOAL_AT]), (2,)),
    }
    optional = {
        "carried_object": StateField(
            "What the agent carries: -1 nothing, 5 a key, 6 a ball, 7 a box",
            lambda state: if_carrying(state, kind_of(state[:, CARRIED])),
        ),
        "carried_color": StateField(
            f"The colour of what the agent carries: -1 nothing, {_COLORS}",
            lambda state: if_carrying(state, color_of(state[:, CARRIED])),
        ),
        "has_key": StateField(
            "1 if the agent carries a key, else 0", lambda state: kind_of(state[:, CARRIED]) == KEY
        ),
        "key_position": StateField(
            f"Where the key is, even if boxed or carried: {_PLACE}", key_position, (2,)
        ),
        "door_position": StateField(
            f"The door that starts locked: {_PLACE}", lambda state: position(state[:, DOOR_AT]), (2,)
        ),
        "door_is_open": StateField(
            "1 if the door that starts locked is open, else 0", lambda state: door(state) & SHUT == 0
        ),
        "door_is_locked": StateField(
            "1 until the locked door has been unlocked, then 0", lambda state: door(state) & LOCKED != 0
        ),
        "open_doors": StateField(
            "How many doors are open",
            lambda state: ((kind_of(cells(state)) == DOOR) & (cells(state) & SHUT == 0)).sum(dim=1),
        ),
        "locked_doors": StateField(
            "How many doors are still locked", lambda state: (cells(state) & LOCKED != 0).sum(dim=1)
        ),
        "red_door_position": StateField(
            f"The red door: {_PLACE}", lambda state: position(state[:, DOOR_AT]), (2,)
        ),
        "red_door_is_open": StateField(
            "1 if the red door is open, else 0", lambda state: door(state) & SHUT == 0
        ),
        "blue_door_is_open": StateField(
            "1 if the blue door is open, else 0", lambda state: door(state, GOAL_AT) & SHUT == 0
        ),
        "mission_key_color": StateField(
            f"The colour of the key to fetch: {_COLORS}", lambda state: color_of(door(state))
        ),
        "mission_room_color": StateField(
            f"The colour of the door of the room that holds the key: {_COLORS}",
            lambda state: state[:, KEY_ROOM_COLOR],
        ),
        "mission_door_color": StateField(
            f"The colour of the door to unlock: {_COLORS}", lambda state: color_of(door(state))
        ),
    }
    return common | {name: optional[name] for name in names}
