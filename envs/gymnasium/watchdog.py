"""Saying which environment hangs, since the thread that waits for it cannot."""

import itertools
import logging
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.run.signals import stop_requested
from ..faults import describe_place

logger = logging.getLogger("scoutrl")

PATIENCE_SECONDS = 30.0
"""How long a call may take before it is reported. Each further report comes after twice as long."""
POLL_SECONDS = 0.5


class Watchdog:
    def __init__(self, name: str) -> None:
        self._name = name
        self.busy = np.zeros(0, bool)
        """Which environments are inside a call, as their shards note it."""
        self._call: tuple[str, float, int] | None = None
        self._patience, self._has_said = PATIENCE_SECONDS, False
        self._closed = threading.Event()
        threading.Thread(target=_watch, args=(weakref.ref(self), self._closed), daemon=True).start()

    def run(self, what: str, function: Callable[..., Any], *arguments: Any) -> Any:
        self._has_said = False
        self._call = what, time.monotonic(), threading.get_ident()
        try:
            return function(*arguments)
        except (KeyboardInterrupt, SystemExit) as error:
            self.look(is_stopping=True, frames=traceback.extract_tb(error.__traceback__))
            raise
        finally:
            self._call = None

    def look(self, is_stopping: bool, frames: traceback.StackSummary | None = None) -> None:
        if (call := self._call) is None:
            return
        what, started, thread = call
        seconds = time.monotonic() - started
        if seconds >= self._patience:
            self._patience = 2 * seconds
        elif not is_stopping or self._has_said or seconds < 2 * POLL_SECONDS:
            return
        self._has_said = True
        rows = np.flatnonzero(self.busy).tolist()
        which = f" (environment {', '.join(map(str, rows))})" if rows else ""
        frames = frames or traceback.extract_stack(sys._current_frames().get(thread))
        inside = list(itertools.takewhile(lambda frame: frame.filename != __file__, reversed(frames)))
        place = describe_place(inside[::-1])
        at = f", at {place}" if place else ""
        logger.warning(f"{self._name}{which} has not returned from {what} after {seconds:.0f} s{at}.")

    def close(self) -> None:
        self._closed.set()


def _watch(reference: "weakref.ref[Watchdog]", closed: threading.Event) -> None:
    while not closed.wait(POLL_SECONDS) and (watchdog := reference()):
        watchdog.look(stop_requested())
        del watchdog
