"""Whether a MiniGrid environment follows the rules that the native kernel has.

Random play misses a rule that is seldom triggered, so this looks at what the classes define.
"""

import functools
import inspect
from collections.abc import Iterable
from pathlib import Path
from types import FunctionType
from typing import Any, Literal, NamedTuple, TypeAlias

import gymnasium as gym
import minigrid
from gymnasium import spaces
from minigrid.core.actions import Actions
from minigrid.core.grid import Grid
from minigrid.core.world_object import Ball, Box, Door, Floor, Goal, Key, Lava, Wall, WorldObj
from minigrid.minigrid_env import MiniGridEnv
from minigrid.wrappers import FullyObsWrapper, ImgObsWrapper

from ...core.normalizers import layers
from ..gymnasium.grid_views import Mode, NoisyTV
from ..gymnasium.level_seeds import LevelSeeds, seeds_of
from ..gymnasium.probe import time_limit
from ..gymnasium.recipe import PlainEnv

Ending: TypeAlias = Literal["goal", "pick up", "unlock", "red then blue", "memory"]

OBJECTS = (Wall, Floor, Door, Key, Ball, Box, Goal, Lava)

_ENDINGS: dict[str, Ending] = {
    "KeyCorridorEnv": "pick up",
    "UnlockPickupEnv": "pick up",
    "BlockedUnlockPickupEnv": "pick up",
    "ObstructedMazeEnv": "pick up",
    "UnlockEnv": "unlock",
    "RedBlueDoorEnv": "red then blue",
    "MemoryEnv": "memory",
}
"""MiniGrid's classes whose `step` only adds an ending that the kernel has too."""

_WRAPPERS = (
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    gym.wrappers.RecordEpisodeStatistics,
    gym.wrappers.TimeLimit,
    FullyObsWrapper,
    ImgObsWrapper,
    LevelSeeds,
    NoisyTV,
)
_HOOKS = {"__getattr__", "__getattribute__", "__setattr__"}
_NOT_RULES = ("_gen_grid", "_rand_", "place_", "put_obj", "hash", "pprint_grid", "close")
_LEVEL_STATE = {"grid", "agent_pos", "agent_dir", "carrying", "step_count", "mission", "actions"}
LEVEL_SETTINGS = ("width", "height", "max_steps", "see_through_walls", "agent_view_size")
_OBJECT_STATE = {"type", "color", "contains", "is_open", "is_locked"}
_LARGEST_VIEW = 31
_MOST_CELLS = 2**15  # cell numbers are int16


class NotNative(Exception):
    """The kernel cannot play this level. The message is the reason, as a clause."""


class Rules(NamedTuple):
    """All that the kernel needs to know besides the layouts."""

    width: int
    height: int
    max_steps: int
    see_through_walls: bool
    agent_view_size: int
    ending: Ending
    actions: int
    time_limit: int | None
    full_view: bool
    noisy_tv: Mode
    seeds: range | None


def read_rules(env: PlainEnv) -> Rules:
    """The rules of an environment that has been reset, since `_gen_grid` may set some of them."""
    world: Any = env.unwrapped
    wrappers = [layer for layer in layers(env) if layer is not world]
    actions = env.action_space
    if not (isinstance(actions, spaces.Discrete) and actions.start == 0 and actions.n <= len(Actions)):
        raise NotNative(f"its actions are {actions}, and not the first of MiniGrid's seven")
    settings = settings_of(world)
    if world.agent_view_size > _LARGEST_VIEW or world.agent_view_size % 2 != 1:
        raise NotNative(f"its agent_view_size is not an odd number up to {_LARGEST_VIEW}")
    if world.width * world.height > _MOST_CELLS:
        raise NotNative(f"its grid has more than {_MOST_CELLS:,} cells")
    if settings != (whole := tuple(map(int, settings))):
        raise NotNative(f"one of its {', '.join(LEVEL_SETTINGS)} is not a whole number")
    width, height, max_steps, see_through_walls, view_size = whole
    return Rules(
        width,
        height,
        max_steps,
        bool(see_through_walls),
        view_size,
        ending=check_classes(env),
        actions=int(actions.n),
        time_limit=time_limit(env),
        full_view=any(isinstance(layer, FullyObsWrapper) for layer in wrappers),
        noisy_tv=next((layer.mode for layer in wrappers if isinstance(layer, NoisyTV)), False),
        seeds=seeds_of(env),
    )


def settings_of(world: Any) -> tuple[Any, ...]:
    """The first five of `Rules`."""
    if world.actions is not Actions:
        raise NotNative("it has actions of its own")
    if not (_LEVEL_METHODS.isdisjoint(vars(world)) and _GRID_METHODS.isdisjoint(vars(world.grid))):
        replaced = _LEVEL_METHODS & vars(world).keys() or _GRID_METHODS & vars(world.grid).keys()
        raise NotNative(f"it replaces {min(replaced)} on the instance")
    if type(world.grid) is not Grid:
        raise NotNative(f"its grid is a {type(world.grid).__name__}")
    return world.width, world.height, world.max_steps, world.see_through_walls, world.agent_view_size


def check_settings(world: Any, rules: Rules) -> None:
    for name, value, first in zip(LEVEL_SETTINGS, settings_of(world), rules, strict=False):
        if value != first:
            raise NotNative(f"its {name} changes between episodes")
    if (world.grid.width, world.grid.height) != (rules.width, rules.height):
        raise NotNative("it lays out a grid of another size than its width and height")


def check_classes(env: PlainEnv) -> Ending:
    """Refuse wrappers and methods that could change a step, and return how the level is won."""
    world = env.unwrapped
    _check_wrappers([layer for layer in layers(env) if layer is not world])
    if world.render_mode == "human":
        raise NotNative("its render_mode is human")
    endings: list[Ending] = []
    for kind in type(world).__mro__:
        if kind in MiniGridEnv.__mro__:
            continue
        changed = _redefined(kind, _LEVEL_METHODS, {*_LEVEL_STATE, *LEVEL_SETTINGS})
        if is_shipped(kind) and kind.__name__ in _ENDINGS and not endings:
            endings.append(_ENDINGS[kind.__name__])
            changed.discard("step")
        if changed:
            raise NotNative(f"{kind.__name__} defines its own {' and '.join(sorted(changed))}")
    shipped = [kind for kind in type(world).__mro__ if is_shipped(kind)]
    for kind in (*shipped, Grid, WorldObj, *OBJECTS, FullyObsWrapper, ImgObsWrapper):
        _check_unpatched(kind)
    return endings[0] if endings else "goal"


def standard_class(kind: type) -> type:
    """The class of MiniGrid's that objects of this kind behave as."""
    standard = next((base for base in kind.__mro__ if base in OBJECTS), None)
    if standard is None:
        raise NotNative(f"{kind.__name__} is a new kind of object")
    for base in kind.__mro__:
        changed = _redefined(base, OBJECT_METHODS | {"__bool__", "__len__", "__eq__"}, _OBJECT_STATE)
        if changed and base not in standard.__mro__:
            raise NotNative(f"the object {base.__name__} defines its own {' and '.join(sorted(changed))}")
    return standard


def is_shipped(kind: type) -> bool:
    return kind.__module__.startswith("minigrid.")


def _check_wrappers(wrappers: list[Any]) -> None:
    kinds: list[type] = [type(layer) for layer in wrappers]
    for layer, kind in zip(wrappers, kinds, strict=True):
        is_repeated = kind in (LevelSeeds, NoisyTV) and kinds.count(kind) > 1
        if kind not in _WRAPPERS or is_repeated or not _methods(kind).isdisjoint(vars(layer)):
            raise NotNative(f"it is wrapped in {kind.__name__}")


def _redefined(kind: type, methods: frozenset[str], state: Iterable[str]) -> set[str]:
    """The methods that a class defines again, and the state that it turns into properties."""
    members = vars(kind)
    properties = {name for name in state if hasattr(type(members.get(name)), "__get__")}
    return members.keys() & (methods | _HOOKS) | properties


def _check_unpatched(kind: type) -> None:
    folder = str(Path(minigrid.__file__).parent)
    for name, member in vars(kind).items():
        function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
        if not callable(function) or isinstance(function, type) or name.startswith("__annotate"):
            continue
        code = function.__code__ if isinstance(function, FunctionType) else None
        if not (code and code.co_filename.startswith(folder) and code.co_qualname.startswith(kind.__name__)):
            raise NotNative(f"MiniGrid's {kind.__name__}.{name} has been replaced")


@functools.cache
def _methods(kind: type) -> frozenset[str]:
    members = inspect.getmembers_static(kind, lambda member: hasattr(member, "__get__"))
    return frozenset(name for name, _ in members if not name.startswith("__"))


_LEVEL_METHODS = frozenset(name for name in _methods(MiniGridEnv) if not name.startswith(_NOT_RULES))
_GRID_METHODS = _methods(Grid)
OBJECT_METHODS = _methods(WorldObj)
