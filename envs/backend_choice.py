"""Which backends can run a task, and which of them `backend="auto"` picks.

Worker processes import this file, so the backends are imported only when they are asked about.
"""

import importlib
from typing import Any

from ..core.errors import ConfigError, did_you_mean, missing_extra
from . import registry
from .gymnasium.wrappers import KEY as WRAPPERS
from .sources import Source, Target, is_mujoco_task, resolve

BACKENDS = ("native", "mujoco", "warp", "gymnasium", "envpool")
_PACKAGES = {"native": "native", "mujoco": "mujoco", "warp": "mujoco", "envpool": "envpool"}


def list_environments() -> dict[str, list[str]]:
    """The ids that each installed backend can run."""
    ids = {name: _task_ids(name) for name in ("native", "mujoco")}
    if registry.installed("mujoco_warp"):
        ids["warp"] = _task_ids("warp")
    ids["gymnasium"] = registry.registered_ids()
    if registry.installed("envpool"):
        ids["envpool"] = _task_ids("envpool")
    return ids


def known_target(env: Source) -> Target:
    target = resolve(env)
    name = target.name
    if target.creator is not None or name in _task_ids("native"):
        return target
    if spec := registry.find_spec(name):
        if registry.lacks_crafter(spec.id):
            raise missing_extra(spec.id, "crafter")
        return Target(spec.id)
    if name in _task_ids("mujoco") or (registry.installed("envpool") and name in _task_ids("envpool")):
        return target
    if name.startswith("MetaWorld/") and not registry.installed("envpool"):
        raise missing_extra(name, "envpool")
    if name.startswith(registry.ROBOTICS_PREFIXES) and not registry.installed("gymnasium_robotics"):
        raise missing_extra(name, "robotics")
    known = [env_id for ids in list_environments().values() for env_id in ids]
    hint = did_you_mean(name, known) or " For one of your own, write module:Id."
    raise ConfigError(f"There is no environment named {name!r}.{hint}")


def backend_and_note(backend: str, target: Target, kwargs: dict[str, Any]) -> tuple[str, str]:
    if backend == "auto":
        return fastest_backend(target, kwargs)
    if backend not in BACKENDS:
        raise ConfigError(
            f"backend must be auto or one of {', '.join(BACKENDS)}, got {backend!r}."
            + did_you_mean(str(backend), ("auto", *BACKENDS))
        )
    if reason := obstacle(backend, target, kwargs):
        if backend == "native" and may_be_own_level(target, kwargs):
            return "gymnasium", ""
        raise ConfigError(f"backend={backend} cannot run {target.name}: {reason}. Use backend=auto.")
    return backend, ""


def fastest_backend(target: Target, kwargs: dict[str, Any]) -> tuple[str, str]:
    """The backend for `auto`, and a sentence for the log if a faster one had to be passed over."""
    if WRAPPERS in kwargs and (reason := obstacle("gymnasium", target, kwargs)):
        raise ConfigError(f"wrappers need the gymnasium backend, which cannot run {target.name}: {reason}.")
    if target.creator is not None:
        return "mujoco" if is_mujoco_task(target.creator) else "gymnasium", ""
    owner = next((name for name in ("native", "mujoco") if target.name in _task_ids(name)), None)
    reason = obstacle(owner, target, kwargs) if owner else None
    if owner and reason is None:
        return owner, ""
    if obstacle("gymnasium", target, kwargs) is None:
        return "gymnasium", f" The faster {owner} backend cannot be used: {reason}." if owner else ""
    if reason := reason or obstacle("envpool", target, kwargs):
        raise ConfigError(f"Cannot build {target.name}: {reason}.")
    return "envpool", ""


def obstacle(backend: str, target: Target, kwargs: dict[str, Any]) -> str | None:
    """Why `backend` cannot run the target, as a clause; None if it can."""
    if WRAPPERS in kwargs and backend != "gymnasium":
        return "only the gymnasium backend applies wrappers"
    if is_mujoco_task(target.creator):
        return None if backend in ("mujoco", "warp") else "it is a MuJoCo task class"
    if backend == "gymnasium":
        if settings := _batched_only_settings(target, kwargs):
            return f"only the mujoco and warp backends take {settings[0]}"
        known = target.creator is not None or registry.find_spec(target.name)
        return None if known else "Gymnasium has no such id"
    if target.creator is not None:
        return "only the gymnasium backend runs environments written in Python, but for MiniGrid levels"
    if backend == "envpool" and not registry.installed("envpool"):
        raise missing_extra("backend=envpool", "envpool")
    if target.name not in _task_ids(backend):
        return "it does not implement this task"
    if registry.is_redefined(target.name):
        return "the id has been registered again, as another task"
    reason: str | None = backend_package(backend).supports(target.name, kwargs)
    return reason and reason.rstrip(".")


def may_be_own_level(target: Target, kwargs: dict[str, Any]) -> bool:
    from . import own_levels
    from .gymnasium.recipe import Recipe

    is_plain = obstacle("gymnasium", target, kwargs) is None
    return is_plain and own_levels.may_be_level(Recipe.of(target, kwargs, render=False))


def backend_package(backend: str) -> Any:
    return importlib.import_module(f".{_PACKAGES[backend]}", __package__)


def _task_ids(backend: str) -> list[str]:
    return sorted(backend_package(backend).task_ids())


def _batched_only_settings(target: Target, kwargs: dict[str, Any]) -> list[str]:
    """The arguments that our version of a MuJoCo task takes, and Gymnasium's does not."""
    is_ours = kwargs and target.creator is None and target.name in _task_ids("mujoco")
    if not is_ours or registry.is_redefined(target.name):
        return []
    return [name for name in kwargs if name in backend_package("mujoco").BATCHED_ONLY_SETTINGS]
