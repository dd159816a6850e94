"""A four-legged robot that follows a joystick."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.errors import ConfigError, did_you_mean
from ..parameters import bounds
from .body_fields import limb_fields, spatial_torso_fields
from .noise import Noise
from .state import Array, Quantity, State
from .task import MujocoTask, field

_PUSH_SECONDS = 0.1
_STANDING_SHARE = 0.1
"""The share of commands that are to stand still."""


class QuadrupedJoystick(MujocoTask):
    """Trot at a commanded velocity and rate of turning, on uncertain physics and against pushes.

    It runs any model that has a free joint, then joints with one position servo each, and a `home` keyframe.
    """

    name = "QuadrupedJoystick-v0"
    arrays = ("xmat", "geom_xpos", "geom_touches_ground", "actuator_force")
    logged_fields = ("tracking_error", "turning_error")
    xml_file = "assets/quadruped.xml"
    frame_skip = 2
    reset_noise_scale = 0.1
    parameters = {  # noqa: RUF012 (each task gets a copy)
        "mass": (0.7, 1.3),
        "friction": (0.7, 1.3),
        "max_speed": 1.0,  # m/s forwards or backwards, and half of it sideways
        "max_turning": 1.0,  # rad/s
        "push_speed": (0.0, 1.0),  # m/s that a push would add to the model's own mass
        "delay": 0.0,  # the share of a step by which actions come late
    }
    # Velocity, angular velocity, gravity, joint angles and joint speeds; the rest is known exactly.
    observation_noise = (0.05,) * 3 + (0.1,) * 3 + (0.02,) * 3 + (0.01,) * 12 + (0.5,) * 12 + (0.0,) * 17

    feet: Sequence[str] = ("FL", "FR", "RL", "RR")
    """The geoms of the front left, front right, rear left and rear right foot."""
    action_scale: float = 0.5
    """How far an action of 1 moves a servo's target from the home pose (rad)."""
    stride_seconds: float = 0.32
    leg_lift: float = 0.08
    """How far the targets draw a foot up in mid-swing (m). With 0, the policy must lift the feet itself."""
    command_seconds_range: tuple[float, float] = (3.0, 7.0)
    push_seconds_range: tuple[float, float] = (2.0, 6.0)
    """The time between pushes."""

    def setup(self, model: Any) -> None:
        keyframe = self.find_keyframe(model)
        joints = list(range(1, 13))
        if (model.nq, model.nv, model.actuator_trnid[:, 0].tolist()) != (19, 18, joints) or keyframe < 0:
            raise ConfigError(
                f"{self.title} needs a model with a free joint and then 12 hinges, a position servo for each "
                f"hinge in the same order, and a keyframe to start from. {self.xml_file} is not one."
            )
        geoms = [model.geom(index).name for index in range(model.ngeom)]
        if len(self.feet) != 4 or not all(foot in geoms for foot in self.feet):
            hint = "".join(did_you_mean(str(foot), geoms) for foot in self.feet if foot not in geoms)
            raise ConfigError(f"feet must name four geoms of {self.xml_file}, got {self.feet!r}.{hint}")
        low, high = bounds("parameters.delay", self.parameters.get("delay"))
        if low < 0 or high > 1:
            raise ConfigError(
                f"parameters.delay is a share of one step, from 0 to 1; got {low:g} to {high:g}."
            )
        self._feet = np.array([geoms.index(foot) for foot in self.feet])
        self._foot_radii = model.geom_size[self._feet, 0].copy()
        self._home_height = float(model.key_qpos[keyframe, 2])
        self._home_angles = model.key_qpos[keyframe, 7:].copy()
        torso = model.body(model.jnt_bodyid[0])
        self._torso, self._mass = int(torso.id), float(torso.subtreemass[0])
        self._home_feet, self._lift_angles = _leg_geometry(model, keyframe, self._feet)

    def model_fields(self, model: Any) -> dict[str, Quantity]:
        return spatial_torso_fields() | limb_fields(model, 7, 6, {})

    def initial_state(self, qpos: Array, qvel: Array, noise: Noise) -> tuple[Array, Array]:
        scale = self.reset_noise_scale
        qpos[:, 7:] += noise.uniform(-scale, scale, 12)
        return qpos, qvel + noise.uniform(-scale, scale, 18)

    def initial_task_state(self, state: State, noise: Noise) -> dict[str, Array]:
        return self._new_command(state, noise) | self._new_push(state, noise)

    def next_task_state(self, state: State, noise: Noise) -> dict[str, Array]:
        command_is_over = state.time >= state.command_end
        push_is_over = state.time >= state.push_start + _PUSH_SECONDS
        return {
            **_where_due(state, command_is_over, self._new_command(state, noise)),
            **_where_due(state, push_is_over, self._new_push(state, noise)),
        }

    def action_to_ctrl(self, state: State, action: Array) -> Array:
        delayed = action + state.delay[:, None] * (state.action - action)
        lifts = self.leg_lift * self._leg_clocks(state)[..., 0].clip(0, None)
        stepping = state.constant(self._home_angles) + lifts @ state.constant(self._lift_angles)
        return stepping + self.action_scale * delayed

    def applied_forces(self, state: State) -> dict[Any, Array]:
        return {self._torso: state.push_force}

    def observation(self, state: State) -> Array:
        senses = [state.local_velocity, state.torso_angular_velocity, state.gravity_direction]
        joints = [state.joint_angles - state.constant(self._home_angles), state.joint_speeds]
        return state.xp.concatenate([*senses, *joints, state.action, state.command, state.gait_clock], axis=1)

    def reward(self, state: State) -> dict[str, Array]:
        xp = state.xp
        misplacement = _squared(state.foot_positions[..., :2] - self._trot_places(state)).sum(1)
        return {
            "tracking": 3.0 * xp.exp(-state.tracking_error / 0.6),
            "turning": xp.exp(-state.turning_error / 0.5),
            "gait": xp.exp(-misplacement / 0.03),
            "tilt": -4.0 * _squared(state.gravity_direction[:, :2]),
            "bounce": -0.5 * state.z_velocity**2 - 0.02 * _squared(state.torso_angular_velocity[:, :2]),
            "height": -50.0 * (state.torso_height - self._home_height) ** 2,
            "effort": -1e-4 * _squared(state.actuator_force),
            "action_rate": -0.02 * _squared(state.action - state.previous.action),
        }

    def terminated(self, state: State) -> Array:
        """The torso tilts by over 60°, or sinks below 45% of its standing height."""
        return (state.gravity_direction[:, 2] > -0.5) | (state.torso_height < 0.45 * self._home_height)

    @field("Velocity of the torso along its own forward, left and up axes (m/s)")
    def local_velocity(self, state: State) -> Array:
        return self._in_torso_axes(state, state.qvel[:, None, :3])[:, 0]

    @field("The downward direction in the torso's forward, left and up axes, as a unit vector")
    def gravity_direction(self, state: State) -> Array:
        return -state.xmat[:, self._torso, 6:]

    @field("Distance of the forward and sideways velocity from the command that was acted on (m/s)")
    def tracking_error(self, state: State) -> Array:
        return state.xp.sqrt(_squared(state.local_velocity[:, :2] - state.previous.command[:, :2]))

    @field("Distance of the rate of turning from the command that was acted on (rad/s)")
    def turning_error(self, state: State) -> Array:
        return abs(state.torso_angular_velocity[:, 2] - state.previous.command[:, 2])

    @field("Sine and cosine of the phase of the stride; both 0 while the command is to stand")
    def gait_clock(self, state: State) -> Array:
        phase = state.time * (math.tau / self.stride_seconds)
        return state.xp.stack([state.xp.sin(phase), state.xp.cos(phase)], 1) * state.command.any(1)[:, None]

    @field("Height above the ground of the front left, front right, rear left and rear right foot (m)")
    def foot_heights(self, state: State) -> Array:
        return state.geom_xpos[:, state.constant(self._feet), 2] - state.constant(self._foot_radii)

    @field("Position of each foot along the torso's forward, left and up axes (m)")
    def foot_positions(self, state: State) -> Array:
        feet = state.geom_xpos[:, state.constant(self._feet)]
        return self._in_torso_axes(state, feet - state.xpos[:, self._torso, None])

    @field("For each foot, 1 if it touches the ground, else 0")
    def foot_contacts(self, state: State) -> Array:
        return state.geom_touches_ground[:, state.constant(self._feet)]

    @field("The force that pushes the torso during the next step, in the world's axes (N)")
    def push_force(self, state: State) -> Array:
        return state.push * (state.time >= state.push_start)[:, None] * (self._mass / _PUSH_SECONDS)

    def _in_torso_axes(self, state: State, vectors: Array) -> Array:
        return vectors @ state.xmat[:, self._torso].reshape(-1, 3, 3)

    def _leg_clocks(self, state: State) -> Array:
        """`gait_clock` for each leg, which swings while its sine is positive. Diagonal legs go together."""
        return state.gait_clock[:, None] * state.constant([[1.0], [-1.0], [-1.0], [1.0]])

    def _trot_places(self, state: State) -> Array:
        """Where the feet are, in the torso's axes, in an even trot at the commanded velocity."""
        home, command = state.constant(self._home_feet), state.command[:, None]
        around = state.xp.stack([-home[:, 1], home[:, 0]], 1)
        half_step = (command[..., :2] + command[..., 2:] * around) * (self.stride_seconds / 4)
        return home - half_step * self._leg_clocks(state)[..., 1:]

    def _new_command(self, state: State, noise: Noise) -> dict[str, Array]:
        xp = state.xp
        forward, sideways, turning, standing = noise.uniform(-1.0, 1.0, 4).T
        speed = state.max_speed / xp.hypot(forward, sideways / 2).clip(1, None)
        command = xp.stack([speed * forward, speed * sideways / 2, state.max_turning * turning], 1)
        return {
            "command": command * (abs(standing) > _STANDING_SHARE)[:, None],
            "command_end": state.time + noise.uniform(*self.command_seconds_range, 1)[:, 0],
        }

    def _new_push(self, state: State, noise: Noise) -> dict[str, Array]:
        xp, angle = state.xp, noise.uniform(0.0, math.tau, 1)[:, 0]
        return {
            "push": state.push_speed[:, None] * xp.stack([xp.cos(angle), xp.sin(angle), 0 * angle], 1),
            "push_start": state.time + noise.uniform(*self.push_seconds_range, 1)[:, 0],
        }


def _where_due(state: State, due: Array, new: dict[str, Array]) -> dict[str, Array]:
    return {
        name: state.xp.where(due if value.ndim == 1 else due[:, None], value, getattr(state, name))
        for name, value in new.items()
    }


def _leg_geometry(model: Any, keyframe: int, feet: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At home, each foot's x and y from the torso, and how the joints turn to lift it (rad/m)."""
    import mujoco

    data, jacobians = mujoco.MjData(model), np.zeros((len(feet), 3, model.nv))
    mujoco.mj_resetDataKeyframe(model, data, keyframe)
    mujoco.mj_forward(model, data)
    for foot, jacobian in zip(feet, jacobians, strict=True):
        mujoco.mj_jacGeom(model, data, jacobian, None, foot)
    torso = data.body(model.jnt_bodyid[0])
    places = (data.geom_xpos[feet] - torso.xpos) @ torso.xmat.reshape(3, 3)
    return places[:, :2], np.linalg.pinv(jacobians[..., 6:])[..., 2]


def _squared(vectors: Array) -> Array:
    return (vectors * vectors).sum(-1)
