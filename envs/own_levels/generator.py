"""Laying out levels with a class's own `_gen_grid`, one for each seed."""

import random
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np

from ..gymnasium.level_seeds import seeded_global_generators
from .encoding import Encoder
from .rules import LEVEL_SETTINGS, NotNative, is_shipped

_LEFT_BY_AN_EPISODE = ("grid", "carrying", "step_count", "agent_pos", "agent_dir", "_np_random_seed")
_CACHE_BYTES = 2**26


class Generator:
    """Takes over `world`, a `MiniGridEnv` that has been reset.

    One instance serves the whole batch and never plays, which is right only if a level depends on its seed
    alone. So what one episode has set is taken away before the next, and reading it is an error.
    """

    def __init__(self, world: Any, encoder: Encoder, *, seeds_repeat: bool) -> None:
        self.world, self.encoder = world, encoder
        # A class of the user's may read a setting that a curriculum changes, so its levels are never kept.
        self._cache_size = (
            _CACHE_BYTES // (2 * encoder.size) if seeds_repeat and is_shipped(type(world)) else 0
        )
        self._cache: dict[int, np.ndarray] = {}
        self._written: set[str] = set()
        self._read_too_early: list[str] = []
        self._watch()

    def lay_out(self, seeds: Iterable[int]) -> list[np.ndarray]:
        """The kernel's states for the levels that `reset(seed=)` gives."""
        states = []
        with seeded_global_generators(0):
            for seed in seeds:
                state = self._cache.get(seed)
                if state is None:
                    state = self._generate(seed)
                    if len(self._cache) < self._cache_size:
                        self._cache[seed] = state
                states.append(state)
        return states

    def forget_episode(self) -> None:
        attributes = vars(self.world)
        for name in self._written:
            attributes.pop(name, None)
        attributes["_np_random"] = None

    def _generate(self, seed: int) -> np.ndarray:
        """As `MiniGridEnv.reset`, without the observation, which takes longer than most layouts."""
        world = self.world
        self.forget_episode()
        random.seed(seed)
        np.random.seed(seed % 2**32)
        vars(world).update(_np_random=np.random.default_rng(seed), agent_pos=(-1, -1), agent_dir=-1)
        try:
            world._gen_grid(world.width, world.height)
            return self.encoder.encode(world)
        finally:
            if self._read_too_early:  # even if `hasattr` or an `except` has swallowed the error
                raise NotNative(f"its layout depends on self.{self._read_too_early[0]} of the episode before")

    def _watch(self) -> None:
        written, read_too_early = self._written, self._read_too_early

        class Missing:
            """Python comes here only while the instance lacks the attribute."""

            def __init__(self, name: str) -> None:
                self.name = name

            def __get__(self, instance: Any, owner: Any = None) -> NoReturn:
                read_too_early.append(self.name)
                raise AttributeError(self.name)

        def note(name: str) -> None:
            is_property = hasattr(getattr(level, name, None), "__set__")  # it stores under another name
            if not is_property and name not in LEVEL_SETTINGS:  # the encoder sees that these stay the same
                written.add(name)
                setattr(watched, name, Missing(name))

        def set_and_note(instance: Any, name: str, value: Any) -> None:
            if name not in written:
                note(name)
            object.__setattr__(instance, name, value)

        level = type(self.world)
        watched = type(level.__name__, (level,), {"__setattr__": set_and_note, "__module__": __name__})
        for name in _LEFT_BY_AN_EPISODE:
            note(name)
        self.world.__class__ = watched
