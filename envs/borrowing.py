"""A batch to evaluate or record in, even for a simulator of which only one can be open."""

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..core.env import Env
from ..core.errors import ConfigError, ScoutError, TrainingError
from .factory import added_arguments, env_name, make, make_reference, task_arguments
from .gymnasium.env import GymnasiumEnv
from .gymnasium.values import same_values
from .sources import Source, resolve


def one_if_not_several(build: Callable[[int], Env], count: int) -> Env:
    """`build(count)`, or a batch of one where several copies cannot be open together."""
    if count > 1:
        with contextlib.suppress(ScoutError):  # a fault of another kind comes again
            return _started(build(count))
    return _started(build(1))


@contextlib.contextmanager
def batch_for_playing(
    env: "Env | Source",
    count: int = 1,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Any = None,
    backend: str | None = None,
    render: bool = False,
) -> Iterator[Env]:
    """A new batch of up to `count`. Where none can be built, one that is open is borrowed, whatever its size.

    Without a `backend`, the new one is the reference. A borrowed batch gets its state back if it can save
    it, and is else marked `was_borrowed`, so that its owner begins new episodes. Either plays the last level
    of every curriculum.
    """
    source, kwargs = task_arguments(env, env_kwargs)
    if isinstance(env, Env):
        source, kwargs = env.source, added_arguments(env.env_kwargs, kwargs)
    source, kwargs = task_arguments(source, kwargs, wrappers)

    def build(size: int) -> Env:
        if backend is None:
            return make_reference(source, size, env_kwargs=kwargs, render=render)
        return make(source, size, backend=backend, env_kwargs=kwargs)

    batch: contextlib.AbstractContextManager[Env]
    if isinstance(env, Env) and source is None:
        if wrappers:
            raise ConfigError("env is already built, and cannot be built again under wrappers.")
        batch = _borrowed(env)
    else:
        try:
            batch = one_if_not_several(build, count)
        except ScoutError:
            lenders = (each for each in list(GymnasiumEnv.open_batches) if _runs(each, source, kwargs))
            if (lender := next(lenders, None)) is None:
                raise
            batch = _borrowed(lender)
    with batch as opened:
        opened.finish_curricula()
        yield opened


@contextlib.contextmanager
def _borrowed(env: Env) -> Iterator[Env]:
    try:
        state = copy.deepcopy(env.state_dict())
    except TrainingError:  # it has not been reset, so there are no episodes to give back
        state = None
    try:
        yield env
    finally:
        if state is None:
            env.was_borrowed = True
        else:
            env.load_state_dict(state)


def _started(env: Env) -> Env:
    """Some simulators connect only when they are first reset. A batch that fails there closes itself."""
    if isinstance(env, GymnasiumEnv):
        env.reset()
    return env


def _runs(batch: Env, source: Source, kwargs: Mapping[str, Any]) -> bool:
    if batch.source is None or not same_values(batch.env_kwargs, kwargs):
        return False
    creator = resolve(source).creator
    return creator == resolve(batch.source).creator and (
        creator is not None or batch.name == env_name(source)
    )
