"""One piece of work, as a worker runs it."""

import contextlib
import os
import pickle
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from ...benchmarks.harness.stopping import is_alive, request_stop
from ...core.errors import ScoutError
from ...core.run.signals import STOP_SIGNALS
from ..process import prepare_process

POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Failure:
    """Stands in for the result of an item that raised, or whose worker kept dying."""

    message: str


@dataclass(frozen=True)
class Unfinished:
    """Stands in for the result of a task that was stopped, or whose worker died."""

    hint: str = ""


def attempt(work: Callable[[], Any]) -> Any:
    """Return the result of `work`, or a `Failure`. Only an exit because of a signal is passed on."""
    try:
        return work()
    except Exception as error:
        is_mistake = isinstance(error, ScoutError) and not os.environ.get("SCOUTRL_TRACEBACK")
        return Failure(str(error) if is_mistake else traceback.format_exc().strip())
    except SystemExit as stop:
        if isinstance(stop.code, int) and stop.code - 128 in STOP_SIGNALS:
            raise
        return Failure(stop.code if isinstance(stop.code, str) else f"It exited with status {stop.code}.")


@dataclass(frozen=True)
class Task:
    work: bytes
    """A pickled function. It may name the user's modules, so it is loaded in their folder."""
    working_directory: str
    stop_file: Path
    """The command creates it to have its tasks save and stop, on whichever machine they are."""
    command_pid: int | None
    """The process that the task must not outlive, if that is on the worker's machine."""
    in_worker: ClassVar[bool] = False

    def __call__(self) -> Any:
        Task.in_worker = True
        os.chdir(self.working_directory)
        prepare_process()
        while self._is_wanted():
            try:
                with self._stoppable():
                    return attempt(lambda: pickle.loads(self.work)())
            except KeyboardInterrupt:
                break
            except SystemExit as stop:
                # The run has saved, so now the launcher may have its signal. submitit requeues on SIGUSR2.
                # It ignores the SIGTERM that Slurm sends first, and then the run goes on until the other.
                if self._is_wanted() and isinstance(stop.code, int):
                    signal.raise_signal(stop.code - 128)
        return Unfinished()

    def _is_wanted(self) -> bool:
        return not self.stop_file.exists() and (self.command_pid is None or is_alive(self.command_pid))

    @contextlib.contextmanager
    def _stoppable(self) -> Iterator[None]:
        ended = threading.Event()

        def watch() -> None:
            while not ended.wait(POLL_SECONDS):
                if not self._is_wanted():
                    request_stop()
                    return

        def unwind(number: int, frame: object) -> None:
            if not ended.is_set():
                raise SystemExit(128 + number)

        # Outside its training loop a run has nothing to save, but it must still unwind to this block.
        previous = {each: signal.signal(each, unwind) for each in STOP_SIGNALS if each != signal.SIGINT}
        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)
