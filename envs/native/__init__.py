"""Environments written once as plain functions, and compiled by numba for the CPU and for CUDA."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import torch

from ...core.env import Env, Seed
from ...core.errors import ConfigError, did_you_mean
from . import arenas, classic
from .driver import NativeEnv
from .grid import catalog
from .task import Task

__all__ = ["make_native", "supports", "task_ids"]

_BUILDERS: dict[str, Callable[..., Task]] = {**classic.TASKS, **catalog.TASKS, **arenas.TASKS}
"""Each takes the id, then the keyword arguments of the reference that it implements."""


def _is_limit(value: Any) -> bool:
    return value is None or (
        isinstance(value, Integral) and not isinstance(value, bool) and 0 < int(value) < 2**63
    )


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


_CHECKS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "max_episode_steps": (lambda value: _is_limit(value) or value == -1, "a positive whole number or -1"),
    "max_steps": (_is_limit, "a positive whole number"),
    "g": (_is_number, "a finite number"),
    "goal_velocity": (_is_number, "a finite number"),
    "sutton_barto_reward": (lambda value: value in (True, False), "true or false"),
}


def task_ids() -> list[str]:
    return list(_BUILDERS)


def supports(env_id: str, env_kwargs: Mapping[str, Any] | None) -> str | None:
    """None if this backend implements `env_id` with these arguments; otherwise the reason why not."""
    if env_id not in _BUILDERS:
        return f"there is no native version of {env_id}"
    accepted = [*list(inspect.signature(_BUILDERS[env_id]).parameters)[1:], "max_episode_steps"]
    for key, value in (env_kwargs or {}).items():
        if key not in accepted:
            return f"the native {env_id} takes {' and '.join(accepted)}, not {key}"
        is_valid, expected = _CHECKS[key]
        if not is_valid(value):
            return f"{key} must be {expected}, got {value!r}"
    return None


def make_native(
    env_id: str, *, num_envs: int, seed: Seed, device: torch.device, env_kwargs: Mapping[str, Any] | None
) -> Env:
    if reason := supports(env_id, env_kwargs):
        hint = "" if env_id in _BUILDERS else did_you_mean(env_id, _BUILDERS)
        raise ConfigError(f"The native backend cannot be used: {reason}.{hint}")
    options = dict(env_kwargs or {})
    limit = options.pop("max_episode_steps", None)
    task = _BUILDERS[env_id](env_id, **options)
    if limit is not None:
        # As in gymnasium.make, this replaces the registered limit, but some tasks also end by themselves.
        limits = [] if limit == -1 else [int(limit)]
        if env_id not in classic.TASKS and task.max_episode_steps:
            limits.append(task.max_episode_steps)
        task = dataclasses.replace(task, max_episode_steps=min(limits, default=None))
    return NativeEnv(task, num_envs=num_envs, seed=seed, device=device, env_kwargs=env_kwargs)
