"""Curling-v1's step: contacts by Box2D's rules, which the original task runs on."""

import math

from numba.extending import register_jitable

from ..task import Array
from .common import Horizon, goal_reward, within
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

_SKIN = 0.005  # Box2D's margin around a polygon, less the overlap that it allows
_SLOWEST_BOUNCE = 1.0  # m/s; a slower impact is inelastic
_FRICTION, _SPIN_DAMPING = math.sqrt(0.9 * 0.2), 2.0
_SQUARE = math.cos(2 * math.atan(_FRICTION))
_REACH = INNER_WALL - BALL - _SKIN
_TOUCH = 0.005  # contact begins this much before a body is pushed out


@register_jitable
def step(state: Array, action: Array, step_count: int, params: Horizon, rng: Array) -> tuple[float, bool]:
    state[VX] /= 1 + SECONDS * DAMPING
    state[VY] /= 1 + SECONDS * DAMPING
    state[SPIN] /= 1 + SECONDS * _SPIN_DAMPING
    old_x, old_y, old_shoulder, old_elbow = state[X], state[Y], state[SHOULDER], state[ELBOW]
    shoulder = within(old_shoulder + SECONDS * within(float(action[0]), 1.0), SHOULDER_LIMIT)
    elbow = within(old_elbow + SECONDS * within(float(action[1]), 1.0), ELBOW_LIMIT)
    state[SHOULDER_SPEED], state[ELBOW_SPEED] = (
        (shoulder - old_shoulder) / SECONDS,
        (elbow - old_elbow) / SECONDS,
    )
    _meet_links(state, True)
    for axis in range(2):
        if abs(state[X + axis]) > _REACH - _TOUCH:
            inwards = -math.copysign(1.0, state[X + axis])
            _collide(state, inwards * (1 - axis), inwards * axis, 0.0, 0.0)
    x, y = within(state[X] + SECONDS * state[VX], _REACH), within(state[Y] + SECONDS * state[VY], _REACH)
    state[X], state[Y] = x, y
    _place_arm(state, shoulder, elbow)
    _meet_links(state, False)
    hits_wall = abs(state[TIP_X]) > INNER_WALL - LINK - _SKIN or state[TIP_Y] < LINK + _SKIN - INNER_WALL
    is_wedged = _is_wedged(state, state[X] - x, state[Y] - y)
    if is_wedged:
        x, y = old_x, old_y
        state[VX] = state[VY] = state[SPIN] = 0
    if hits_wall or is_wedged or max(abs(state[X]), abs(state[Y])) > _REACH + SQUEEZE:
        _place_arm(state, old_shoulder, old_elbow)
        state[X], state[Y] = x, y
        state[SHOULDER_SPEED] = state[ELBOW_SPEED] = 0
        _meet_links(state, True)  # the ball still meets a stalled arm
        _meet_links(state, False)
    state[X], state[Y] = within(state[X], _REACH), within(state[Y], _REACH)
    ended = step_count >= params.steps
    return goal_reward(GOALS, state[X], state[Y]) if ended else 0.0, ended


@register_jitable
def _is_wedged(state: Array, push_x: float, push_y: float) -> bool:
    """Whether a link pushes the ball into a wall so squarely that friction lets it neither roll nor slide."""
    least = _SQUARE * math.sqrt(push_x * push_x + push_y * push_y)
    return (abs(state[X]) > _REACH and abs(push_x) > least) or (
        abs(state[Y]) > _REACH and abs(push_y) > least
    )


@register_jitable
def _place_arm(state: Array, shoulder: float, elbow: float) -> None:
    if shoulder != state[SHOULDER] or elbow != state[ELBOW]:
        state[SHOULDER], state[ELBOW] = shoulder, elbow
        state[ELBOW_X], state[ELBOW_Y] = (
            -UPPER_ARM * math.sin(shoulder),
            BASE_Y + UPPER_ARM * math.cos(shoulder),
        )
        state[TIP_X] = state[ELBOW_X] - FOREARM * math.sin(shoulder + elbow)
        state[TIP_Y] = state[ELBOW_Y] + FOREARM * math.cos(shoulder + elbow)


@register_jitable
def _meet_links(state: Array, by_velocity: bool) -> None:
    """Let each link, a rectangle, change the ball's velocity, or else push it out of the way."""
    for link in range(2):
        start_x, start_y = (state[ELBOW_X], state[ELBOW_Y]) if link else (0.0, BASE_Y)
        end, length = (TIP_X, FOREARM) if link else (ELBOW_X, UPPER_ARM)
        ux, uy = (state[end] - start_x) / length, (state[end + 1] - start_y) / length
        dx, dy = state[X] - start_x, state[Y] - start_y
        along, across = (
            min(max(dx * ux + dy * uy, -LINK * link), length + LINK),
            within(dy * ux - dx * uy, LINK),
        )
        px, py = start_x + along * ux - across * uy, start_y + along * uy + across * ux
        distance = math.sqrt((state[X] - px) ** 2 + (state[Y] - py) ** 2)
        if not 0 < distance < BALL + _SKIN + _TOUCH * by_velocity:
            continue
        nx, ny = (state[X] - px) / distance, (state[Y] - py) / distance
        if by_velocity:
            first, second = state[SHOULDER_SPEED], link * state[ELBOW_SPEED]
            _collide(
                state,
                nx,
                ny,
                -first * (py - BASE_Y) - second * (py - start_y),
                first * px + second * (px - start_x),
            )
        else:
            state[X], state[Y] = px + (BALL + _SKIN) * nx, py + (BALL + _SKIN) * ny


@register_jitable
def _collide(state: Array, nx: float, ny: float, surface_vx: float, surface_vy: float) -> None:
    """The impulse from a surface with this normal and velocity, which the light ball cannot move."""
    vx, vy = state[VX] - surface_vx, state[VY] - surface_vy
    approach = -(vx * nx + vy * ny)
    if approach <= 0:
        return
    push = approach * (1 + BOUNCE if approach > _SLOWEST_BOUNCE else 1.0)
    slip = vy * nx - vx * ny - BALL * state[SPIN]
    drag = within(-slip / 3, _FRICTION * push)  # two thirds of the change of slip go into a disc's spin
    state[VX] += push * nx - drag * ny
    state[VY] += push * ny + drag * nx
    state[SPIN] -= 2 * drag / BALL
