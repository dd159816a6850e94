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


def check_level_ranges(training: Mapping[str, Any] | None, test: Mapping[str, Any] | None) -> None:
    """Refuse `env_kwargs` for a test whose levels are partly those of training and partly new."""
    first, second = ((kwargs or {}).get(KEY) for kwargs in (training, test))
    if first is None or second is None or first is second:
        return
    seen, tested = level_range(first), level_range(second)
    shared = range(max(seen.start, tested.start), min(seen.stop, tested.stop))
    if shared and seen != tested:
        raise ConfigError(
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
