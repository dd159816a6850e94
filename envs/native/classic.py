"""Gymnasium's classic control tasks: CartPole, Pendulum and the two MountainCars."""

import functools
import math
import warnings
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numba.extending import register_jitable

from .rng import uniform
from .task import Array, StateField, Task


@register_jitable
def _clip(value: float, low: float, high: float) -> float:
    """Unlike min and max, this passes a NaN on, so that a diverged policy is noticed."""
    return low if value < low else high if value > high else value


@register_jitable
def _observe_state(state: Array, params: Any, obs: tuple[Array, ...]) -> None:
    for index in range(len(state)):
        obs[0][index] = state[index]


def _column(index: int, description: str) -> StateField:
    return StateField(description, lambda state: state[:, index])


def _box(low: list[float], high: list[float]) -> spaces.Box:
    return spaces.Box(np.array(low, np.float32), np.array(high, np.float32))


@functools.cache
def _reference(env_id: str) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # CartPole-v0 is "out of date"
        return gym.make(env_id, render_mode="rgb_array").unwrapped


def _render(env_id: str, state: Array) -> Array:
    reference = _reference(env_id)
    reference.state = state
    return np.array(reference.render())


# CartPole. The state is (position, velocity, angle, angular velocity).

_TRACK_LIMIT = 2.4
_ANGLE_LIMIT = math.radians(12)
_POLE_MASS, _TOTAL_MASS, _HALF_POLE = 0.1, 1.1, 0.5


class CartPoleParams(NamedTuple):
    upright_reward: float
    falling_reward: float


@register_jitable
def _reset_cart_pole(state: Array, params: CartPoleParams, rng: Array) -> None:
    for index in range(4):
        state[index] = uniform(rng, -0.05, 0.05)


@register_jitable
def _step_cart_pole(
    state: Array, action: int, step_count: int, params: CartPoleParams, rng: Array
) -> tuple[float, bool]:
    seconds, gravity, push = 0.02, 9.8, 20.0 * action - 10.0
    sin, cos, spin = math.sin(state[2]), math.cos(state[2]), state[3]
    drive = (push + _POLE_MASS * _HALF_POLE * spin * spin * sin) / _TOTAL_MASS
    inertia = _HALF_POLE * (4 / 3 - _POLE_MASS * cos * cos / _TOTAL_MASS)
    angular_acceleration = (gravity * sin - cos * drive) / inertia
    state[0] += seconds * state[1]
    state[1] += seconds * (drive - _POLE_MASS * _HALF_POLE * angular_acceleration * cos / _TOTAL_MASS)
    state[2] += seconds * spin
    state[3] += seconds * angular_acceleration
    fell = abs(state[0]) > _TRACK_LIMIT or abs(state[2]) > _ANGLE_LIMIT
    return params.falling_reward if fell else params.upright_reward, fell


def cart_pole(env_id: str, sutton_barto_reward: bool = False) -> Task:
    high = [2 * _TRACK_LIMIT, math.inf, 2 * _ANGLE_LIMIT, math.inf]
    return Task(
        name=env_id,
        reset=_reset_cart_pole,
        step=_step_cart_pole,
        observe=_observe_state,
        observation_space=_box([-bound for bound in high], high),
        action_space=spaces.Discrete(2),
        state_size=4,
        params=CartPoleParams(0.0, -1.0) if sutton_barto_reward else CartPoleParams(1.0, 1.0),
        max_episode_steps=200 if env_id == "CartPole-v0" else 500,
        fields={
            "cart_position": _column(0, "Cart position, right of centre; the episode ends beyond ±2.4 (m)"),
            "cart_velocity": _column(1, "Cart velocity, to the right (m/s)"),
            "pole_angle": _column(2, "Pole lean, to the right; the episode ends beyond ±0.209 (rad)"),
            "pole_angular_velocity": _column(3, "Rate of change of the pole's lean (rad/s)"),
        },
        render=functools.partial(_render, env_id),
        render_fps=50,
    )


# Pendulum. The state is (angle, angular velocity, last torque).


class PendulumParams(NamedTuple):
    gravity: float


@register_jitable
def _from_upright(angle: Any) -> Any:
    return (angle + math.pi) % (2 * math.pi) - math.pi


@register_jitable
def _reset_pendulum(state: Array, params: PendulumParams, rng: Array) -> None:
    state[0] = uniform(rng, -math.pi, math.pi)
    state[1] = uniform(rng, -1.0, 1.0)
    state[2] = 0.0


@register_jitable
def _step_pendulum(
    state: Array, action: Array, step_count: int, params: PendulumParams, rng: Array
) -> tuple[float, bool]:
    seconds, angle, spin, torque = 0.05, state[0], state[1], _clip(action[0], -2.0, 2.0)
    state[1] = _clip(spin + seconds * (1.5 * params.gravity * math.sin(angle) + 3 * torque), -8.0, 8.0)
    state[0] = angle + seconds * state[1]
    state[2] = torque
    return -(_from_upright(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2), False


@register_jitable
def _observe_pendulum(state: Array, params: PendulumParams, obs: tuple[Array, ...]) -> None:
    obs[0][0] = math.cos(state[0])
    obs[0][1] = math.sin(state[0])
    obs[0][2] = state[1]


def _render_pendulum(env_id: str, state: Array) -> Array:
    _reference(env_id).last_u = state[2] or None
    return _render(env_id, state[:2])


def pendulum(env_id: str, g: float = 10.0) -> Task:
    return Task(
        name=env_id,
        reset=_reset_pendulum,
        step=_step_pendulum,
        observe=_observe_pendulum,
        observation_space=_box([-1, -1, -8], [1, 1, 8]),
        action_space=_box([-2], [2]),
        state_size=3,
        params=PendulumParams(float(g)),
        max_episode_steps=200,
        fields={
            "angle": StateField(
                "Angle from upright, anticlockwise, from -π to π (rad)",
                lambda state: _from_upright(state[:, 0]),
            ),
            "angular_velocity": _column(1, "Angular velocity, anticlockwise, from -8 to 8 (rad/s)"),
            "torque": _column(2, "The torque last applied, from -2 to 2 (N m)"),
        },
        render=functools.partial(_render_pendulum, env_id),
    )


# MountainCar. The state is (position, velocity).

_LEFT_EDGE, _RIGHT_EDGE, _TOP_SPEED = -1.2, 0.6, 0.07


class MountainCarParams(NamedTuple):
    goal_position: float
    goal_velocity: float


@register_jitable
def _reset_car(state: Array, params: MountainCarParams, rng: Array) -> None:
    state[0] = uniform(rng, -0.6, -0.4)
    state[1] = 0.0


@register_jitable
def _drive(state: Array, thrust: float, params: MountainCarParams) -> bool:
    """Move the car, and say whether it has reached the flag."""
    velocity = _clip(state[1] + (thrust - 0.0025 * math.cos(3 * state[0])), -_TOP_SPEED, _TOP_SPEED)
    state[0] = _clip(state[0] + velocity, _LEFT_EDGE, _RIGHT_EDGE)
    state[1] = 0.0 if state[0] == _LEFT_EDGE and velocity < 0 else velocity
    return state[0] >= params.goal_position and state[1] >= params.goal_velocity


@register_jitable
def _step_car(
    state: Array, action: int, step_count: int, params: MountainCarParams, rng: Array
) -> tuple[float, bool]:
    return -1.0, _drive(state, 0.001 * (action - 1), params)


@register_jitable
def _step_continuous_car(
    state: Array, action: Array, step_count: int, params: MountainCarParams, rng: Array
) -> tuple[float, bool]:
    arrived = _drive(state, 0.0015 * _clip(action[0], -1.0, 1.0), params)
    return 100.0 * arrived - 0.1 * action[0] * action[
        0
    ], arrived  # Gymnasium charges for the unclipped action


def mountain_car(env_id: str, goal_velocity: float = 0.0) -> Task:
    continuous = "Continuous" in env_id
    flag = 0.45 if continuous else 0.5
    return Task(
        name=env_id,
        reset=_reset_car,
        step=_step_continuous_car if continuous else _step_car,
        observe=_observe_state,
        observation_space=_box([_LEFT_EDGE, -_TOP_SPEED], [_RIGHT_EDGE, _TOP_SPEED]),
        action_space=_box([-1], [1]) if continuous else spaces.Discrete(3),
        state_size=2,
        params=MountainCarParams(flag, float(goal_velocity)),
        max_episode_steps=999 if continuous else 200,
        fields={
            "position": _column(0, f"Horizontal position, from -1.2 to 0.6; the flag is at {flag} (m)"),
            "velocity": _column(1, "Horizontal velocity, from -0.07 to 0.07 (m/step)"),
            "height": StateField(
                "Height of the track under the car, from 0.1 to 1 (m)",
                lambda state: 0.55 + 0.45 * (3 * state[:, 0]).sin(),
            ),
        },
        render=functools.partial(_render, env_id),
    )


TASKS = {
    "CartPole-v0": cart_pole,
    "CartPole-v1": cart_pole,
    "Pendulum-v1": pendulum,
    "MountainCar-v0": mountain_car,
    "MountainCarContinuous-v0": mountain_car,
}
