"""Submitting tasks until each has a result."""

import functools
import importlib.util
import logging
import os
import sys
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle
import joblib
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from ...benchmarks.harness.stopping import SECONDS_TO_SAVE
from ...core.errors import ConfigError, ScoutError, missing_extra
from ...core.run.signals import DeferredStop
from .joblib_launcher import JoblibLauncher
from .launcher import Launcher
from .ray_launcher import RayLauncher
from .task import POLL_SECONDS, Failure, Task, Unfinished, attempt

logger = logging.getLogger("scoutrl")
Item = TypeVar("Item")
Result = TypeVar("Result")
_ATTEMPTS = 3
_EXTRAS = {"ray": "ray", "submitit_local": "slurm", "submitit_slurm": "slurm"}


def launch(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result | Failure]:
    """Return `function(item)` for each item, in order. Call it from a verb's job.

    An item whose worker dies is launched again, so `function` should resume its work. When it is told to
    stop by a signal, it should save and exit with 128 plus the signal's number, as `DeferredStop` does.
    """
    works = [functools.partial(function, item) for item in items]
    if not works or not runs_elsewhere():
        return [attempt(work) for work in works]
    config = HydraConfig.get()
    options: Any = OmegaConf.to_container(config.launcher, resolve=True)
    del options["_target_"]
    kind = options.pop("kind")
    stop_file = Path(config.sweep.dir, f".stop-{uuid.uuid4().hex}").absolute()
    try:
        launcher = _launcher(kind, options)
        command_pid = os.getpid() if launcher.is_local else None
        tasks = [Task(cloudpickle.dumps(work), os.getcwd(), stop_file, command_pid) for work in works]
        return _complete(launcher, tasks)
    except ScoutError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())
        raise ConfigError(f"hydra/launcher={kind} could not start a job: {cause}") from error
    finally:
        stop_file.unlink(missing_ok=True)


def runs_elsewhere() -> bool:
    """Whether `launch` uses other processes. A worker has its share of the machines, and launches no more."""
    if Task.in_worker or not HydraConfig.initialized():
        return False
    launcher = HydraConfig.get().launcher
    if "kind" not in launcher:
        raise ConfigError(f"This needs hydra/launcher= to be basic, joblib, {', '.join(_EXTRAS)}.")
    if launcher.kind == "joblib":
        if not isinstance(launcher.n_jobs, int) or launcher.n_jobs == 0:
            raise ConfigError(f"hydra.launcher.n_jobs must be a number of processes, got {launcher.n_jobs}.")
        return bool(joblib.effective_n_jobs(launcher.n_jobs) > 1)
    return bool(launcher.kind != "basic")


def _launcher(kind: str, options: dict[str, Any]) -> Launcher:
    if kind == "joblib":
        return JoblibLauncher(**options)
    if kind != "ray" and sys.platform == "win32":
        raise ConfigError(f"hydra/launcher={kind} needs POSIX signals, which Windows lacks. Use joblib.")
    if not importlib.util.find_spec(kind.partition("_")[0]):
        raise missing_extra(f"hydra/launcher={kind}", _EXTRAS[kind])
    if kind == "ray":
        return RayLauncher(**options["ray"])
    from .submitit_launcher import LocalLauncher, SlurmLauncher

    return LocalLauncher(**options) if kind == "submitit_local" else SlurmLauncher(**options)


def _complete(launcher: Launcher, tasks: Sequence[Task]) -> list[Any]:
    """When this returns or raises, no job is left."""
    waiting = deque(range(len(tasks)))
    jobs: dict[int, Any] = {}
    results: dict[int, Any] = {}
    deaths: Counter[int] = Counter()
    with DeferredStop(enabled=True) as stop:
        try:
            while (waiting or jobs) and not stop.received:
                free = (launcher.slots or len(tasks)) - len(jobs)
                if batch := [waiting.popleft() for _ in range(min(free, len(waiting)))]:
                    jobs.update(zip(batch, launcher.submit([tasks[index] for index in batch]), strict=True))
                time.sleep(POLL_SECONDS)
                for index in [index for index, job in jobs.items() if launcher.has_ended(job)]:
                    result = results[index] = attempt(functools.partial(launcher.result, jobs.pop(index)))
                    if not isinstance(result, Unfinished) or stop.received:
                        continue
                    deaths[index] += 1
                    if deaths[index] < _ATTEMPTS:
                        logger.warning("A worker died. Launching its job again.")
                        waiting.append(index)
                    else:
                        died = f"Its worker died {_ATTEMPTS} times, perhaps for lack of memory."
                        results[index] = Failure(f"{died} {result.hint}".strip())
            if jobs:
                _let_save(launcher, list(jobs.values()), tasks[0].stop_file)
        finally:
            for job in jobs.values():
                launcher.kill(job)
    return [results[index] for index in range(len(tasks))]


def _let_save(launcher: Launcher, jobs: Sequence[Any], stop_file: Path) -> None:
    """A second Ctrl-C ends the wait."""
    stop_file.parent.mkdir(parents=True, exist_ok=True)
    stop_file.touch()
    deadline = time.monotonic() + SECONDS_TO_SAVE
    while time.monotonic() < deadline:
        if all(launcher.has_ended(job) or launcher.is_queued(job) for job in jobs):
            return
        time.sleep(POLL_SECONDS)
