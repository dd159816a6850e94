"""Holding back a request to stop until the run has been saved."""

import contextlib
import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any, ClassVar, Self

logger = logging.getLogger("scoutrl")
_SECONDS_TO_UNWIND = 5.0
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
        self._cleanup = contextlib.ExitStack()
        self._wait: tuple[float, threading.Event] | None = None
        self.is_signalled = False
        """True even before Python has run the handler that sets `received`."""
        self._is_watching = self._is_overdue = False

    def __enter__(self) -> Self:
        if self._enabled:
            self._previous = {number: signal.signal(number, self._note) for number in STOP_SIGNALS}
        self.active.append(self)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        self.active.remove(self)
        self._cleanup.close()
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if error_type is None and self.received is not None:
            raise exit_for(self.received)

    @contextlib.contextmanager
    def waiting_at_most(self, seconds: float) -> Iterator[None]:
        """For work that may hang: a signal that arrives inside this block is held back only so long."""
        if self._enabled and not self._is_watching:
            self._start_watching()
        self._wait = seconds, (done := threading.Event())
        try:
            yield
        finally:
            self._wait = None
            done.set()

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self._is_overdue or number == self.received == signal.SIGINT:
            raise exit_for(number)
        self.received = signal.Signals(number)

    def _start_watching(self) -> None:
        """Python runs no handler while the main thread is stuck in C, but it writes to a socket."""
        reader, writer = socket.socketpair()
        writer.setblocking(False)
        self._cleanup.enter_context(writer)
        self._cleanup.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno()))
        self._cleanup.callback(writer.send, b"\0")
        threading.Thread(target=self._watch, args=(reader,), daemon=True).start()
        self._is_watching = True

    def _watch(self, reader: socket.socket) -> None:
        with reader:
            while number := int.from_bytes(reader.recv(1)):
                if number not in STOP_SIGNALS or not (wait := self._wait):
                    continue
                self.is_signalled = True
                if not wait[1].wait(wait[0]):
                    logger.warning(
                        f"{signal.Signals(number).name}: the iteration has not ended after {wait[0]:.0f} s, "
                        "so the run stops without it. Its last checkpoint is kept."
                    )
                    self._is_overdue = True
                    os.kill(os.getpid(), number)
                    if not wait[1].wait(_SECONDS_TO_UNWIND):
                        os._exit(128 + number)


def exit_for(number: int) -> BaseException:
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)


def stop_requested() -> bool:
    """Whether a signal is being held back, so that a long wait should end."""
    return any(each.received or each.is_signalled for each in DeferredStop.active)
