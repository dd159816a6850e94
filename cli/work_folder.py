"""The folder through which a launch and its workers share tasks, results and the order to stop.

A launcher returns all of its results or none, so one dead worker would lose everyone's work.
"""

import contextlib
import os
import pickle
import shutil
import signal
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import cloudpickle

from ..core.errors import ScoutError, StorageError
from .main import prepare_process

ATTEMPTS = 3
POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Failure:
    """In place of the result of an item that raised, or whose worker kept dying."""

    message: str


def attempt(task: Callable[[], Any]) -> Any:
    try:
        return task()
    except Exception as error:
        is_mistake = isinstance(error, ScoutError) and not os.environ.get("SCOUTRL_TRACEBACK")
        return Failure(str(error) if is_mistake else traceback.format_exc().strip())
    except SystemExit as stop:
        if signal_of(stop):
            raise
        return Failure(stop.code if isinstance(stop.code, str) else f"It exited with status {stop.code}.")


def signal_of(stop: SystemExit) -> int | None:
    """The signal that a run has saved for, if that is why it exits."""
    return (
        stop.code - 128 if isinstance(stop.code, int) and stop.code - 128 in signal.valid_signals() else None
    )


@dataclass(frozen=True)
class WorkFolder:
    """Only its owner can open it, and it lasts for one launch, so its pickles are that launch's own."""

    path: Path
    working_directory: str
    in_worker: ClassVar[bool] = False

    @classmethod
    @contextlib.contextmanager
    def holding(cls, tasks: Sequence[Callable[[], Any]], parent: Path) -> Iterator[Self]:
        try:
            parent.mkdir(parents=True, exist_ok=True)
            folder = cls(Path(tempfile.mkdtemp(prefix=".launch-", dir=parent)).absolute(), os.getcwd())
        except OSError as error:
            raise StorageError(f"Cannot use {parent}: {error.strerror}.") from error
        try:
            for index, task in enumerate(tasks):
                folder._write(index, "task", task)
            (folder.path / "open").touch()
            yield folder
        finally:
            shutil.rmtree(folder.path, ignore_errors=True)

    def close(self) -> None:
        """Have running tasks save and stop, and the others not start."""
        (self.path / "open").unlink(missing_ok=True)

    def is_open(self) -> bool:
        return (self.path / "open").exists()

    def is_busy(self) -> bool:
        return any(self.path.glob("*.running"))

    def has_result(self, index: int) -> bool:
        return self._file(index, "result").exists()

    def result(self, index: int) -> Any:
        return self._read(index, "result")

    def deaths(self, index: int) -> int:
        """How often its worker has died. A task counts one when it starts, and takes it back if it ends."""
        return self._read(index, "deaths") if self._file(index, "deaths").exists() else 0

    def set_deaths(self, index: int, count: int) -> None:
        self._write(index, "deaths", count)

    def fail(self, index: int, message: str) -> None:
        self._write(index, "result", Failure(message))

    def forget_running(self) -> None:
        for file in self.path.glob("*.running"):
            file.unlink(missing_ok=True)

    def work(self, index: int) -> None:
        """A worker's part. Launchers may repeat it: a task that has a result is not run again."""
        WorkFolder.in_worker = True
        while self.is_open() and not self.has_result(index) and (deaths := self.deaths(index)) < ATTEMPTS:
            try:
                with self._running(index, deaths):
                    os.chdir(self.working_directory)
                    prepare_process()
                    self._write(index, "result", attempt(lambda: self._read(index, "task")()))
            except KeyboardInterrupt:
                return
            except SystemExit as stop:
                # The run has saved, so now the launcher may have its signal. submitit requeues on SIGUSR2.
                # It ignores the SIGTERM that Slurm sends first, and then the run goes on until the other.
                if self.is_open() and (number := signal_of(stop)):
                    self._pass_on(number, index)

    def _pass_on(self, number: int, index: int) -> None:
        try:
            signal.raise_signal(number)
        except RuntimeError as refusal:  # submitit's, once the job has run out of time too often
            self.fail(index, f"{refusal} Run the command again to resume.")

    @contextlib.contextmanager
    def _running(self, index: int, deaths: int) -> Iterator[None]:
        ended = threading.Event()

        def watch() -> None:
            while not ended.wait(POLL_SECONDS):
                if not self.is_open():
                    return os.kill(os.getpid(), signal.SIGUSR1)
            return None

        def stop(number: int, frame: object) -> None:
            if not ended.is_set():
                raise SystemExit(128 + number)

        # Outside its training loop a run has nothing to save, but it must still unwind to this block.
        numbers = (signal.SIGUSR1, signal.SIGUSR2)
        previous = {number: signal.signal(number, stop) for number in numbers}
        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            self.set_deaths(index, deaths + 1)
            self._file(index, "running").touch()
            yield
        finally:
            ended.set()
            watcher.join()
            with contextlib.suppress(FileNotFoundError):  # the launch has ended
                self.set_deaths(index, deaths)
                self._file(index, "running").unlink()
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _file(self, index: int, kind: str) -> Path:
        return self.path / f"{index}.{kind}"

    def _read(self, index: int, kind: str) -> Any:
        return pickle.loads(self._file(index, kind).read_bytes())

    def _write(self, index: int, kind: str, value: Any) -> None:
        partial = self._file(index, f"{kind}.partial")
        partial.write_bytes(cloudpickle.dumps(value))
        partial.replace(self._file(index, kind))
