"""Building one Gymnasium environment."""

import contextlib
import dataclasses
import inspect
import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeAlias

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from ...core.errors import ConfigError, did_you_mean
from ...core.normalizers import layers
from .. import registry
from ..faults import describe_fault
from ..sources import Target
from . import grid_views, level_seeds, wrappers
from .robotics import patch_robotics

PlainEnv: TypeAlias = gym.Env[Any, Any]

OLD_API = (
    "In Gymnasium, reset(*, seed, options) returns (observation, info), and step returns (observation, "
    "reward, terminated, truncated, info). Port it, or wrap it with the shimmy package."
)

_WRAPPERS: dict[str, Callable[[PlainEnv, Any], PlainEnv]] = {
    level_seeds.KEY: level_seeds.LevelSeeds,
    grid_views.FULL_VIEW: grid_views.with_full_view,
    grid_views.NOISY_TV: grid_views.NoisyTV,
}
"""The `env_kwargs` that each add a wrapper, from the inside out, unless the environment takes them itself."""


@dataclass(frozen=True)
class Recipe:
    """All that a process needs to build the environment."""

    name: str
    creator: EnvSpec | Callable[..., Any]
    kwargs: dict[str, Any]
    render: bool

    @classmethod
    def of(cls, target: Target, kwargs: dict[str, Any], render: bool) -> Self:
        creator = target.creator or registry.find_spec(target.name)
        assert creator is not None
        return cls(
            target.name, portable(creator) if isinstance(creator, EnvSpec) else creator, kwargs, render
        )

    def build(self) -> PlainEnv:
        parameters: list[str] = []
        try:
            parameters = self.parameters()
            if "mujoco" in sys.modules:  # looking up the parameters has imported the environment's module
                from ..mujoco import quiet_mujoco

                quiet_mujoco()
            patch_robotics()
            kwargs = {key: value for key, value in self.kwargs.items() if key != wrappers.KEY}
            ours = {key: kwargs.pop(key, None) for key in _WRAPPERS if key not in parameters}
            if self.render and "render_mode" in parameters:
                kwargs["render_mode"] = "rgb_array"
            if isinstance(self.creator, EnvSpec):
                # Our own checks say the same as Gymnasium's, and cost less per step.
                env = gym.make(self.creator, **{"disable_env_checker": True, **kwargs})
            else:
                env = self.creator(**kwargs)
        except Exception as error:
            if patch_robotics():  # the user's function has only now imported that package
                return self.build()
            raise ConfigError(self._explain(error, parameters)) from error
        patch_robotics()
        if isinstance(env, gym.Env):
            for key, value in ours.items():
                if value is not None and value is not False:
                    env = _WRAPPERS[key](env, value)
            return wrappers.apply_wrappers(env, self.kwargs.get(wrappers.KEY) or [])
        if any(base.__module__ == "gym.core" for base in type(env).__mro__):
            raise ConfigError(f"{self.name} is written for the old Gym package. {OLD_API}")
        raise ConfigError(f"{self.name} must return one gymnasium.Env, but returned {type(env).__name__}.")

    def added_keys(self) -> set[str]:
        """The `env_kwargs` that this library acts on, where `gymnasium.make` would refuse them."""
        return (self.kwargs.keys() & _WRAPPERS.keys()) - set(self.parameters())

    def function(self) -> Any:
        """The class or function that builds the environment."""
        creator = self.creator.entry_point if isinstance(self.creator, EnvSpec) else self.creator
        return load_env_creator(creator) if isinstance(creator, str) else creator

    def parameters(self) -> list[str]:
        """The named arguments of the creator, with those of base classes that `**kwargs` may reach."""
        creator = self.function()
        names = ["max_episode_steps"] if isinstance(self.creator, EnvSpec) else []
        for layer in creator.__mro__ if isinstance(creator, type) else [creator]:
            try:
                parameters = inspect.signature(layer).parameters.values()
            except (TypeError, ValueError):
                break
            names += [parameter.name for parameter in parameters if parameter.kind != parameter.VAR_KEYWORD]
            if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
                break
        return names

    def _explain(self, error: Exception, parameters: list[str]) -> str:
        for key in self.kwargs:
            if isinstance(error, TypeError) and f"unexpected keyword argument {key!r}" in str(error):
                hint = did_you_mean(key, {*parameters, *_WRAPPERS} - {key})
                return f"{self.name} takes no argument named {key!r} in env_kwargs.{hint}"
        # Gymnasium raises a copy of a constructor's TypeError, which has lost the place.
        cause = error.__context__ if "was raised from the environment creator" in str(error) else None
        given = f" with env_kwargs {self.kwargs}" if self.kwargs else ""
        return f"Building {self.name}{given} failed: {describe_fault(cause or error)}"


def portable(spec: EnvSpec) -> EnvSpec:
    """`spec` with any entry point in the main script looked up, since a worker has another main script."""
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        creator = getattr(sys.modules["__main__"], spec.entry_point.removeprefix("__main__:"), None)
        return dataclasses.replace(spec, entry_point=creator or spec.entry_point)
    return spec


class Holder(Protocol):
    envs: list[PlainEnv]
    is_disturbed: bool


holders: weakref.WeakSet[Holder] = weakref.WeakSet()
"""The open shards of this process."""


def release(env: PlainEnv) -> bool:
    """Close `env` and return True, unless a function has handed out the same object to an open batch.

    That batch is then told that its episode has been disturbed.
    """
    others = [each for each in holders if any(env.unwrapped is held.unwrapped for held in each.envs)]
    for holder in others:
        holder.is_disturbed = True
    if not others:
        with contextlib.suppress(Exception):  # it would hide the fault that made us close
            env.close()
    return not others


def find_attribute(env: PlainEnv, name: str) -> Any:
    """The attribute of the outermost layer that has it, or None."""
    return next((getattr(layer, name) for layer in layers(env) if hasattr(layer, name)), None)
