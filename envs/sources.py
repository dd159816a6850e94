"""From what the user wrote (an id, `module:Name`, a function or a class) to the thing that it names."""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

import gymnasium as gym

from ..core.errors import ConfigError, did_you_mean
from .faults import describe_fault

if TYPE_CHECKING:
    from .mujoco import MujocoTask

Source: TypeAlias = "str | Callable[..., Any] | MujocoTask | gym.Env[Any, Any]"


@dataclass(frozen=True)
class Target:
    name: str
    creator: Any = None
    """The function, class or MuJoCo task; None where `name` is an id."""


def resolve(source: Source) -> Target:
    """Import what `source` refers to. Whether a bare id exists is for the backends to say."""
    if isinstance(source, gym.vector.VectorEnv):
        raise ConfigError("env is a VectorEnv that is already built. Pass scoutrl.envs.make(env) instead.")
    if callable(source) or is_mujoco_task(source):
        return Target(_qualified_name(source), source)
    if not isinstance(source, str) or not source:
        raise ConfigError(f"env must be an id, `module:Name`, a function or a class, got {source!r}.")
    if ":" not in source:
        return Target(source)
    module_name, _, name = source.partition(":")
    module = import_module(module_name)
    if name not in gym.registry:
        try:
            creator = functools.reduce(getattr, name.split("."), module)
        except AttributeError:
            creator = None
        if callable(creator) or is_mujoco_task(creator):
            return Target(source, creator)
    if not any(
        name in (spec.id, spec.id.removesuffix(f"-v{spec.version}")) for spec in gym.registry.values()
    ):
        known = [*gym.registry, *(key for key, value in vars(module).items() if callable(value))]
        raise ConfigError(
            f"The module {module_name} neither registers nor defines {name!r}.{did_you_mean(name, known)}"
        )
    return Target(name)


def source_record(source: Any) -> dict[str, Any]:
    """What a run must store about `source`, besides its name, to build it again and to notice a change."""
    module = source.partition(":")[0] if isinstance(source, str) and ":" in source else None
    arguments = None
    if isinstance(source, functools.partial):
        arguments = {"positional": source.args, "keywords": source.keywords}
    return {"env_module": module, "env_arguments": arguments}


def is_mujoco_task(candidate: object) -> bool:
    package = sys.modules.get(f"{__package__}.mujoco")  # whoever defined a task has imported it
    return package is not None and bool(package.is_task(candidate))


def import_module(name: str) -> ModuleType:
    # A console script does not search the working directory. The entry stays, for entry points and workers.
    if "" not in sys.path and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    importlib.invalidate_caches()
    if not all(part.isidentifier() for part in name.split(".")) or name.endswith(".py"):
        raise ConfigError(f"{name!r} is not a module name. For tasks/maze.py, write tasks.maze:Name.")
    try:
        return importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise ConfigError(f"There is no module named {name!r}, installed or in {os.getcwd()}.") from None
        is_old = isinstance(error, ModuleNotFoundError) and error.name == "gym"
        hint = ". That is the old Gym package: port the environment to gymnasium." * is_old
        raise ConfigError(f"Importing {name} failed: {describe_fault(error)}{hint}") from error


def _qualified_name(creator: Any) -> str:
    """A name that is the same in every process, unlike `repr`, which holds an address."""
    while isinstance(creator, functools.partial):
        creator = creator.func
    named = creator if hasattr(creator, "__qualname__") else type(creator)
    return f"{named.__module__}:{named.__qualname__}"
