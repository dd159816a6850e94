"""`make`: checks its arguments and builds the batch.

Worker processes import this file, so torch and the backends are imported inside the functions.
"""

from __future__ import annotations

import functools
import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from ..core.errors import ConfigError
from ..core.host_memory import host_room
from ..core.settings import Range, Whole, checked
from . import registry
from .backend_choice import (
    backend_and_note,
    backend_package,
    fastest_backend,
    known_target,
    may_be_own_level,
    obstacle,
)
from .gymnasium.wrappers import KEY as WRAPPERS
from .gymnasium.wrappers import checked_wrappers
from .sources import Source, Target, is_mujoco_task

if TYPE_CHECKING:
    import torch

    from ..core.env import Env, Seed

logger = logging.getLogger("scoutrl")

MAX_ENVS = 2**24
_LEAST_BYTES = 4096  # what even the smallest environment of Gymnasium or EnvPool takes


def make(
    env: Source | VectorEnv[Any, Any, Any],
    num_envs: int = 1,
    *,
    seed: Seed = 0,
    device: str | torch.device = "cpu",
    backend: str = "auto",
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Any = None,
    workers: int = 0,
    quiet: bool = False,
) -> Env:
    """Build a batch of `num_envs` environments.

    `env` is a Gymnasium id, `module:Name`, a function or class that returns a Gymnasium environment, or a
    MuJoCo task class. `backend="auto"` picks the fastest one that implements the same task with these
    `env_kwargs`. `wrappers` go around each environment, the first innermost, and most need the
    gymnasium backend. `workers` spreads that backend over so many processes.
    `quiet` leaves out the line in the log.

    A Gymnasium environment that is already built is copied, with its arguments and wrappers.
    A Gymnasium `VectorEnv` that is already built becomes a batch of its own size, which closes it.
    """
    from . import own_levels
    from .device_choice import choose_device
    from .gymnasium.recipe import Recipe

    num_envs = checked("num_envs", num_envs, Annotated[int, Range(1, MAX_ENVS)])
    env, env_kwargs = task_arguments(env, env_kwargs, wrappers)
    if isinstance(env, VectorEnv):
        if num_envs not in (1, env.num_envs) or backend not in ("auto", "gymnasium") or env_kwargs or workers:
            raise ConfigError(
                f"env is a VectorEnv that is already built, with {env.num_envs} environments. "
                "Leave out num_envs, backend, env_kwargs, wrappers and workers."
            )
        return _adopt(env, seed, choose_device(device, "gymnasium"))
    workers = min(checked("workers", workers, Whole), num_envs)
    if workers and backend not in ("auto", "gymnasium"):
        raise ConfigError(f"workers is for the gymnasium backend; {backend} does not use processes.")
    kwargs, target = keyword_arguments(env_kwargs), known_target(env)
    chosen, note = backend_and_note(backend, target, kwargs)
    device = choose_device(device, chosen)
    build = functools.partial(_build, chosen, target, num_envs, seed, device, kwargs, workers=workers)
    if chosen == "gymnasium" != backend and not workers and may_be_own_level(target, kwargs):
        built, about_level = own_levels.make_level(
            Recipe.of(target, kwargs, render=False),
            fallback=build if backend == "auto" else None,
            num_envs=num_envs,
            seed=seed,
            device=device,
            env_kwargs=kwargs,
        )
        note = about_level or note
    else:
        built = build()
    if workers:
        note += f" Workers: {workers}." if chosen == "gymnasium" else " It needs no workers."
    built.source = env
    if not quiet:
        size = f" × {num_envs}" * (num_envs > 1)
        logger.info(f"{target.name}{size} on {device}, with the {built.backend} backend.{note}")
    return built


def make_reference(
    env: Source,
    num_envs: int = 1,
    *,
    seed: Seed = 0,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Any = None,
    render: bool = False,
) -> Env:
    """The batch to evaluate in, on the CPU: plain Gymnasium, or else the one backend that has the task.

    `render` builds it with `render_mode="rgb_array"`, for environments that cannot switch that on later.
    """
    import torch

    num_envs = checked("num_envs", num_envs, Annotated[int, Range(1, MAX_ENVS)])
    env, kwargs = task_arguments(env, env_kwargs, wrappers)
    target = known_target(env)
    backend = fastest_backend(target, kwargs)[0] if obstacle("gymnasium", target, kwargs) else "gymnasium"
    built = _build(backend, target, num_envs, seed, torch.device("cpu"), kwargs, render=render)
    built.source = env
    return built


def task_arguments(env: Any, env_kwargs: Any, wrappers: Any = None) -> tuple[Any, dict[str, Any]]:
    """The source and the `env_kwargs` that build a task. Its wrappers become one of the `env_kwargs`."""
    kwargs = keyword_arguments(env_kwargs)
    if isinstance(env, gym.Env):
        from .gymnasium.instances import recipe_of

        env, own = recipe_of(env)
        kwargs = own | kwargs
    inner = kwargs.pop(WRAPPERS, None)
    entries = [entry for each in (inner, wrappers) if each is not None for entry in checked_wrappers(each)]
    return env, kwargs | ({WRAPPERS: entries} if entries else {})


def env_name(env: Source) -> str:
    """The `name` that `make(env)` will have. Refuses an unknown id, and builds nothing."""
    return known_target(task_arguments(env, None)[0]).name


def task_id(env: Env | Source, env_kwargs: Mapping[str, Any] | None = None) -> str:
    """The id of the task that `env` is, however it is named, registered or wrapped. Presets go by it.

    Where only the environment itself can tell, this builds one and closes it.
    """
    from ..core.env import Env
    from .gymnasium import identity
    from .gymnasium.recipe import Recipe

    if isinstance(env, Env):
        return env.task_id or (env.name if env.source is None else task_id(env.source, env.env_kwargs))
    env, kwargs = task_arguments(env, env_kwargs)
    target = known_target(env)
    if is_mujoco_task(target.creator):
        kind = target.creator if isinstance(target.creator, type) else type(target.creator)
        tasks = backend_package("mujoco").TASKS
        return next((name for base in kind.__mro__ for name in tasks if tasks[name] is base), target.name)
    is_wrapped = WRAPPERS in kwargs and registry.find_spec(target.name)  # it may show images instead
    if target.creator is None and not (is_wrapped or registry.is_redefined(target.name)):
        return target.name
    if target.creator is None and registry.is_robotics(registry.find_spec(target.name)):
        return target.name
    return identity.identify_recipe(Recipe.of(target, kwargs, render=False))


def backend_for(env: Source, backend: str, env_kwargs: Mapping[str, Any] | None) -> str:
    """The `backend` that decides the device and the preset for `make`. It builds nothing.

    A MiniGrid level that its own class lays out counts as `gymnasium`, since it too steps on the host.
    """
    return backend_and_note(backend, known_target(env), keyword_arguments(env_kwargs))[0]


def keyword_arguments(env_kwargs: Any) -> dict[str, Any]:
    if env_kwargs is None:
        return {}
    if not isinstance(env_kwargs, Mapping) or not all(isinstance(key, str) for key in env_kwargs):
        raise ConfigError(f"env_kwargs must map argument names to values, got {env_kwargs!r}.")
    return dict(env_kwargs)


def added_arguments(kwargs: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`kwargs` with `changes`. Those to `parameters` and `curriculum` are made entry by entry."""

    def merged(old: Any, new: Any) -> Any:
        if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
            return new
        return {**old, **{key: merged(old.get(key), value) for key, value in new.items()}}

    nested = changes.keys() & {"parameters", "curriculum"}
    return {**kwargs, **changes, **{name: merged(kwargs.get(name), changes[name]) for name in nested}}


def _adopt(env: VectorEnv[Any, Any, Any], seed: Seed, device: torch.device) -> Env:
    from .gymnasium.env import GymnasiumEnv
    from .gymnasium.vector import VectorHost, vector_name, vector_origin

    name = vector_name(env)
    built = GymnasiumEnv(
        name, VectorHost(env), num_envs=env.num_envs, seed=seed, device=device, env_kwargs={}
    )
    built.origin = vector_origin(env)
    logger.info("%s × %d on %s, from a Gymnasium VectorEnv.", name, env.num_envs, device)
    return built


def _build(
    backend: str,
    target: Target,
    num_envs: int,
    seed: Seed,
    device: torch.device,
    kwargs: dict[str, Any],
    *,
    workers: int = 0,
    render: bool = False,
) -> Env:
    settings: dict[str, Any] = {"num_envs": num_envs, "seed": seed, "device": device, "env_kwargs": kwargs}
    if backend in ("gymnasium", "envpool"):
        host_room().require(num_envs * _LEAST_BYTES, f"{target.name} × {num_envs:,}", "num_envs")
    built: Env
    if backend == "gymnasium":
        from .gymnasium.env import GymnasiumEnv
        from .gymnasium.hosts import InProcess, Workers
        from .gymnasium.recipe import Recipe

        recipe = Recipe.of(target, kwargs, render)
        built = GymnasiumEnv(
            target.name, Workers(recipe, workers) if workers else InProcess(recipe), **settings
        )
    else:
        make_batch = getattr(backend_package(backend), f"make_{backend}")
        built = make_batch(target.creator or target.name, **settings)
    built.name = target.name
    return built
