"""Environments written once as plain functions, and compiled by numba for the CPU and for CUDA."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import numpy as np
import torch

from ...core.env import Env, Seed
from ...core.errors import ConfigError, did_you_mean
from ...core.settings import Range, checked
from . import arenas, bandits, classic, noisy_rooms
from .driver import NativeEnv
from .grid import catalog
from .task import Task

__all__ = ["make_native", "supports", "task_ids"]

_BUILDERS: dict[str, Callable[..., Task]] = {
    **classic.TASKS,
    **catalog.TASKS,
    **arenas.TASKS,
    **bandits.TASKS,
    **noisy_rooms.TASKS,
}
"""Each takes the id, then the keyword arguments of the reference that it implements."""

_Limit = Annotated[int, Range(1, 2**63 - 1)]
_KINDS: dict[str, tuple[Any, tuple[Any, ...]]] = {
    "max_episode_steps": (_Limit, (None, -1)),
    "max_steps": (_Limit, (None,)),
    "arms": (Annotated[int, Range(2, 1000)], ()),
    "full_view": (bool, ()),
    "noisy_tv": (bool, ("remote",)),
    "g": (float, ()),
    "goal_velocity": (float, ()),
    "sutton_barto_reward": (bool, (0, 1)),
}
"""Each argument's type, and the other values that the reference takes for it."""


def task_ids() -> list[str]:
    return list(_BUILDERS)


def supports(env_id: str, env_kwargs: Mapping[str, Any] | None) -> str | None:
    """None if this backend implements `env_id` with these arguments; otherwise the reason why not."""
    try:
        _checked_options(env_id, env_kwargs)
    except ConfigError as error:
        return str(error).rstrip(".")
    return None


def make_native(
    env_id: str, *, num_envs: int, seed: Seed, device: torch.device, env_kwargs: Mapping[str, Any] | None
) -> Env:
    if reason := supports(env_id, env_kwargs):
        hint = "" if env_id in _BUILDERS else did_you_mean(env_id, _BUILDERS)
        raise ConfigError(f"The native backend cannot be used: {reason}.{hint}")
    options = _checked_options(env_id, env_kwargs)
    limit = options.pop("max_episode_steps", None)
    task = _BUILDERS[env_id](env_id, **options)
    if limit is not None:
        # As in gymnasium.make, this replaces the registered limit, but some tasks also end by themselves.
        limits = [] if limit == -1 else [int(limit)]
        if env_id not in classic.TASKS and task.max_episode_steps:
            limits.append(task.max_episode_steps)
        task = dataclasses.replace(task, max_episode_steps=min(limits, default=None))
    return NativeEnv(task, num_envs=num_envs, seed=seed, device=device, env_kwargs=env_kwargs)


def _checked_options(env_id: str, env_kwargs: Mapping[str, Any] | None) -> dict[str, Any]:
    if env_id not in _BUILDERS:
        raise ConfigError(f"there is no native version of {env_id}")
    accepted = [*list(inspect.signature(_BUILDERS[env_id]).parameters)[1:], "max_episode_steps"]
    options = dict(env_kwargs or {})
    for key, value in options.items():
        if key not in accepted:
            listed = " and ".join(filter(None, (", ".join(accepted[:-1]), accepted[-1])))
            raise ConfigError(f"the native {env_id} takes {listed}, not {key}")
        kind, others = _KINDS[key]
        options[key] = value if np.ndim(value) == 0 and value in others else checked(key, value, kind)
    return options
