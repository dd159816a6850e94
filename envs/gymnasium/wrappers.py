"""`wrappers=`: Gymnasium wrappers with their arguments, in a form that a run can record and build again."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import WrapperSpec

from ...core.errors import ConfigError, did_you_mean
from .. import registry
from ..faults import describe_fault
from ..sources import import_module

KEY = "additional_wrappers"
"""Wrappers travel in `env_kwargs` under this name, so that whatever builds a task again applies them."""

Entry: TypeAlias = dict[str, Any]
"""A wrapper's arguments, and under `_target_` its `module:Name`, or the callable if it has no such name."""

_TARGET = "_target_"
_PACKAGES = ("gymnasium.wrappers", "minigrid.wrappers")


def checked_wrappers(wrappers: Any) -> list[Entry]:
    """Each in one spelling, whether it came as a name, a mapping, a class, a `partial` or a function."""
    if not isinstance(wrappers, list | tuple):
        wrappers = [wrappers]
    return [_entry(each) for each in wrappers]


def apply_wrappers(env: gym.Env[Any, Any], wrappers: Any) -> gym.Env[Any, Any]:
    """The first is the innermost."""
    for entry in checked_wrappers(wrappers):
        target, arguments = entry[_TARGET], _arguments(entry)
        wrapper = _find(target) if isinstance(target, str) else target
        try:
            env = wrapper(env, **_in_declared_types(wrapper, arguments))
        except Exception as error:
            raise ConfigError(f"The wrapper {wrapper_text(entry)} failed: {describe_fault(error)}") from error
        if not isinstance(env, gym.Env):
            raise ConfigError(
                f"The wrapper {wrapper_text(entry)} must return a gymnasium.Env, not {type(env).__name__}."
            )
    return env


def wrapper_text(entry: Mapping[str, Any]) -> str:
    """As a call, such as `ClipReward(max_reward=1)`."""
    target = entry[_TARGET]
    name = target.rpartition(":")[2] if isinstance(target, str) else getattr(target, "__name__", str(target))
    arguments = ", ".join(f"{key}={value}" for key, value in _arguments(entry).items())
    return f"{name}({arguments})" if arguments else str(name)


def wrapper_spec(entry: Mapping[str, Any]) -> WrapperSpec:
    """In Gymnasium's own terms. A wrapper without an importable name is a ValueError."""
    if not isinstance(target := entry[_TARGET], str):
        raise ValueError(f"{wrapper_text(entry)} cannot be imported.")
    return WrapperSpec(target.rpartition(":")[2], target, _arguments(entry))


def _arguments(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if key != _TARGET}


def _entry(given: Any) -> Entry:
    target, arguments = given, {}
    if isinstance(given, functools.partial) and not given.args:
        target, arguments = given.func, given.keywords
    elif isinstance(given, Mapping) and _TARGET in given:
        target, arguments = given[_TARGET], _arguments(given)
    elif isinstance(given, Mapping) and len(given) == 1:
        [(target, arguments)] = given.items()
    if isinstance(target, gym.Env):
        raise ConfigError(f"wrappers holds a {type(target).__name__} that is already built. Pass its class.")
    if not (isinstance(target, str) or callable(target)) or not isinstance(arguments, Mapping):
        raise ConfigError(
            "Each of wrappers must be a name, a class or a function, or a name with its arguments, as in "
            f"wrappers=[ClipAction,{{FrameStackObservation:{{stack_size:4}}}}]; got {given!r}."
        )
    wrapper = _find(target) if isinstance(target, str) else target
    if isinstance(wrapper, type) and issubclass(wrapper, gym.vector.VectorEnv):
        raise ConfigError(f"{wrapper.__name__} wraps a VectorEnv. Name the wrapper for one environment.")
    name = _importable_name(wrapper) or (_with_colon(target) if isinstance(target, str) else wrapper)
    return {_TARGET: name, **arguments}


def _with_colon(name: str) -> str:
    return name if ":" in name else ":".join(name.rsplit(".", 1))


def _find(name: str) -> Callable[..., Any]:
    """A bare name is one of Gymnasium's or MiniGrid's."""
    module, _, attribute = _with_colon(name).rpartition(":")
    known: list[str] = []
    for each in [module] if module else _PACKAGES:
        if each.startswith("minigrid."):
            registry.import_quietly("minigrid")
        members = vars(import_module(each))
        if callable(members.get(attribute)):
            return members[attribute]
        known += [key for key, value in members.items() if callable(value)]
    hint = did_you_mean(attribute, known) or ("" if module else " For one of your own, write module:Name.")
    raise ConfigError(f"There is no wrapper named {name!r}.{hint}")


def _importable_name(wrapper: Any) -> str | None:
    """Gymnasium's wrappers go by their public names, which outlast the files that define them."""
    name, home = getattr(wrapper, "__name__", ""), getattr(wrapper, "__module__", "")
    for module in (*_PACKAGES, home):
        if module != "__main__" and getattr(sys.modules.get(module), name, None) is wrapper:
            return f"{module}:{name}"
    return None


def _in_declared_types(wrapper: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """YAML and the command line have only lists, where several wrappers insist on a tuple or an array."""
    parameters, converted = inspect.signature(wrapper).parameters, dict(arguments)
    for name, value in arguments.items():
        if isinstance(value, list) and name in parameters:
            declared = str(parameters[name].annotation).lower()
            if "list" not in declared and "tuple" in declared:
                converted[name] = tuple(value)
            elif "list" not in declared and "ndarray" in declared:
                converted[name] = np.array(value)
    return converted
