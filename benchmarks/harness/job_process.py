"""Doing a job in a process of its own, so that its failure costs no other."""

import contextlib
import functools
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import filelock

from ...core.errors import TrainingError
from ...core.files import writing
from ...core.run.directory import RunDirectory
from ...core.run.metrics import read_metrics
from ...core.run.signals import DeferredStop
from ..labels import write_label
from ..machine import describe_machine
from . import job_main
from .job_reads import ReadRecorder
from .jobs import Job, overrides
from .suite_folder import SuiteFolder

Verbs: TypeAlias = Mapping[str, Callable[[Sequence[str]], None]]
"""The functions that run `train` and `collect` with given overrides."""
_ATTEMPTS = 3
_KILLED = -9  # the status after SIGKILL, as when memory runs out
_NEVER_PATHS = ("algo", "reward", "backend", "device")


def run_job(job: Job, folder: SuiteFolder, device: str, verbs: Verbs) -> None:
    run_dir, log, started = folder.path / job.name, folder.path / f"{job.name}.log", time.monotonic()
    if (run_dir / ".lock").exists():
        with filelock.FileLock(run_dir / ".lock"):
            pass  # the run of a worker that was killed may still be saving
    folder.start(job)
    if job.label:
        write_label(run_dir, **vars(job.label))
    named = [value for key, value in folder.filled(job.keys).items() if key not in _NEVER_PATHS]
    recorder = ReadRecorder(folder.reads_file(job), folder.path)
    orders = pickle.dumps((recorder, list(_texts(named)), _work(job, folder, device, verbs)))
    for _ in range(_ATTEMPTS):
        status = _run_process(orders, log, job.alone)
        if status != _KILLED:
            break
    if status:
        last_line = log.read_text(encoding="utf-8", errors="replace").strip().rpartition("\n")[2]
        error = f"It was ended by signal {-status}." if status < 0 else last_line.removeprefix("error: ")
        folder.write_record(job, error=error)
        raise TrainingError(error)
    summary, seconds = RunDirectory(run_dir).read_summary(), time.monotonic() - started
    if job.keys.get("eval_every"):
        summary["eval_curve"] = evaluation_curve(run_dir)
    folder.write_record(job, machine=describe_machine(), seconds=seconds, summary=summary)


def evaluation_curve(run_dir: Path) -> list[list[float]]:
    """The steps and the return of each evaluation."""
    rows = read_metrics(RunDirectory(run_dir).metrics_file)
    return [[row["steps"], row["eval_return"]] for row in rows if "eval_return" in row]


def _work(job: Job, folder: SuiteFolder, device: str, verbs: Verbs) -> Callable[[], None]:
    keys, place = folder.filled(job.keys), str(folder.path / job.name)
    if job.kind == "measure":
        return functools.partial(job_main.measure, keys, place)
    if job.kind == "sb3":
        return functools.partial(job_main.train_peer, keys, place)
    if job.kind == "collect":
        return functools.partial(verbs["collect"], overrides(keys | {"out": place}))
    defaults = {"threads": 1, "device": device, "progress": False, "plot": False}
    if folder.allow_code_change:
        defaults["allow_code_change"] = True
    return functools.partial(verbs["train"], overrides(defaults | keys | {"run_dir": place}))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)


def _run_process(orders: bytes, log: Path, alone: bool) -> int:
    """A signal to stop is passed on by closing the process's input, and acted on here once it has saved."""
    threads = {} if alone else {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    variables = os.environ | threads | {"PYTHONIOENCODING": "utf-8"}
    with writing(log):
        log.parent.mkdir(parents=True, exist_ok=True)
        output = log.open("ab")
    command = [sys.executable, "-m", job_main.__name__]
    with (
        output,
        DeferredStop(enabled=True) as stop,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=output, stderr=output, env=variables
        ) as process,
    ):
        assert process.stdin is not None
        with contextlib.suppress(OSError):  # if it has already ended, its log says why
            process.stdin.write(orders)
            process.stdin.flush()
        while process.poll() is None and not stop.received:
            time.sleep(0.05)
    return process.returncode
