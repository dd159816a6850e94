"""Trying out whether each of `level_seeds` names one level, as a study of generalisation assumes."""

import copy
import functools
import logging
from collections.abc import Mapping
from typing import Any

from ...core.errors import ConfigError
from . import minigrid
from .level_seeds import KEY, reset_to_level, seeded_global_generators, seeds_of
from .recipe import PlainEnv
from .values import same_values

logger = logging.getLogger("scoutrl")

_TRIED_LEVELS = 8


def repeatable_starts(name: str, env: PlainEnv) -> dict[int, Any]:
    """How the first few levels begin, by their seeds. It is empty for a task without `level_seeds`."""
    starts = {seed: _start(env, seed) for seed in (seeds_of(env) or ())[:_TRIED_LEVELS]}
    for seed in reversed(starts):
        if not same_values(_start(env, seed), starts[seed]):
            raise ConfigError(
                f"{name} cannot have {KEY}: reset(seed={seed}) gave two different starts. Call "
                "super().reset(seed=seed), and draw the level from self.np_random."
            )
    # In other tasks the first observation may show too little to tell two levels apart.
    if minigrid.is_minigrid(env) and len(starts) > 1 and len(set(starts.values())) == 1:
        _warn_of_one_level(name, min(starts), max(starts))
    return starts


def require_same_starts(name: str, other: PlainEnv, starts: Mapping[int, Any]) -> None:
    """`other` is another copy of the environment that gave `starts`."""
    for seed, start in starts.items():
        if not same_values(_start(other, seed), start):
            raise ConfigError(
                f"{name} cannot have {KEY}: reset(seed={seed}) gave different starts in two copies of it. "
                "Draw the whole level at each reset, and no part of it in the constructor."
            )


def _start(env: PlainEnv, seed: int) -> Any:
    world: Any = env.unwrapped
    if minigrid.is_minigrid(env):
        reset_to_level(env, seed)
        return world.hash(), world.mission
    with seeded_global_generators(seed):  # beneath the wrappers, which may add noise or normalise
        return copy.deepcopy(world.reset(seed=seed)[0])


@functools.cache  # every evaluation tries the task out again
def _warn_of_one_level(name: str, first: int, last: int) -> None:
    logger.warning(
        f"{name} has the same level for each of the seeds {first} to {last}. If it draws nothing at "
        f"random, other {KEY} are not other levels."
    )
