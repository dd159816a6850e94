"""A corridor of rooms, one of which shows noise that traps a novelty bonus."""

from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from numba.extending import register_jitable

from .rng import integer
from .task import Array, StateField, Task

CELL, FARTHEST_ROOM, IS_SWITCHED_OFF, FIRST_TILE = range(4)
LEFT, RIGHT, PRESS = range(3)
_ROOMS, _ROOM_CELLS, _TILES, _COLOURS = 4, 6, 8, 6
_NOISY_ROOM = 1
_SWITCH = (_NOISY_ROOM + 1) * _ROOM_CELLS - 1
_PALETTE = np.array(
    [[70, 70, 70], [230, 80, 60], [60, 160, 80], [60, 100, 220], [240, 200, 60], [170, 90, 200]]
)


class Params(NamedTuple):
    steps: int


@register_jitable
def _reset(state: Array, params: Params, rng: Array) -> None:
    for index in range(len(state)):
        state[index] = 0


@register_jitable
def _step(state: Array, action: int, step_count: int, params: Params, rng: Array) -> tuple[float, bool]:
    cell = min(max(int(state[CELL]) + (action == RIGHT) - (action == LEFT), 0), _ROOMS * _ROOM_CELLS - 1)
    if action == PRESS and cell == _SWITCH:
        state[IS_SWITCHED_OFF] = 1
    room = cell // _ROOM_CELLS
    is_noisy = room == _NOISY_ROOM and state[IS_SWITCHED_OFF] == 0
    for tile in range(_TILES):
        state[FIRST_TILE + tile] = integer(rng, 0, _COLOURS) if is_noisy else room
    is_new = room > state[FARTHEST_ROOM]
    state[CELL], state[FARTHEST_ROOM] = cell, max(state[FARTHEST_ROOM], room)
    return 1.0 if is_new else 0.0, step_count >= params.steps


@register_jitable
def _observe(state: Array, params: Params, obs: tuple[Array, ...]) -> None:
    obs[0][0] = int(state[CELL]) % _ROOM_CELLS
    for tile in range(_TILES):
        obs[0][1 + tile] = int(state[FIRST_TILE + tile])


def _render(state: Array) -> Array:
    """The corridor with the agent in white, above the tiles that it sees."""
    corridor = _PALETTE[np.arange(_ROOMS).repeat(_ROOM_CELLS)]
    corridor[int(state[CELL])] = 255
    tiles = _PALETTE[state[FIRST_TILE:].astype(int)].repeat(len(corridor) // _TILES, 0)
    return np.stack([corridor, tiles, tiles, tiles]).repeat(16, 0).repeat(16, 1).astype(np.uint8)


def noisy_rooms(env_id: str, max_steps: int | None = None) -> Task:
    steps = int(max_steps or 128)
    return Task(
        name=env_id,
        reset=_reset,
        step=_step,
        observe=_observe,
        observation_space=spaces.MultiDiscrete([_ROOM_CELLS, *[_COLOURS] * _TILES]),
        action_space=spaces.Discrete(3),
        state_size=FIRST_TILE + _TILES,
        params=Params(steps),
        max_episode_steps=steps,
        fields={
            "cell": StateField(
                "The agent's cell along the corridor, from 0 to 23", lambda state: state[:, CELL]
            ),
            "rooms_entered": StateField(
                "How many rooms this episode has been in, from 1 to 4",
                lambda state: state[:, FARTHEST_ROOM] + 1,
            ),
            "switch_pressed": StateField("1 once the noise is off", lambda state: state[:, IS_SWITCHED_OFF]),
            "in_noise": StateField(
                "1 in the second room while its noise is on",
                lambda state: (
                    (state[:, CELL] // _ROOM_CELLS == _NOISY_ROOM) * (1 - state[:, IS_SWITCHED_OFF])
                ),
            ),
        },
        render=_render,
        render_fps=10,
    )


TASKS = {"NoisyRooms-v0": noisy_rooms}
