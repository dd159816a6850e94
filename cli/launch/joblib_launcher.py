"""Local worker processes, from joblib's loky."""

import os
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, Future
from typing import Any

import joblib
from joblib.externals.loky import ProcessPoolExecutor

from ...benchmarks.harness.stopping import SECONDS_TO_SAVE, is_alive, kill_tree
from .launcher import Launcher
from .task import POLL_SECONDS, Task, Unfinished

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
_IDLE_SECONDS = 300
# Importing torch takes seconds, so later launches reuse the workers that have the same number of threads.
_idle_pools: defaultdict[int, list[ProcessPoolExecutor]] = defaultdict(list)
_busy = threading.Lock()


class JoblibLauncher(Launcher):
    """Each worker is a pool of its own, because a pool ends all of its workers when one dies."""

    def __init__(self, n_jobs: int) -> None:
        self.slots = joblib.effective_n_jobs(n_jobs)
        self._threads = max(1, joblib.cpu_count() // self.slots)
        self._pools: dict[Future[Any], ProcessPoolExecutor] = {}

    def submit(self, tasks: Sequence[Task]) -> list[Future[Any]]:
        return [self._submit(task) for task in tasks]

    def has_ended(self, job: Future[Any]) -> bool:
        return job.done()

    def result(self, job: Future[Any]) -> Any:
        pool = self._pools.pop(job)
        if isinstance(job.exception(), BrokenExecutor):
            return Unfinished()
        _idle_pools[self._threads].append(pool)
        return job.result()

    def kill(self, job: Future[Any]) -> None:
        self._pools.pop(job).shutdown(kill_workers=True)

    def _submit(self, task: Task) -> Future[Any]:
        idle = _idle_pools[self._threads]
        pool = idle.pop() if idle else self._new_pool()
        try:
            job: Future[Any] = pool.submit(_run, task)
        except BrokenExecutor:  # its worker died while it was idle
            return self._submit(task)
        self._pools[job] = pool
        return job

    def _new_pool(self) -> ProcessPoolExecutor:
        limits = {name: os.environ.get(name, str(self._threads)) for name in _THREAD_LIMITS}
        return ProcessPoolExecutor(
            max_workers=1,
            timeout=_IDLE_SECONDS,
            initializer=_start_worker,
            initargs=[os.getpid()],
            env=limits,
        )


def _start_worker(command_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command decides what Ctrl-C ends
    threading.Thread(target=_exit_after, args=[command_pid], daemon=True).start()


def _exit_after(command_pid: int) -> None:
    """loky's workers would outlive a command that was killed."""
    while is_alive(command_pid):
        time.sleep(POLL_SECONDS)
    _busy.acquire(timeout=SECONDS_TO_SAVE)
    kill_tree(os.getpid())


def _run(task: Task) -> Any:
    with _busy:
        return task()
