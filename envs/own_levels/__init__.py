"""MiniGrid levels that their own class lays out in Python, and that the native kernel then plays.

It is kept apart from `native`, where any edit makes every kernel compile again.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from ...core.errors import ConfigError
from ..gymnasium.recipe import Recipe

if TYPE_CHECKING:
    from ...core.env import Env


def may_be_level(recipe: Recipe) -> bool:
    """Whether the recipe is for a `MiniGridEnv`, or only building it can tell."""
    kind = _creator(recipe)
    is_plain_class = isinstance(kind, type) and not issubclass(kind, gym.Wrapper)
    return _is_level_class(kind) if is_plain_class else kind is not None


def make_level(recipe: Recipe, fallback: Callable[[], Env] | None, **settings: Any) -> tuple[Env, str]:
    """The native batch if the recipe allows one, or else that of `fallback`, and a sentence for the log."""
    plain = None
    if fallback and not _is_level_class(_creator(recipe)):
        # Other simulators may be slow to start, or open only once, so none is built just to look at it.
        plain = fallback()
        if not plain.is_minigrid:
            return plain, ""
    from .env import OwnLevelEnv
    from .examination import examine
    from .rules import NotNative

    with contextlib.ExitStack() as unused:
        if plain:
            unused.callback(plain.close)
        try:
            return OwnLevelEnv(examine(recipe), **settings), " Its own class lays out the levels."
        except (NotNative, ConfigError) as error:
            reason = str(error).rstrip(".")
            if fallback is None and isinstance(error, NotNative):
                raise ConfigError(
                    f"backend=native cannot run {recipe.name}: {reason}. Use backend=auto."
                ) from None
            if fallback is None:
                raise
        unused.pop_all()
    return plain or fallback(), f" The faster native backend cannot be used: {reason}."


def _creator(recipe: Recipe) -> Any:
    with contextlib.suppress(Exception):  # building it says what is wrong
        return recipe.function()
    return None


def _is_level_class(kind: Any) -> bool:
    module = sys.modules.get("minigrid.minigrid_env")
    return module is not None and isinstance(kind, type) and issubclass(kind, module.MiniGridEnv)
