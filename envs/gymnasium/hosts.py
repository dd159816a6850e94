"""Where the shards of a batch live: in this process, or in workers that share its block of memory."""

import contextlib
import itertools
import mmap
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import IO, Any, Protocol

import cloudpickle
import gymnasium as gym

from ...core.errors import ConfigError, TrainingError
from .probe import Description, describe
from .recipe import Recipe, portable
from .shard import Plan, Shard

CLOSE_SECONDS = 3.0
"""How long workers may take to close their environments before they are killed."""


class Host(Protocol):
    """What holds the environments of a batch, and answers to the methods of `Shard`."""

    @property
    def is_disturbed(self) -> bool:
        """Whether another batch has used one of these very environments since the last reset."""

    def describe(self) -> Description: ...

    def start(self, plan: Plan, num_envs: int) -> Any:
        """Build the environments, and return the block that they write to."""

    def call_all(self, method: str, *arguments: Any) -> list[Any]: ...

    def call_owner(self, row: int, method: str, *arguments: Any) -> Any: ...

    @property
    def close(self) -> Callable[[], object]: ...


class InProcess:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._shard: Shard | None = None

    @property
    def is_disturbed(self) -> bool:
        return self._shard is not None and self._shard.is_disturbed

    def describe(self) -> Description:
        return describe(self._recipe)

    def start(self, plan: Plan, num_envs: int) -> Any:
        block = mmap.mmap(-1, plan.layout.size)
        self._shard = Shard(self._recipe, plan, range(num_envs), block)
        return block

    def call_all(self, method: str, *arguments: Any) -> list[Any]:
        return [getattr(self._shard, method)(*arguments)]

    def call_owner(self, row: int, method: str, *arguments: Any) -> Any:
        return getattr(self._shard, method)(*arguments)

    def close(self) -> None:
        if self._shard is not None:
            self._shard.close()


class Workers:
    """Fresh interpreters: a fork can deadlock once OpenMP or CUDA has started, and multiprocessing's
    spawn would run the user's script again."""

    is_disturbed = False

    def __init__(self, recipe: Recipe, count: int) -> None:
        if os.name != "posix":
            raise ConfigError("workers needs Linux or macOS. Use workers=0.")
        self._name = recipe.name
        try:
            self._recipe = cloudpickle.dumps(recipe)
        except Exception as error:
            raise ConfigError(
                f"{recipe.name} cannot be sent to a worker ({error}). "
                "Open files and connections inside the function that builds it, or use workers=0."
            ) from error
        self._file = _nameless_file()
        self._workers: list[_Worker] = []
        self._shards: list[range] = []
        self.close = weakref.finalize(self, _stop, self._workers, self._file)
        try:
            self._workers.extend(_Worker(self._file.fileno()) for _ in range(count))
        except OSError as error:
            self.close()
            raise ConfigError(f"Could not start {count} workers: {error}. Use fewer.") from error

    def describe(self) -> Description:
        self._exchange(self._workers, [("prepare", _registrations(), self._recipe)] * len(self._workers))
        return self._exchange(self._workers[:1], [("describe",)])[0]

    def start(self, plan: Plan, num_envs: int) -> Any:
        self._file.truncate(plan.layout.size)
        edges = [num_envs * index // len(self._workers) for index in range(len(self._workers) + 1)]
        self._shards = [range(*pair) for pair in itertools.pairwise(edges)]
        packed = cloudpickle.dumps(plan)
        self._exchange(self._workers, [("start", packed, rows) for rows in self._shards])
        return mmap.mmap(self._file.fileno(), plan.layout.size)

    def call_all(self, method: str, *arguments: Any) -> list[Any]:
        return self._exchange(self._workers, [(method, *arguments)] * len(self._workers))

    def call_owner(self, row: int, method: str, *arguments: Any) -> Any:
        owners = [worker for worker, rows in zip(self._workers, self._shards, strict=True) if row in rows]
        return self._exchange(owners, [(method, *arguments)])[0]

    def _exchange(self, workers: Sequence["_Worker"], requests: Sequence[tuple[Any, ...]]) -> list[Any]:
        results = []
        try:
            for worker, request in zip(workers, requests, strict=True):
                worker.connection.send_bytes(pickle.dumps(request))
            for worker in workers:
                error, result = pickle.loads(worker.connection.recv_bytes())
                if error is not None:
                    break
                results.append(result)
        except (EOFError, OSError):
            number = self._workers.index(worker)
            self.close()
            raise TrainingError(f"Worker {number} of {self._name} {worker.fate()}.") from None
        except BaseException:
            self.close()  # replies are under way, and would be taken for answers to the next request
            raise
        if error is not None:
            if len(workers) > 1:
                self.close()
            raise error
        return results


class _Worker:
    def __init__(self, block_descriptor: int) -> None:
        ours, theirs = socket.socketpair()
        descriptors = (theirs.fileno(), block_descriptor)
        program = (
            f"import sys; sys.path[:] = {[str(entry) for entry in sys.path]!r}; "
            f"from {__package__}.worker import serve; serve(*{descriptors}, {os.getpid()})"
        )
        with ours, theirs:
            # In a session of its own, the worker misses signals meant for the parent's group, and
            # whatever its environments start can be ended together with it.
            self.process = subprocess.Popen(
                [sys.executable, "-c", program],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,
                env={"OMP_NUM_THREADS": "1", "PYGAME_HIDE_SUPPORT_PROMPT": "1", **os.environ},
            )
            ours.setblocking(True)  # whatever socket.setdefaulttimeout says
            theirs.setblocking(True)
            self.connection = Connection(ours.detach())
        self.parent = os.getpid()

    def fate(self) -> str:
        code = self.process.returncode
        if code >= 0:
            return f"exited with code {code}"
        hint = ", perhaps for lack of memory" if code == -signal.SIGKILL else ""
        return f"was killed by {signal.Signals(-code).name}{hint}"


def _stop(workers: list[_Worker], file: IO[bytes]) -> None:
    own = [worker for worker in workers if worker.parent == os.getpid()]  # not those of a fork's parent
    for worker in own:
        worker.connection.close()
    deadline = time.monotonic() + CLOSE_SECONDS
    for worker in own:
        with contextlib.suppress(subprocess.TimeoutExpired):
            worker.process.wait(max(0.0, deadline - time.monotonic()))
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(worker.process.pid, signal.SIGKILL)
        worker.process.wait()
    file.close()


def _nameless_file() -> IO[bytes]:
    """Memory that workers can map. It has no name, so not even `kill -9` can leave it behind."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("scoutrl"), "r+b")
    return tempfile.TemporaryFile()


def _registrations() -> dict[str, bytes]:
    """Gymnasium's registry, since a function that calls `gym.make` relies on what this process registered."""
    packed = {}
    for env_id, spec in gym.registry.items():
        with contextlib.suppress(Exception):  # matters only if it is used, and then the worker says so
            packed[env_id] = cloudpickle.dumps(portable(spec))
    return packed
