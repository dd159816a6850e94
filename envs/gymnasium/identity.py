"""Which well-known task a Gymnasium environment is, whatever it was built by and wrapped in."""

import contextlib
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from .. import registry
from . import minigrid
from .recipe import PlainEnv, Recipe, release

_SMALLEST_IMAGE = 20
_KNOWN_PACKAGES = ("gymnasium.envs.", "gymnasium_robotics.", "minigrid.", "scoutrl.envs.")


def _known_specs(kind: type) -> list[EnvSpec]:
    """The shipped registrations of a class, or of its nearest base class that has any."""
    for base in kind.__mro__:
        if specs := [spec for spec in registry.shipped_specs() if _builds(spec.entry_point, base)]:
            return specs
    return []


def identify_recipe(recipe: Recipe) -> str:
    """As `identify`. A simulator of the user's own is not started for this, if its class tells enough."""
    kind: Any = None
    with contextlib.suppress(Exception):  # building it says what is wrong
        kind = recipe.function()
    is_own_class = isinstance(kind, type) and issubclass(kind, gym.Env) and not issubclass(kind, gym.Wrapper)
    if is_own_class and not any(base.__module__.startswith(_KNOWN_PACKAGES) for base in kind.__mro__):
        return _unknown_task(recipe.name, kind)
    env = recipe.build()
    try:
        return identify(recipe.name, env, recipe.kwargs)
    finally:
        release(env)


def identify(name: str, env: PlainEnv, kwargs: Mapping[str, Any]) -> str:
    """The id of the task. For one that is not known, it is a name that no known task has."""
    world = env.unwrapped
    specs = _known_specs(type(world))
    if _shows_images_instead(env):
        return f"images of {type(world).__name__}"
    if world.spec and any(spec.id == world.spec.id for spec in specs):
        return world.spec.id
    is_minigrid = minigrid.is_minigrid(env)
    given = {**kwargs, **(world.spec.kwargs if world.spec else {}), **vars(world)}
    if is_minigrid:
        given.setdefault("size", given["width"])
        specs = [spec for spec in specs if _agreement(spec, given) >= 0]
    if specs:
        return max(specs, key=lambda spec: (_agreement(spec, given), spec.version or 0)).id
    return f"MiniGrid-{type(world).__name__}" if is_minigrid else _unknown_task(name, type(world))


def identify_vector(name: str, env: gym.vector.VectorEnv[Any, Any, Any]) -> str:
    """As `identify`, for a vector environment that holds no plain ones."""
    kind = type(env.unwrapped)
    specs = [spec for spec in registry.shipped_specs() if _builds(spec.vector_entry_point, kind)]
    return specs[-1].id if specs else _unknown_task(name, kind)


def _unknown_task(name: str, kind: type) -> str:
    is_taken = name.startswith(registry.MINIGRID_PREFIXES + registry.ROBOTICS_PREFIXES) or any(
        name == spec.id for spec in registry.shipped_specs()
    )
    return f"own {kind.__name__}" if is_taken else name


def _builds(entry_point: Any, kind: type) -> bool:
    module, _, name = str(entry_point).partition(":")
    return kind.__name__ == name and kind.__module__.startswith(module)


def _agreement(spec: EnvSpec, given: Mapping[str, Any]) -> int:
    """How many of the registered arguments are known to be the same; -1 if one is known to differ."""
    same = [
        given[key] == value
        for key, value in spec.kwargs.items()
        if isinstance(given.get(key), int | float | str)
    ]
    return len(same) if all(same) else -1


def _shows_images_instead(env: PlainEnv) -> bool:
    world: Any = env.unwrapped
    grid = max(world.width, world.height) if minigrid.is_minigrid(env) else 0
    return _side(getattr(env, "observation_space", None)) > max(
        _side(getattr(world, "observation_space", None)), grid, _SMALLEST_IMAGE
    )


def _side(space: Any) -> int:
    """The shorter side of the largest image that the space could hold."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return max(map(_side, space.values() if isinstance(space, spaces.Dict) else space), default=0)
    return int(sorted((0, 0, *(getattr(space, "shape", None) or ())))[-2])
