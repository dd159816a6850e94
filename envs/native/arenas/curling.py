"""A two-link arm pushes a ball across a table."""

import math

import numpy as np
from gymnasium import spaces
from numba.extending import register_jitable

from ...arenas import CURLING
from ..task import Array, StateField, Task
from . import curling_contacts
from .common import Horizon, arena_task, goal_reward, within
from .curling_table import (
    BALL,
    BASE_Y,
    BOUNCE,
    DAMPING,
    ELBOW,
    ELBOW_LIMIT,
    ELBOW_SPEED,
    ELBOW_X,
    ELBOW_Y,
    FOREARM,
    GOALS,
    INNER_WALL,
    LINK,
    SECONDS,
    SHOULDER,
    SHOULDER_LIMIT,
    SHOULDER_SPEED,
    SPIN,
    SQUEEZE,
    TIP_X,
    TIP_Y,
    UPPER_ARM,
    VX,
    VY,
    X,
    Y,
)
from .rendering import BLUE, GREY, capsules


@register_jitable
def _reset(state: Array, params: Horizon, rng: Array) -> None:
    for index in range(len(state)):
        state[index] = 0
    state[X], state[Y] = -0.5, 0.2
    state[ELBOW_Y], state[TIP_Y] = BASE_Y + UPPER_ARM, BASE_Y + UPPER_ARM + FOREARM


@register_jitable
def _step(state: Array, action: Array, step_count: int, params: Horizon, rng: Array) -> tuple[float, bool]:
    _roll(state)
    shoulder = within(state[SHOULDER] + SECONDS * within(float(action[0]), 1.0), SHOULDER_LIMIT)
    elbow = within(state[ELBOW] + SECONDS * within(float(action[1]), 1.0), ELBOW_LIMIT)
    if not _swing(state, shoulder, elbow):
        _swing(state, state[SHOULDER], state[ELBOW])  # the ball still bounces off a stalled arm
        state[SHOULDER_SPEED] = state[ELBOW_SPEED] = 0
    ended = step_count >= params.steps
    return goal_reward(GOALS, state[X], state[Y]) if ended else 0.0, ended


@register_jitable
def _roll(state: Array) -> None:
    for axis in range(2):
        speed = state[VX + axis] * (1 / (1 + SECONDS * DAMPING))
        free = state[X + axis] + SECONDS * speed
        state[X + axis] = within(free, INNER_WALL - BALL)
        state[VX + axis] = speed if state[X + axis] == free else -BOUNCE * speed


@register_jitable
def _swing(state: Array, shoulder: float, elbow: float) -> bool:
    """Move the arm to these angles and let it strike the ball. False, and no change, if there is no room."""
    ex, ey, tx, ty = state[ELBOW_X], state[ELBOW_Y], state[TIP_X], state[TIP_Y]
    is_moving = shoulder != state[SHOULDER] or elbow != state[ELBOW]
    if is_moving:
        ex, ey = -UPPER_ARM * math.sin(shoulder), BASE_Y + UPPER_ARM * math.cos(shoulder)
        tx, ty = ex - FOREARM * math.sin(shoulder + elbow), ey + FOREARM * math.cos(shoulder + elbow)
        if abs(tx) > INNER_WALL - LINK or ty < LINK - INNER_WALL:
            return False
    ball = (state[X], state[Y], state[VX], state[VY])
    elbow_move, tip_move = (ex - state[ELBOW_X], ey - state[ELBOW_Y]), (tx - state[TIP_X], ty - state[TIP_Y])
    ball = _strike(ball, (0.0, BASE_Y), (ex, ey), (0.0, 0.0), elbow_move)
    x, y, vx, vy = _strike(ball, (ex, ey), (tx, ty), elbow_move, tip_move)
    if is_moving and max(abs(x), abs(y)) > INNER_WALL - BALL + SQUEEZE:
        return False
    state[X], state[Y] = within(x, INNER_WALL - BALL), within(y, INNER_WALL - BALL)
    state[VX], state[VY] = vx, vy
    state[SHOULDER_SPEED] = (shoulder - state[SHOULDER]) * (1 / SECONDS)
    state[ELBOW_SPEED] = (elbow - state[ELBOW]) * (1 / SECONDS)
    state[SHOULDER], state[ELBOW] = shoulder, elbow
    state[ELBOW_X], state[ELBOW_Y], state[TIP_X], state[TIP_Y] = ex, ey, tx, ty
    return True


Point = tuple[float, float]
Ball = tuple[float, float, float, float]


@register_jitable
def _strike(ball: Ball, start: Point, end: Point, start_move: Point, end_move: Point) -> Ball:
    """The ball's position and velocity after meeting one link, whose ends have just moved as given."""
    x, y, vx, vy = ball
    dx, dy = end[0] - start[0], end[1] - start[1]
    along = min(max(((x - start[0]) * dx + (y - start[1]) * dy) / (dx * dx + dy * dy), 0.0), 1.0)
    nx, ny = x - start[0] - along * dx, y - start[1] - along * dy
    if not 0 < nx * nx + ny * ny < (BALL + LINK) ** 2:
        return ball
    distance = math.sqrt(nx * nx + ny * ny)
    nx, ny, overlap = nx / distance, ny / distance, BALL + LINK - distance
    link_vx = (start_move[0] + along * (end_move[0] - start_move[0])) / SECONDS
    link_vy = (start_move[1] + along * (end_move[1] - start_move[1])) / SECONDS
    kick = (1 + BOUNCE) * max((link_vx - vx) * nx + (link_vy - vy) * ny, 0.0)
    return x + overlap * nx, y + overlap * ny, vx + kick * nx, vy + kick * ny


@register_jitable
def _observe(state: Array, params: Horizon, obs: tuple[Array, ...]) -> None:
    for index in range(6):
        obs[0][index] = state[index]


def _shapes(states: Array) -> Array:
    ball = states[:, None, X : Y + 1]
    ends = states[:, ELBOW_X:SPIN].reshape(-1, 2, 2)
    starts = np.stack([np.broadcast_to([0, BASE_Y], ends[:, 0].shape), ends[:, 0]], axis=1)
    return np.concatenate([capsules(starts, ends, LINK, GREY), capsules(ball, ball, BALL, BLUE)], axis=1)


def _pair(first: int, description: str) -> StateField:
    return StateField(description, lambda state: state[:, first : first + 2], (2,))


def curling(env_id: str, max_steps: int | None = None) -> Task:
    high = np.array([1.35, 1.35, SHOULDER_LIMIT, ELBOW_LIMIT, 1, 1], np.float32)
    is_first_version = env_id == "Curling-v0"
    return arena_task(
        CURLING,
        _shapes,
        max_steps or 500,
        name=env_id,
        reset=_reset,
        step=_step if is_first_version else curling_contacts.step,
        observe=_observe,
        observation_space=spaces.Box(-high, high),
        action_space=spaces.Box(-1, 1, (2,), np.float32),
        state_size=SPIN if is_first_version else SPIN + 1,
        fields={
            "position": _pair(X, "The ball's centre, right and up from the middle of the table (m)"),
            "ball_velocity": _pair(VX, "The ball's velocity (m/s)"),
            "joint_angles": _pair(
                SHOULDER, "The shoulder and the elbow, anticlockwise from straight up (rad)"
            ),
            "tip_position": _pair(TIP_X, "The end of the arm (m)"),
        },
        render_fps=60,
    )
