"""What the scheduling loop needs from joblib, Ray or submitit."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from .task import Task


class Launcher(ABC):
    """A job is the library's own handle on a task that was submitted."""

    slots: int | None = None
    """How many jobs may be submitted at a time, if the library has no queue."""
    is_local = True
    """Whether its workers are on this machine."""

    @abstractmethod
    def submit(self, tasks: Sequence[Task]) -> list[Any]:
        """Return a job for each task."""

    @abstractmethod
    def has_ended(self, job: Any) -> bool: ...

    @abstractmethod
    def result(self, job: Any) -> Any:
        """Return what the task returned, or `Unfinished` to have it submitted again."""

    @abstractmethod
    def kill(self, job: Any) -> None: ...

    def is_queued(self, job: Any) -> bool:
        """Whether the job is known not to have started, so that it has nothing to save."""
        return False
