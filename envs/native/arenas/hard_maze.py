"""A two-wheeled robot with three range finders, in a maze whose goals lie behind long detours."""

import math

import numpy as np
from gymnasium import spaces
from numba.extending import register_jitable

from ...arenas import HARD_MAZE
from ..task import Array, StateField, Task
from .common import Horizon, arena_task, goal_reward, within
from .rendering import BLUE, GREY, capsules

X, Y, HEADING, BUMPERS = 0, 1, 2, 3
_GOALS, _WALLS = np.array(HARD_MAZE.goals), HARD_MAZE.wall_frames()
_RADIUS, _RANGE = 10.0, 100.0
_DIAGONAL = math.sqrt(0.5)


@register_jitable
def _reset(state: Array, params: Horizon, rng: Array) -> None:
    state[X], state[Y], state[HEADING] = 60.0, 450.0, math.pi / 4
    state[BUMPERS] = state[BUMPERS + 1] = 0


@register_jitable
def _step(state: Array, action: Array, step_count: int, params: Horizon, rng: Array) -> tuple[float, bool]:
    left, right = within(float(action[0]), 1.0), within(float(action[1]), 1.0)
    half_turn = (right - left) / (4 * _RADIUS)
    chord = (left + right) / 2 * (1 - half_turn * half_turn / 6)  # of the arc that the wheels follow
    cos, sin = math.cos(state[HEADING] + half_turn), math.sin(state[HEADING] + half_turn)
    x, y = state[X] + chord * cos, state[Y] + chord * sin
    state[HEADING] += 2 * half_turn
    state[BUMPERS] = state[BUMPERS + 1] = 0
    for wall in _WALLS:
        along, across = _turned(wall, x - wall[0], y - wall[1])
        if abs(across) < wall[5] + _RADIUS:
            to_wall = within(along, wall[4]) - along, within(across, wall[5]) - across
            if to_wall[0] * to_wall[0] + to_wall[1] * to_wall[1] < _RADIUS * _RADIUS:
                ahead = _turned(wall, cos, sin)
                state[BUMPERS + (0 if ahead[0] * to_wall[1] > ahead[1] * to_wall[0] else 1)] = 1
    if state[BUMPERS] + state[BUMPERS + 1] == 0:
        state[X], state[Y] = x, y
    ended = step_count >= params.steps
    return goal_reward(_GOALS, state[X], state[Y]) if ended else 0.0, ended


@register_jitable
def _observe(state: Array, params: Horizon, obs: tuple[Array, ...]) -> None:
    cos, sin = math.cos(state[HEADING]), math.sin(state[HEADING])
    first = middle = last = _RANGE
    for wall in _WALLS:
        origin = _turned(wall, state[X] - wall[0], state[Y] - wall[1])
        if abs(origin[0]) < wall[4] + _RANGE and abs(origin[1]) < wall[5] + _RANGE:
            c, s = _turned(wall, cos, sin)
            first = min(first, _ray(wall, origin, _DIAGONAL * (c - s), _DIAGONAL * (c + s)))
            middle = min(middle, _ray(wall, origin, c, s))
            last = min(last, _ray(wall, origin, _DIAGONAL * (c + s), _DIAGONAL * (s - c)))
    obs[0][0], obs[0][1], obs[0][2] = first, middle, last
    obs[0][3], obs[0][4] = state[BUMPERS], state[BUMPERS + 1]


@register_jitable
def _turned(wall: Array, x: float, y: float) -> tuple[float, float]:
    """A vector's parts along and across a wall."""
    return x * wall[2] + y * wall[3], y * wall[2] - x * wall[3]


@register_jitable
def _ray(wall: Array, origin: tuple[float, float], dx: float, dy: float) -> float:
    """How far a ray travels before it is within both the wall's length and its thickness."""
    per_x, per_y = 1 / (dx + math.copysign(1e-30, dx)), 1 / (dy + math.copysign(1e-30, dy))
    middle_x, middle_y = -origin[0] * per_x, -origin[1] * per_y
    half_x, half_y = wall[4] * abs(per_x), wall[5] * abs(per_y)
    enters, leaves = max(middle_x - half_x, middle_y - half_y), min(middle_x + half_x, middle_y + half_y)
    return enters if 0 <= enters <= leaves else _RANGE


def _shapes(states: Array) -> Array:
    robot, heading = states[:, None, X : Y + 1], states[:, None, HEADING]
    nose = robot + 1.5 * _RADIUS * np.stack([np.cos(heading), np.sin(heading)], axis=2)
    return np.concatenate([capsules(robot, nose, 2, GREY), capsules(robot, robot, _RADIUS, BLUE)], axis=1)


def hard_maze(env_id: str, max_steps: int | None = None) -> Task:
    return arena_task(
        HARD_MAZE,
        _shapes,
        max_steps or 2000,
        name=env_id,
        reset=_reset,
        step=_step,
        observe=_observe,
        observation_space=spaces.Box(0, np.array([_RANGE] * 3 + [1, 1], np.float32)),
        action_space=spaces.Box(-1, 1, (2,), np.float32),
        state_size=5,
        fields={
            "position": StateField(
                "The robot's centre, right and down from the top left corner, from 0 to 600",
                lambda state: state[:, X : Y + 1],
                (2,),
            ),
            "heading": StateField(
                "Where the robot faces, from the x axis towards the y axis, from -π to π (rad)",
                lambda state: (state[:, HEADING] + math.pi) % math.tau - math.pi,
            ),
            "is_bumping": StateField(
                "1 if a wall stopped the last move, else 0", lambda state: state[:, BUMPERS:].amax(1)
            ),
        },
        render_fps=150,
    )
