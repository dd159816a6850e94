"""The named fields of EnvPool's tasks, beyond the arrays of their observations."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.env import Field
from ...core.tree import Path
from ..gymnasium.minigrid import FIELDS as MINIGRID_FIELDS


@dataclass(frozen=True)
class Reading:
    """Where a field is: in one of the `info` arrays, or in some columns of an array of the observation."""

    field: Field
    info_key: str | None = None
    path: Path = ()
    columns: Any = ...


_METAWORLD = {
    "hand_position": Reading(Field("Position of the hand (m)", (3,)), columns=slice(0, 3)),
    "gripper": Reading(Field("Opening of the gripper, from 0 (closed) to 1 (open)"), columns=3),
    "object_position": Reading(Field("Position of the object or handle (m)", (3,)), columns=slice(4, 7)),
    "second_object_position": Reading(
        Field("Position of the second object (m); 0 in tasks with one", (3,)), columns=slice(11, 14)
    ),
    "goal_position": Reading(Field("Position of the goal (m)", (3,)), columns=slice(36, 39)),
}
_MINIGRID = {
    "agent_position": Reading(Field(*MINIGRID_FIELDS["agent_position"]), info_key="agent_pos"),
    "agent_direction": Reading(Field(*MINIGRID_FIELDS["agent_direction"]), path=("direction",)),
}
_DESCRIPTIONS = {"success": "1 when the task is solved, else 0"}
_BOOKKEEPING = {"env_id", "players", "elapsed_step", "task_id", "mission_id", "agent_pos"}


def task_readings(family: str, config: Mapping[str, Any], info: Mapping[str, Any]) -> dict[str, Reading]:
    readings = dict(_MINIGRID) if family == "minigrid" else {}
    if family == "mujoco.metaworld":
        readings |= _METAWORLD
        if config["partially_observable"]:
            del readings["goal_position"]
        if config["frame_stack"] > 1:
            readings = {name: Reading(old.field, columns=(-1, old.columns)) for name, old in readings.items()}
    for key, values in info.items():
        if key not in _BOOKKEEPING and isinstance(values, np.ndarray):
            readings[key] = Reading(Field(_DESCRIPTIONS.get(key, f"info[{key!r}]"), values.shape[1:]), key)
    return readings
