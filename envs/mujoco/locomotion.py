"""Gymnasium's v5 locomotion tasks. Settings and `info` fields keep Gymnasium's names and defaults."""

import math
from pathlib import Path
from typing import Any, ClassVar

import gymnasium

from ...core.errors import ConfigError
from .body_fields import limb_fields, planar_torso_fields, spatial_torso_fields, swimming_torso_fields
from .noise import Noise
from .state import Array, Quantity, State
from .task import MujocoTask, field

Range = tuple[float, float]


class Locomotion(MujocoTask):
    """Move along x, at a cost for effort."""

    position_size: ClassVar[int] = 1
    """How many leading entries of `qpos` say where on the ground the robot is."""
    feet: ClassVar[dict[str, str]] = {}
    """Each foot's name in the fields, and one of its geoms."""

    forward_reward_weight: float = 1.0
    ctrl_cost_weight: float = 1e-3
    exclude_current_positions_from_observation: bool = True

    def model_path(self) -> Path:
        if isinstance(self.xml_file, str) and not self.xml_file.startswith(("/", ".", "~")):
            bundled = Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets" / self.xml_file
            if bundled.is_file():
                return bundled
        return super().model_path()

    def model_fields(self, model: Any) -> dict[str, Quantity]:
        return planar_torso_fields() | limb_fields(model, 3, 3, self.feet)

    def observation(self, state: State) -> Array:
        skipped = self.position_size if self.exclude_current_positions_from_observation else 0
        return state.xp.concatenate([state.qpos[:, skipped:], *self.senses(state)], axis=1)

    def senses(self, state: State) -> list[Array]:
        """What follows the positions in an observation."""
        return [state.qvel]

    def reward(self, state: State) -> Array:
        return state.reward_forward + state.reward_ctrl

    @field("Position along the forward axis (m)")
    def x_position(self, state: State) -> Array:
        return state.qpos[:, 0]

    @field("Forward velocity over the last step (m/s)")
    def x_velocity(self, state: State) -> Array:
        return (state.qpos[:, 0] - state.previous.qpos[:, 0]) / state.dt

    @field("The task's reward for forward velocity")
    def reward_forward(self, state: State) -> Array:
        return self.forward_reward_weight * state.x_velocity

    @field("The task's penalty on the sum of squared actions (at most 0)")
    def reward_ctrl(self, state: State) -> Array:
        return -self.ctrl_cost_weight * (state.ctrl * state.ctrl).sum(1)


class Upright(Locomotion):
    """A robot that is rewarded for staying healthy, and whose episode ends when it does not."""

    healthy_reward: float = 1.0
    terminate_when_unhealthy: bool = True

    def reward(self, state: State) -> Array:
        return state.reward_forward + state.reward_survive + state.reward_ctrl

    def terminated(self, state: State) -> Array | None:
        """`is_healthy` becomes 0."""
        return ~state.is_healthy if self.terminate_when_unhealthy else None

    @field("The task's reward for being healthy")
    def reward_survive(self, state: State) -> Array:
        return self.healthy_reward * state.is_healthy


class Roaming(Locomotion):
    """A robot that can also move sideways."""

    position_size = 2

    def tracked_point(self, state: State) -> Array:
        """The point whose velocity is rewarded: x and y."""
        return state.qpos[:, :2]

    def x_velocity(self, state: State) -> Array:
        return (self.tracked_point(state)[:, 0] - self.tracked_point(state.previous)[:, 0]) / state.dt

    @field("Position along the sideways axis; left is positive (m)")
    def y_position(self, state: State) -> Array:
        return state.qpos[:, 1]

    @field("Sideways velocity over the last step; left is positive (m/s)")
    def y_velocity(self, state: State) -> Array:
        return (self.tracked_point(state)[:, 1] - self.tracked_point(state.previous)[:, 1]) / state.dt

    @field("Horizontal distance from the origin (m)")
    def distance_from_origin(self, state: State) -> Array:
        return state.xp.hypot(state.qpos[:, 0], state.qpos[:, 1])


class PlanarWalker(Upright):
    frame_skip = 4
    reset_noise_scale = 5e-3
    healthy_z_range: Range
    healthy_angle_range: Range

    def setup(self, model: Any) -> None:
        self._standing_height = float(model.qpos0[1])

    def senses(self, state: State) -> list[Array]:
        return [state.qvel.clip(-10.0, 10.0)]

    @field("Height of the torso above its height in the starting pose (m)")
    def z_distance_from_origin(self, state: State) -> Array:
        return state.qpos[:, 1] - self._standing_height

    @field("1 while the torso's height and angle are within the healthy ranges, else 0")
    def is_healthy(self, state: State) -> Array:
        height, angle = state.qpos[:, 1], state.qpos[:, 2]
        return _inside(height, self.healthy_z_range) & _inside(angle, self.healthy_angle_range)


class Hopper(PlanarWalker):
    name = "Hopper-v5"
    feet: ClassVar = {"foot": "foot_geom"}
    xml_file = "hopper.xml"
    healthy_z_range = (0.7, math.inf)
    healthy_angle_range = (-0.2, 0.2)
    healthy_state_range: Range = (-100.0, 100.0)

    def is_healthy(self, state: State) -> Array:
        motion = state.xp.concatenate([state.qpos[:, 2:], state.qvel], axis=1)
        return super().is_healthy(state) & _inside(motion, self.healthy_state_range).all(1)


class Walker2d(PlanarWalker):
    name = "Walker2d-v5"
    feet: ClassVar = {"right_foot": "foot_geom", "left_foot": "foot_left_geom"}
    xml_file = "walker2d_v5.xml"
    healthy_z_range = (0.8, 2.0)
    healthy_angle_range = (-1.0, 1.0)


class HalfCheetah(Locomotion):
    name = "HalfCheetah-v5"
    feet: ClassVar = {"back_foot": "bfoot", "front_foot": "ffoot"}
    xml_file = "half_cheetah.xml"
    frame_skip = 5
    ctrl_cost_weight = 0.1
    reset_noise_scale = 0.1

    def initial_state(self, qpos: Array, qvel: Array, noise: Noise) -> tuple[Array, Array]:
        return _with_normal_velocities(qpos, qvel, noise, self.reset_noise_scale)


class Swimmer(Roaming):
    name = "Swimmer-v5"
    xml_file = "swimmer.xml"
    frame_skip = 4
    ctrl_cost_weight = 1e-4
    reset_noise_scale = 0.1

    def model_fields(self, model: Any) -> dict[str, Quantity]:
        return swimming_torso_fields() | limb_fields(model, 3, 3, {})


class SpatialWalker(Upright, Roaming):
    frame_skip = 5
    contact_cost_weight: float
    healthy_z_range: Range
    include_cfrc_ext_in_observation: bool = True

    def model_fields(self, model: Any) -> dict[str, Quantity]:
        return spatial_torso_fields() | limb_fields(model, 7, 6, self.feet)

    def reward(self, state: State) -> Array:
        return state.reward_forward + state.reward_survive + (state.reward_ctrl + state.reward_contact)


class Ant(SpatialWalker):
    name = "Ant-v5"
    arrays = ("cfrc_ext",)
    # Named by where they stand when the ant faces along x, which the model's own names do not follow.
    feet: ClassVar = {
        "front_left_foot": "left_ankle_geom",
        "back_left_foot": "right_ankle_geom",
        "back_right_foot": "third_ankle_geom",
        "front_right_foot": "fourth_ankle_geom",
    }
    xml_file = "ant.xml"
    ctrl_cost_weight = 0.5
    contact_cost_weight = 5e-4
    healthy_z_range = (0.2, 1.0)
    reset_noise_scale = 0.1
    contact_force_range: Range = (-1.0, 1.0)
    main_body: int | str = 1

    def setup(self, model: Any) -> None:
        try:
            self._main_body = int(model.body(self.main_body).id)
        except (KeyError, IndexError, TypeError):
            raise ConfigError(f"main_body={self.main_body!r} is not a body of {self.xml_file}.") from None

    def initial_state(self, qpos: Array, qvel: Array, noise: Noise) -> tuple[Array, Array]:
        return _with_normal_velocities(qpos, qvel, noise, self.reset_noise_scale)

    def tracked_point(self, state: State) -> Array:
        return state.xpos[:, self._main_body]

    def senses(self, state: State) -> list[Array]:
        if not self.include_cfrc_ext_in_observation:
            return [state.qvel]
        return [state.qvel, _without_world(state.cfrc_ext).clip(*self.contact_force_range)]

    @field("1 while the torso's height is within the healthy range, else 0")
    def is_healthy(self, state: State) -> Array:
        low, high = self.healthy_z_range
        return (state.qpos[:, 2] >= low) & (state.qpos[:, 2] <= high)

    @field("The task's penalty on the sum of squared, clipped contact forces (at most 0)")
    def reward_contact(self, state: State) -> Array:
        return -self.contact_cost_weight * (state.cfrc_ext.clip(*self.contact_force_range) ** 2).sum((1, 2))


class Humanoid(SpatialWalker):
    name = "Humanoid-v5"
    arrays = ("xipos", "cinert", "cvel", "qfrc_actuator", "cfrc_ext", "ten_length", "ten_velocity")
    feet: ClassVar = {"right_foot": "right_foot", "left_foot": "left_foot"}
    xml_file = "humanoid.xml"
    forward_reward_weight = 1.25
    ctrl_cost_weight = 0.1
    contact_cost_weight = 5e-7
    healthy_reward = 5.0
    healthy_z_range = (1.0, 2.0)
    reset_noise_scale = 1e-2
    contact_cost_range: Range = (-math.inf, 10.0)
    include_cinert_in_observation: bool = True
    include_cvel_in_observation: bool = True
    include_qfrc_actuator_in_observation: bool = True

    def setup(self, model: Any) -> None:
        self._mass_shares = (model.body_mass / model.body_mass.sum())[:, None]

    def tracked_point(self, state: State) -> Array:
        return (state.xipos * state.constant(self._mass_shares)).sum(1)

    def senses(self, state: State) -> list[Array]:
        optional = [
            (self.include_cinert_in_observation, _without_world(state.cinert)),
            (self.include_cvel_in_observation, _without_world(state.cvel)),
            (self.include_qfrc_actuator_in_observation, state.qfrc_actuator[:, 6:]),
            (self.include_cfrc_ext_in_observation, _without_world(state.cfrc_ext)),
        ]
        return [state.qvel, *(part for included, part in optional if included)]

    @field("1 while the torso's height is within the healthy range, else 0")
    def is_healthy(self, state: State) -> Array:
        return _inside(state.qpos[:, 2], self.healthy_z_range)

    @field("The task's penalty on the sum of squared contact forces (at most 0)")
    def reward_contact(self, state: State) -> Array:
        return -(self.contact_cost_weight * (state.cfrc_ext**2).sum((1, 2))).clip(*self.contact_cost_range)

    @field("Length of each hip-to-knee tendon, a difference of two joint angles (rad)")
    def tendon_length(self, state: State) -> Array:
        return state.ten_length

    @field("Rate of change of each tendon's length (rad/s)")
    def tendon_velocity(self, state: State) -> Array:
        return state.ten_velocity


def _inside(values: Array, bounds: Range) -> Array:
    return (values > bounds[0]) & (values < bounds[1])


def _without_world(per_body: Array) -> Array:
    return per_body[:, 1:].reshape(len(per_body), -1)


def _with_normal_velocities(qpos: Array, qvel: Array, noise: Noise, scale: float) -> tuple[Array, Array]:
    return qpos + noise.uniform(-scale, scale, qpos.shape[1]), qvel + noise.normal(scale, qvel.shape[1])


TASKS: dict[str, type[MujocoTask]] = {
    task.name: task for task in (Hopper, Walker2d, HalfCheetah, Ant, Humanoid, Swimmer)
}
