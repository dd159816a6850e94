"""Fixed ranges of level seeds, which keep the levels of training apart from those of a test."""

import contextlib
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from ...core.errors import ConfigError
from ...core.normalizers import layers

KEY = "level_seeds"
"""The name in `env_kwargs`."""

_END = 2**32  # NumPy's global generator takes no larger seed


def level_range(value: Any) -> range:
    """The seeds that `[start, stop]` stands for."""
    if isinstance(value, range) and value.step == 1:
        value = value.start, value.stop
    ends = list(value) if isinstance(value, Sequence) and len(value) == 2 else []
    if not (ends and all(map(_is_whole, ends)) and 0 <= ends[0] < ends[1] <= _END):
        raise ConfigError(
            f"{KEY} must be [start, stop], whole numbers with 0 <= start < stop <= 2**32, got {value!r:.60}. "
            "[0, 200] is the 200 levels with the seeds 0 to 199."
        )
    return range(int(ends[0]), int(ends[1]))


def _is_whole(number: Any) -> bool:
    if isinstance(number, float):
        return number.is_integer()
    return isinstance(number, int | np.integer) and not isinstance(number, bool)


def level_overlap(training: Mapping[str, Any], test: Mapping[str, Any]) -> str | None:
    """A message if the two `env_kwargs` have different ranges of levels that share some seeds."""
    first, second = training.get(KEY), test.get(KEY)
    if first is None or second is None:
        return None
    try:
        seen, tested = level_range(first), level_range(second)
    except ConfigError:  # the environment may take the argument itself; if not, building it explains
        return None
    shared = range(max(seen.start, tested.start), min(seen.stop, tested.stop))
    if not shared or seen == tested:
        return None
    return (
        f"The {KEY} of training, [{seen.start}, {seen.stop}], and of evaluation, [{tested.start}, "
        f"{tested.stop}], share the seeds {shared.start} to {shared.stop - 1}. For unseen levels, start "
        f"at {seen.stop}; for those of training, give the same range."
    )


@contextlib.contextmanager
def seeded_global_generators(seed: int) -> Iterator[None]:
    """For a level that is drawn with `random` or `np.random`. Afterwards both go on where they were."""
    of_python, of_numpy = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed % _END)
    try:
        yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)


class LevelSeeds(gym.Wrapper[Any, Any, Any, Any]):
    """Begins each episode with `reset(seed=level)`, for a level drawn uniformly from `seeds`."""

    def __init__(self, env: gym.Env[Any, Any], seeds: Sequence[int]) -> None:
        super().__init__(env)
        self.seeds = level_range(seeds)
        self._choices = np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self._choices = np.random.default_rng(seed)
        level = int(self._choices.integers(self.seeds.start, self.seeds.stop))
        with seeded_global_generators(level):
            return self.env.reset(seed=level, **({} if options is None else {"options": options}))


def seeds_of(env: gym.Env[Any, Any]) -> range | None:
    return next((layer.seeds for layer in layers(env) if isinstance(layer, LevelSeeds)), None)


def reset_to_level(env: gym.Env[Any, Any], seed: int) -> Any:
    """The first observation of the level that has this seed, even where `LevelSeeds` would draw another."""
    with contextlib.ExitStack() as stack, seeded_global_generators(seed):
        for layer in layers(env):
            if isinstance(layer, LevelSeeds):
                stack.callback(setattr, layer, "seeds", layer.seeds)
                layer.seeds = range(seed, seed + 1)
        return env.reset(seed=seed)[0]
