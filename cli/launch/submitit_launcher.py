"""Slurm jobs, and local jobs that behave like them, from submitit."""

import contextlib
import logging
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from typing import Any

import joblib
import submitit
from submitit.core.utils import UncompletedJobError

from ...benchmarks.harness.stopping import kill_tree
from .launcher import Launcher
from .task import Failure, Task, Unfinished

logger = logging.getLogger("scoutrl")
_COMMON_KEYS = (
    *("name", "timeout_min", "stderr_to_stdout"),
    *("nodes", "tasks_per_node", "cpus_per_task", "gpus_per_node", "mem_gb"),
)
# In any other state, such as SUSPENDED or REQUEUE_HOLD, a job may still run.
_ENDED = (
    *("COMPLETED", "CANCELLED", "PREEMPTED", "TIMEOUT", "DEADLINE"),
    *("FAILED", "BOOT_FAIL", "NODE_FAIL", "OUT_OF_MEMORY"),
)
_SECONDS_BETWEEN_QUERIES = (1, 60)


class _Requeued(submitit.helpers.Checkpointable):
    """submitit requeues a job at its time limit only if the job is of this kind."""

    def __call__(self, task: Task) -> Any:
        try:
            return task()
        except UncompletedJobError as refusal:  # it has run out of time too often
            return Failure(f"{refusal} Run the command again to resume.")


class _SubmititLauncher(Launcher):
    def __init__(self, executor: submitit.AutoExecutor, **parameters: Any) -> None:
        executor.update_parameters(**parameters)
        self._executor, self._threads = executor, parameters["cpus_per_task"] or 1

    def submit(self, tasks: Sequence[Task]) -> list[Any]:
        with _default_variable("OMP_NUM_THREADS", str(self._threads)):
            jobs = self._executor.map_array(_Requeued(), tasks)
        logger.info("Submitted %d job(s). The first writes to %s.", len(jobs), jobs[0].paths.folder)
        return jobs

    def result(self, job: Any) -> Any:
        if job.paths.result_pickle.exists():
            return job.results()[0]
        return Unfinished(f"Its output is in {job.paths.folder}.")


class LocalLauncher(_SubmititLauncher):
    def __init__(self, submitit_folder: str, **parameters: Any) -> None:
        super().__init__(submitit.AutoExecutor(submitit_folder, cluster="local"), **parameters)
        self.slots = max(1, joblib.cpu_count() // self._threads)

    def submit(self, tasks: Sequence[Task]) -> list[Any]:
        # Jobs inherit the mask. On Ctrl-C their controller would kill them before they had saved.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            return super().submit(tasks)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def has_ended(self, job: Any) -> bool:
        return bool(job.done())

    def kill(self, job: Any) -> None:
        kill_tree(int(job.job_id))


class SlurmLauncher(_SubmititLauncher):
    """submitit's `done` needs sacct, which not every cluster has, and takes a suspended job for ended."""

    is_local = False

    def __init__(self, submitit_folder: str, max_num_timeout: int, **parameters: Any) -> None:
        super().__init__(
            submitit.AutoExecutor(submitit_folder, cluster="slurm", slurm_max_num_timeout=max_num_timeout),
            **{key if key in _COMMON_KEYS else f"slurm_{key}": value for key, value in parameters.items()},
        )
        self._states: dict[Any, list[str]] = {}  # what the last two queries said of each job
        self._started = self._next_query = time.monotonic()

    def submit(self, tasks: Sequence[Task]) -> list[Any]:
        jobs = super().submit(tasks)
        self._states |= {job: ["PENDING"] for job in jobs}
        return jobs

    def has_ended(self, job: Any) -> bool:
        if job.paths.result_pickle.exists():
            return True
        if time.monotonic() >= self._next_query:
            self._query()
        # Twice, since a job that Slurm requeues passes through such a state, and files can be slow to appear.
        return all(state.startswith(_ENDED) for state in self._states[job])

    def result(self, job: Any) -> Any:
        del self._states[job]
        return super().result(job)

    def is_queued(self, job: Any) -> bool:
        return self._states[job][-1] == "PENDING" and not job.paths.stdout.exists()

    def kill(self, job: Any) -> None:
        job.cancel(check=False)

    def _query(self) -> None:
        queue = _queue()
        for job, states in self._states.items():
            latest = job.state if queue is None else queue.get(job.job_id, "COMPLETED")
            self._states[job] = [states[-1], latest]
        now, (least, most) = time.monotonic(), _SECONDS_BETWEEN_QUERIES
        self._next_query = now + min(max(least, (now - self._started) / 10), most)


def _queue() -> dict[str, str] | None:
    """The state of each of this user's jobs that Slurm still knows, or None if it does not answer."""
    command = ["squeue", "--noheader", "--all", "--array", "--states=all", f"--user={os.getuid()}"]
    # The user's own SQUEUE_PARTITION and the like would hide jobs.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    try:
        listing = subprocess.check_output([*command, "--format=%i %T"], text=True, env=variables, timeout=60)
    except (OSError, subprocess.SubprocessError):
        return None
    return {words[0]: words[-1] for words in map(str.split, listing.splitlines()) if words}


@contextlib.contextmanager
def _default_variable(name: str, value: str) -> Iterator[None]:
    was_set = name in os.environ
    os.environ.setdefault(name, value)
    try:
        yield
    finally:
        if not was_set:
            del os.environ[name]
