"""Holding back a request to stop until the run has been saved."""

import signal
import threading
from types import FrameType
from typing import Any, ClassVar, Self

_NAMES = ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2")  # schedulers warn of a time limit with the last two
STOP_SIGNALS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]


class DeferredStop:
    """Inside the block a stop signal only sets `received`; leaving the block then acts on it.

    SIGINT becomes KeyboardInterrupt, and a second one is not held back. The others exit with the shell's
    usual status, 128 plus the signal's number.
    """

    active: ClassVar[list["DeferredStop"]] = []

    def __init__(self, *, enabled: bool) -> None:
        self.received: signal.Signals | None = None
        self._enabled = enabled and threading.current_thread() is threading.main_thread()
        self._previous: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if self._enabled:
            self._previous = {number: signal.signal(number, self._note) for number in STOP_SIGNALS}
        self.active.append(self)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        self.active.remove(self)
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if error_type is None and self.received is not None:
            raise exit_for(self.received)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == self.received == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = signal.Signals(number)


def exit_for(number: int) -> BaseException:
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)


def stop_requested() -> bool:
    """Whether a signal is being held back, so that a long wait should end."""
    return any(each.received for each in DeferredStop.active)
