"""Finding the joints that a pose puts outside their limits."""

from typing import Any

import numpy as np

_TOLERANCE = 0.05
"""The share of its range by which a joint may be outside it, as noise around a pose at the limit is."""


def joints_beyond_limits(model: Any, qpos: np.ndarray) -> list[str]:
    """Describe each such joint at its worst among the rows of `qpos`."""
    import mujoco

    found = []
    for joint in np.flatnonzero(model.jnt_limited):
        values, (low, high) = qpos[:, model.jnt_qposadr[joint]], model.jnt_range[joint]
        if model.jnt_type[joint] == int(mujoco.mjtJoint.mjJNT_BALL):
            values = 2 * np.arccos(np.abs(values).clip(0, 1))  # the angle of the quaternion
        excess = np.maximum(low - values, values - high)
        if excess.max() > _TOLERANCE * (high - low):
            name = model.joint(joint).name or f"joint {joint}"
            found.append(f"{name} at {values[excess.argmax()]:.2f}, not {low:.2f} to {high:.2f}")
    return found
