"""Finding what is wrong with an environment before a training run does."""

import contextlib
import signal
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from ...core.errors import ScoutError
from .. import registry
from ..factory import env_name, keyword_arguments
from ..faults import describe_fault
from ..gymnasium.recipe import Recipe
from ..sources import Source, Target, is_mujoco_task, resolve
from .batch import check_batch
from .plain import check_plain
from .report import Report

__all__ = ["Report", "check"]


class _OutOfTime(BaseException):
    """Not an Exception, so that an environment's own handlers let it through."""


def check(
    env: Source, env_kwargs: Mapping[str, Any] | None = None, *, seconds: float = 10.0, timeout: float = 120.0
) -> Report:
    """Play `env` at random for about `seconds` at most. `timeout` interrupts one that hangs."""
    target, kwargs = Target(env_name(env), resolve(env).creator), keyword_arguments(env_kwargs)
    report = Report(target.name)
    is_plain = not is_mujoco_task(target.creator) if target.creator else bool(registry.find_spec(target.name))
    try:
        with _deadline(timeout):
            if is_plain:
                check_plain(Recipe.of(target, kwargs, render=False), report, 0.8 * seconds)
            if not report.errors:  # it would only meet the first of them again
                check_batch(env, kwargs, report, 0.2 * seconds, judge_episodes=not is_plain)
    except _OutOfTime as error:
        report.error(
            "timeout",
            f"The check was still running after {timeout:g} s. {describe_fault(error).partition(': ')[2]}",
            "Look there for an endless loop or a wait. If the environment is just slow, raise timeout.",
        )
    except ScoutError as error:
        report.error("refused", str(error))
    return report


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
