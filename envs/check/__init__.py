"""Finding what is wrong with an environment before a training run does."""

import contextlib
import signal
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from ...core.errors import ConfigError, ScoutError
from .. import registry
from ..borrowing import one_if_not_several
from ..factory import env_name, make, task_arguments
from ..faults import describe_fault
from ..gymnasium.recipe import Recipe
from ..native.driver import NativeEnv
from ..native.task import Task
from ..sources import Source, Target, import_module, is_mujoco_task, resolve
from .batch import check_batch
from .plain import check_plain
from .report import Report

__all__ = ["Report", "check"]

_NUM_ENVS = 8


class _OutOfTime(BaseException):
    """Not an Exception, so that an environment's own handlers let it through."""


def check(
    env: "Source | Task | NativeEnv",
    env_kwargs: Mapping[str, Any] | None = None,
    *,
    wrappers: Any = None,
    seconds: float = 10.0,
    timeout: float = 120.0,
) -> Report:
    """Play `env` at random for about `seconds` at most. `timeout` interrupts one that hangs."""
    env, kwargs = task_arguments(env, env_kwargs, wrappers)
    if task := _native_task(env):
        if kwargs:
            raise ConfigError(f"The native task {task.name} takes no env_kwargs. Its numbers are its params.")
        with _reporting(task.name, timeout) as report:
            check_batch(NativeEnv(task, num_envs=_NUM_ENVS), report, seconds, judge_episodes=True)
        return report

    assert not isinstance(env, Task | NativeEnv)
    target = Target(env_name(env), resolve(env).creator)
    is_plain = not is_mujoco_task(target.creator) if target.creator else bool(registry.find_spec(target.name))
    with _reporting(target.name, timeout) as report:
        if is_plain:
            check_plain(Recipe.of(target, kwargs, render=False), report, 0.8 * seconds)
        if not report.errors:  # it would only meet the first of them again
            with one_if_not_several(lambda count: make(env, count, env_kwargs=kwargs), _NUM_ENVS) as batch:
                check_batch(batch, report, 0.2 * seconds, judge_episodes=not is_plain)
    return report


def _native_task(env: object) -> Task | None:
    if isinstance(env, str) and ":" in env:
        module, _, name = env.partition(":")
        env = getattr(import_module(module), name, None)
    return env.task if isinstance(env, NativeEnv) else env if isinstance(env, Task) else None


@contextlib.contextmanager
def _reporting(name: str, timeout: float) -> Iterator[Report]:
    """A report, in which a hang or a refusal becomes an error."""
    report = Report(name)
    try:
        with _deadline(timeout):
            yield report
    except _OutOfTime as error:
        report.error(
            "timeout",
            f"The check was still running after {timeout:g} s. {describe_fault(error).partition(': ')[2]}",
            "Look there for an endless loop or a wait. If the environment is just slow, raise timeout.",
        )
    except ScoutError as error:
        report.error("refused", str(error))


@contextlib.contextmanager
def _deadline(seconds: float) -> Iterator[None]:
    if not hasattr(signal, "setitimer") or threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        raise _OutOfTime("It was interrupted here")

    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds, 1.0)  # it repeats, since `close` may hang as well
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
