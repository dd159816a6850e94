"""Deciding at start-up whether the kernel plays a level exactly as its class does."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from minigrid.core.world_object import WorldObj

from ...core.errors import ConfigError
from ..faults import describe_fault
from ..gymnasium import minigrid, probe
from ..gymnasium.env import batch_observation_space
from ..gymnasium.level_seeds import reset_to_level, seeded_global_generators, seeds_of
from ..gymnasium.recipe import PlainEnv, Recipe, release
from ..gymnasium.watchdog import Watchdog
from ..native.driver import NativeEnv
from ..native.task import Task
from .comparison import compare_encounters, compare_episode
from .encoding import Encoder
from .generator import Generator
from .hidden_state import Snapshot
from .rules import NotNative, Rules, check_classes, read_rules, standard_class
from .task import level_task, mission_length

_COPIES, _LEVELS, _EPISODES = 32, 256, 4
_SECONDS = 1.0  # for the copies, and again for the levels, where a generator is slow


class OwnLevel(NamedTuple):
    task: Task
    generator: Generator
    seeds: range | None
    task_id: str | None
    copies: contextlib.ExitStack
    """Closes the two environments that lay out and draw the levels."""


def examine(recipe: Recipe) -> OwnLevel:
    """Raises `NotNative` unless the class only lays out its grid, and `ConfigError` if it cannot be built."""
    watchdog = Watchdog(recipe.name)
    with contextlib.closing(watchdog), contextlib.ExitStack() as copies, seeded_global_generators(0):
        try:
            task, generator, seeds, task_id = watchdog.run("its first levels", _examine, recipe, copies)
            return OwnLevel(task, generator, seeds, task_id, copies.pop_all())
        except (NotNative, ConfigError):
            raise
        except Exception as error:
            raise NotNative(f"trying it out gave {describe_fault(error)}") from error


def _examine(
    recipe: Recipe, copies: contextlib.ExitStack
) -> tuple[Task, Generator, range | None, str | None]:
    reference = _build(recipe, copies)
    if not minigrid.is_minigrid(reference):
        raise NotNative("of the environments written in Python, it runs only MiniGrid levels")
    check_classes(reference)
    spare = _build(recipe, copies)
    if spare.unwrapped is reference.unwrapped:
        raise NotNative("it returns the same environment at every call")
    found = probe.describe(recipe)
    if found.mask_source or found.state_fields.keys() != minigrid.FIELDS.keys():
        raise NotNative(f"it has {'action masks' if found.mask_source else 'state_fields'}")
    space, seeds = batch_observation_space(found), seeds_of(reference) or range(_LEVELS)

    reset_to_level(reference, seeds[0])
    reset_to_level(spare, seeds[0])
    rules = read_rules(reference)
    _compare_copies(recipe, reference, spare, rules)
    encoder = Encoder(rules, mission_length(space))
    generator = Generator(spare.unwrapped, encoder, seeds_repeat=rules.seeds is not None)
    first_level = encoder.encode(reference.unwrapped)
    _require_same_level(first_level, generator.lay_out(seeds[:1])[0])

    before = _lasting_state(recipe, generator)
    for kind in before.classes:  # the generator may use one of them only now and then
        if issubclass(kind, WorldObj):
            standard_class(kind)
    samples = [generator.lay_out([seed])[0] for seed in _while_time_lasts(seeds[:_LEVELS], _EPISODES)]
    _require_unchanged(before, _lasting_state(recipe, generator))
    for _ in _while_time_lasts(range(_COPIES), 2):
        with contextlib.ExitStack() as briefly:
            copy = _build(recipe, briefly)
            reset_to_level(copy, seeds[0])
            _compare_copies(recipe, reference, copy, rules)
        _require_unchanged(before, _lasting_state(recipe, generator))

    task = level_task(recipe.name, rules, space, samples, reference.unwrapped)
    kernel = NativeEnv(task)
    for seed, state in reversed(list(zip(seeds[:_EPISODES], samples, strict=False))):
        first_observation = reset_to_level(reference, seed)
        _require_same_level(encoder.encode(reference.unwrapped), state)
        compare_episode(kernel, reference, state, first_observation, seed)
    reset_to_level(reference, seeds[0])
    compare_encounters(kernel, reference, rules)
    return task, generator, rules.seeds, found.task


def _build(recipe: Recipe, stack: contextlib.ExitStack) -> PlainEnv:
    env = recipe.build()
    stack.callback(release, env)
    return env


def _while_time_lasts(numbers: Sequence[int], at_least: int) -> Iterator[int]:
    deadline = time.monotonic() + _SECONDS
    for count, number in enumerate(numbers):
        if count >= at_least and time.monotonic() > deadline:
            return
        yield number


def _attributes(world: Any) -> dict[str, Any]:
    return {f"self.{name}": value for name, value in vars(world).items()}


def _lasting_state(recipe: Recipe, generator: Generator) -> Snapshot:
    """All that outlasts an episode: in the instance, its classes, their modules, and what builds it."""
    generator.forget_episode()
    level, creator = type(generator.world).__mro__[1], recipe.function()
    roots = {**_attributes(generator.world), level.__name__: level, recipe.name: creator}
    return Snapshot({**roots, "env_kwargs": recipe.kwargs}, (*level.__mro__, creator))


def _require_unchanged(before: Snapshot, after: Snapshot) -> None:
    if name := before.first_difference(after):
        raise NotNative(f"it keeps state between episodes or copies in {name}")


def _compare_copies(recipe: Recipe, first: PlainEnv, other: PlainEnv, rules: Rules) -> None:
    """One instance will stand for all, so each must be the same after a reset with the same seed."""
    kinds = [type(env.unwrapped) for env in (first, other)]
    is_same_kind = kinds[0].__qualname__ == kinds[1].__qualname__  # a function may define the class anew
    if not is_same_kind or read_rules(other) != rules:
        raise NotNative("its copies differ from each other")
    one, two = (Snapshot(_attributes(env.unwrapped), kinds[0].__mro__) for env in (first, other))
    if name := one.first_difference(two):
        raise NotNative(f"two copies differ in {name} after a reset with the same seed")


def _require_same_level(one: np.ndarray, other: np.ndarray) -> None:
    if not np.array_equal(one, other):
        raise NotNative("the same seed gave two different levels")
