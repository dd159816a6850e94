"""Gymnasium's registry, with the packages that add to it imported on demand."""

import contextlib
import functools
import importlib
import importlib.util
import io
import runpy
import sys
import warnings

import gymnasium as gym
from gymnasium.envs import registration
from gymnasium.envs.registration import EnvSpec

from .registration import CRAFTER, register_own_ids

MINIGRID_PREFIXES = ("MiniGrid-", "BabyAI-")
ROBOTICS_PREFIXES = ("PointMaze", "AntMaze", "Fetch", "HandReach", "HandManipulate", "Adroit", "Franka")


def installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def import_quietly(package: str) -> None:
    """Import a package that registers ids, without its banner and without displacing the user's ids."""
    if package in sys.modules:
        return
    users = {env_id: spec for env_id, spec in gym.registry.items() if env_id not in _shipped("gymnasium")}
    with (
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        importlib.import_module(package)
    gym.registry.update(users)


def find_spec(env_id: str) -> EnvSpec | None:
    """The registration of an id. As in Gymnasium, an id without a version means the latest."""
    if env_id not in gym.registry:
        if env_id.startswith(MINIGRID_PREFIXES):
            import_quietly("minigrid")
        elif env_id.startswith(ROBOTICS_PREFIXES) and installed("gymnasium_robotics"):
            import_quietly("gymnasium_robotics")
    if env_id in gym.registry:
        return gym.registry[env_id]
    versions = [spec for spec in gym.registry.values() if spec.id == f"{env_id}-v{spec.version}"]
    return max(versions, key=lambda spec: spec.version or 0, default=None)


def registered_ids() -> list[str]:
    import_quietly("minigrid")
    if installed("gymnasium_robotics"):
        import_quietly("gymnasium_robotics")
    return sorted(env_id for env_id in gym.registry if not lacks_crafter(env_id))


def lacks_crafter(env_id: str) -> bool:
    """Whether the id is our Crafter, which is registered even without its extra."""
    return env_id == CRAFTER and not installed("crafter") and not is_redefined(env_id)


def is_redefined(env_id: str) -> bool:
    """Whether the user has registered something else under the id, be it only another time limit."""
    current = gym.registry.get(env_id)
    if current is None:
        return False
    original = _shipped("minigrid" if env_id.startswith(MINIGRID_PREFIXES) else "gymnasium").get(env_id)
    return original is None or any(
        getattr(current, name) != getattr(original, name)
        for name in ("entry_point", "kwargs", "max_episode_steps", "additional_wrappers")
    )


def shipped_specs() -> list[EnvSpec]:
    """What Gymnasium and this package register, and MiniGrid and Gymnasium-Robotics if they are imported."""
    packages = ["gymnasium", *(["minigrid"] if "minigrid" in sys.modules else [])]
    specs = [spec for package in packages for spec in _shipped(package).values()]
    return specs + [spec for spec in gym.registry.values() if is_robotics(spec)]


def is_robotics(spec: EnvSpec | None) -> bool:
    return (
        spec is not None
        and spec.id.startswith(ROBOTICS_PREFIXES)
        and str(spec.entry_point).startswith("gymnasium_robotics.")
    )


@functools.cache
def _shipped(package: str) -> dict[str, EnvSpec]:
    """What a package registers. Gymnasium keeps no history, so this repeats it into an empty registry."""
    if package == "minigrid":
        import_quietly(package)
    live, registration.registry = registration.registry, {}
    try:
        if package == "minigrid":
            sys.modules[package].register_minigrid_envs()
        else:
            runpy.run_path(gym.envs.__file__)
        register_own_ids()
        return registration.registry
    finally:
        registration.registry = live
