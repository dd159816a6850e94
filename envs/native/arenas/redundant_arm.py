"""A planar arm of twenty joints uncurls between four walls."""

import math

import numpy as np
from gymnasium import spaces
from numba.extending import register_jitable

from ...arenas import REDUNDANT_ARM
from ..task import Array, StateField, Task
from .common import Horizon, arena_task, goal_reward, within
from .rendering import BLUE, GREY, capsules

_JOINTS, _LINK, _SECONDS = 20, 0.05, 0.01
_CLOSEST_JOINTS = 0.0475  # as the sum of the distances along both axes
ANGLES, SPEEDS, TRIED_ANGLES, TRIED_X, TRIED_Y, TIP = 0, 20, 40, 60, 81, 102
_GOALS = np.array(REDUNDANT_ARM.goals)


@register_jitable
def _reset(state: Array, params: Horizon, rng: Array) -> None:
    for joint in range(_JOINTS):
        angle = math.pi / 5 + (math.pi / 20 - math.pi / 5) * joint / (_JOINTS - 1)
        state[ANGLES + joint] = state[TRIED_ANGLES + joint] = angle
        state[SPEEDS + joint] = 0
    _fits(state)
    state[TIP], state[TIP + 1] = state[TRIED_X + _JOINTS], state[TRIED_Y + _JOINTS]


@register_jitable
def _step(state: Array, action: Array, step_count: int, params: Horizon, rng: Array) -> tuple[float, bool]:
    for joint in range(_JOINTS):
        # Two substeps, in each of which the speed becomes the mean speed over that substep.
        gain, speed = within(float(action[joint]), 1.0) * _SECONDS / 2, state[SPEEDS + joint]
        state[TRIED_ANGLES + joint] = state[ANGLES + joint] + _SECONDS * (2 * speed + 3 * gain)
        state[SPEEDS + joint] = speed + 2 * gain
    is_allowed = _fits(state)
    x, y = state[TRIED_X + _JOINTS], state[TRIED_Y + _JOINTS]
    if is_allowed:
        for joint in range(_JOINTS):
            state[ANGLES + joint] = state[TRIED_ANGLES + joint]
        state[TIP], state[TIP + 1] = x, y
    ended = not is_allowed or step_count >= params.steps
    return goal_reward(_GOALS, state[TIP], state[TIP + 1]) if ended else 0.0, ended


@register_jitable
def _fits(state: Array) -> bool:
    """Lay out the tried angles. False if a joint leaves the square, enters a wall or meets another."""
    xs, ys = state[TRIED_X:TRIED_Y], state[TRIED_Y:TIP]
    x, y, heading = 0.5, 0.5, math.pi / 2
    xs[0], ys[0] = x, y
    faults = 0
    for joint in range(_JOINTS):
        heading += state[TRIED_ANGLES + joint]
        x, y = x + _LINK * math.cos(heading), y + _LINK * math.sin(heading)
        xs[joint + 1], ys[joint + 1] = x, y
        near, far = min(abs(x - 0.5), abs(y - 0.5)), max(abs(x - 0.5), abs(y - 0.5))
        faults += far > 0.5 or (near <= 0.01 and far >= 0.3)
    for joint in range(2, _JOINTS + 1):
        for other in range(joint - 1):
            faults += abs(xs[joint] - xs[other]) + abs(ys[joint] - ys[other]) < _CLOSEST_JOINTS
    return faults == 0


@register_jitable
def _observe(state: Array, params: Horizon, obs: tuple[Array, ...]) -> None:
    for joint in range(_JOINTS):
        obs[0][joint] = state[ANGLES + joint] * (1 / math.pi)


def _shapes(states: Array) -> Array:
    headings = math.pi / 2 + states[:, ANGLES:SPEEDS].cumsum(1)
    links = _LINK * np.stack([np.cos(headings), np.sin(headings)], axis=2)
    ends = 0.5 + links.cumsum(1)
    arm, tip = capsules(ends - links, ends, 0.01, GREY), capsules(ends[:, -1:], ends[:, -1:], 0.03, BLUE)
    return np.concatenate([arm, tip], axis=1)


def redundant_arm(env_id: str, max_steps: int | None = None) -> Task:
    return arena_task(
        REDUNDANT_ARM,
        _shapes,
        max_steps or 100,
        name=env_id,
        reset=_reset,
        step=_step,
        observe=_observe,
        observation_space=spaces.Box(-1, 1, (_JOINTS,), np.float32),
        action_space=spaces.Box(-1, 1, (_JOINTS,), np.float32),
        state_size=TIP + 2,
        fields={
            "position": StateField(
                "The arm's tip, right and up from the bottom left corner, from 0 to 1",
                lambda state: state[:, TIP:],
                (2,),
            ),
            "joint_angles": StateField(
                "Each link's bend from the one before, anticlockwise (rad)",
                lambda state: state[:, ANGLES:SPEEDS],
                (_JOINTS,),
            ),
        },
        render_fps=50,
    )
