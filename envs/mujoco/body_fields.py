"""The fields that describe a walking robot's torso, joints and feet."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .model_fields import entry
from .state import Array, Quantity, State

_TORSO = 1


def planar_torso_fields() -> dict[str, Quantity]:
    """For a robot whose first joints slide along x, slide along z and turn about y."""
    return {
        "torso_height": Quantity("Height of the torso above the ground (m)", lambda s: s.xpos[:, _TORSO, 2]),
        "z_velocity": entry("Upward velocity of the torso (m/s)", "qvel", 1),
        "torso_angle": entry(
            "Pitch of the torso: 0 as it starts, positive tipping forward, 2π after a flip (rad)", "qpos", 2
        ),
        "torso_angular_velocity": entry("Rate of change of torso_angle (rad/s)", "qvel", 2),
    }


def swimming_torso_fields() -> dict[str, Quantity]:
    return {
        "torso_angle": entry("Heading of the front link: 0 along x, positive to the left (rad)", "qpos", 2),
        "torso_angular_velocity": entry("Rate of change of torso_angle (rad/s)", "qvel", 2),
    }


def spatial_torso_fields() -> dict[str, Quantity]:
    """For a robot whose first joint is free."""
    return {
        "torso_height": entry("Height of the torso above the ground (m)", "qpos", 2),
        "z_velocity": entry("Upward velocity of the torso (m/s)", "qvel", 2),
        "torso_orientation": Quantity("Orientation of the torso as a quaternion (w, x, y, z)", _orientation),
        "torso_upright": Quantity("Cosine of the torso's tilt: 1 upright, -1 upside down", _upright),
        "torso_heading": Quantity("Direction faced: 0 along x, positive to the left, ±π (rad)", _heading),
        "torso_angular_velocity": entry(
            "Angular velocity of the torso about its own forward, left and up axes (rad/s)",
            "qvel",
            slice(3, 6),
        ),
    }


def limb_fields(model: Any, root_nq: int, root_nv: int, feet: Mapping[str, str]) -> dict[str, Quantity]:
    """The joints after those of the torso, and the contacts of the feet whose geoms the model has."""
    joints = [model.joint(i).name or "unnamed" for i in range(model.njnt) if model.jnt_qposadr[i] >= root_nq]
    fields = {
        "joint_angles": entry(f"Angles of {', '.join(joints)} (rad)", "qpos", slice(root_nq, None)),
        "joint_speeds": entry("Rates of change of joint_angles (rad/s)", "qvel", slice(root_nv, None)),
    }
    geom_bodies = {model.geom(i).name: int(model.geom_bodyid[i]) for i in range(model.ngeom)}
    foot_bodies = {foot: geom_bodies[geom] for foot, geom in feet.items() if geom in geom_bodies}
    for foot, body in foot_bodies.items():
        text = f"1 if the {foot.replace('_', ' ')} touches the ground, else 0"
        fields[f"{foot}_touches_ground"] = entry(text, "touches_ground", body)
    if foot_bodies:
        others = np.setdiff1d(np.arange(1, model.nbody), list(foot_bodies.values()))
        fields["body_touches_ground"] = Quantity(
            "1 if any part other than a foot touches the ground, else 0",
            lambda state: state.touches_ground[:, state.constant(others)].sum(1) > 0,
        )
    return fields


def _orientation(state: State) -> Array:
    # The noise at a reset leaves the quaternion in qpos slightly off unit length.
    quaternion = state.qpos[:, 3:7]
    return quaternion / state.xp.sqrt((quaternion * quaternion).sum(1))[:, None]


def _upright(state: State) -> Array:
    _, x, y, _ = state.torso_orientation.T
    return 1 - 2 * (x * x + y * y)


def _heading(state: State) -> Array:
    w, x, y, z = state.torso_orientation.T
    return state.xp.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
