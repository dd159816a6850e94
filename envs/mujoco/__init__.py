"""Batched MuJoCo: Gymnasium's locomotion tasks and your own models, on CPU threads or in MuJoCo Warp."""

import importlib.util
from collections.abc import Mapping
from typing import Any

import torch

from ...core.env import Env, Seed
from ...core.errors import ConfigError, did_you_mean, missing_extra
from .library import quiet_mujoco
from .locomotion import TASKS as LOCOMOTION
from .maze_ant import MazeAnt
from .noise import Noise
from .quadruped import QuadrupedJoystick
from .state import State
from .task import MujocoTask, field

__all__ = [
    "MujocoTask",
    "Noise",
    "QuadrupedJoystick",
    "State",
    "field",
    "is_task",
    "make_mujoco",
    "make_warp",
    "quiet_mujoco",
    "supports",
    "task_ids",
]

TASKS: dict[str, type[MujocoTask]] = {
    **LOCOMOTION,
    MazeAnt.name: MazeAnt,
    QuadrupedJoystick.name: QuadrupedJoystick,
}
BATCHED_ONLY_SETTINGS = (
    *("parameters", "curriculum", "observation_noise", "observation_history", "start_keyframe"),
    *("max_contacts", "max_constraints"),
)
"""What our locomotion tasks take and Gymnasium's do not."""
TaskSource = str | MujocoTask | type[MujocoTask]


def task_ids() -> list[str]:
    return list(TASKS)


def is_task(source: object) -> bool:
    """Whether `source` is a `MujocoTask` or a subclass of it."""
    return isinstance(source, MujocoTask) or (isinstance(source, type) and issubclass(source, MujocoTask))


def supports(env_id: TaskSource, env_kwargs: Mapping[str, Any] | None = None) -> str | None:
    """None if the batched MuJoCo backends implement this task with these arguments, else the reason."""
    try:
        _configure(env_id, env_kwargs)
    except ConfigError as error:
        return str(error)
    return None


def make_mujoco(
    env_id: TaskSource,
    *,
    num_envs: int,
    seed: Seed,
    device: torch.device,
    env_kwargs: Mapping[str, Any] | None = None,
) -> Env:
    """Environments whose physics runs on CPU threads. Their results are delivered on `device`."""
    from .threaded import ThreadedEnv

    return ThreadedEnv(_configure(env_id, env_kwargs), num_envs, seed, device, env_kwargs or {})


def make_warp(
    env_id: TaskSource,
    *,
    num_envs: int,
    seed: Seed,
    device: torch.device,
    env_kwargs: Mapping[str, Any] | None = None,
) -> Env:
    """Environments whose physics runs in MuJoCo Warp on `device`."""
    task = _configure(env_id, env_kwargs)
    if importlib.util.find_spec("mujoco_warp") is None:
        raise missing_extra("backend=warp", "warp")
    from .warp_env import WarpEnv

    return WarpEnv(task, num_envs, seed, device, env_kwargs or {})


def _configure(source: TaskSource, env_kwargs: Mapping[str, Any] | None) -> MujocoTask:
    if isinstance(source, str) and source in TASKS:
        source = TASKS[source]
    if isinstance(source, str) or not is_task(source):
        raise ConfigError(f"{source} is not a batched MuJoCo task.{did_you_mean(str(source), TASKS)}")
    task = source if isinstance(source, MujocoTask) else source()
    return task.with_settings(**(env_kwargs or {}))
