"""Doing a job in a process of its own, so that its failure costs no other."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import filelock

from ..core.errors import TrainingError
from ..core.files import writing
from ..core.run_directory import RunDirectory
from ..core.signals import DeferredStop
from .jobs import Job, overrides
from .labels import write_label
from .machine import describe_machine
from .suite_folder import SuiteFolder

_ATTEMPTS = 3


def run_job(job: Job, folder: SuiteFolder, device: str) -> None:
    run_dir, log, started = folder.path / job.name, folder.path / f"{job.name}.log", time.monotonic()
    if (run_dir / ".lock").exists():
        with filelock.FileLock(run_dir / ".lock"):
            pass  # the run of a worker that was killed may still be going
    folder.start(job)
    if job.label:
        write_label(run_dir, **vars(job.label))
    for _ in range(_ATTEMPTS):
        status = _run_process(_arguments(job, folder, device), log, job.alone)
        if status != -signal.SIGKILL:
            break
    if status:
        last_line = log.read_text(encoding="utf-8", errors="replace").strip().rpartition("\n")[2]
        error = f"It was ended by signal {-status}." if status < 0 else last_line.removeprefix("error: ")
        folder.write_record(job, error=error)
        raise TrainingError(error)
    summary, seconds = RunDirectory(run_dir).read_summary(), time.monotonic() - started
    folder.write_record(job, machine=describe_machine(), seconds=seconds, summary=summary)


def _arguments(job: Job, folder: SuiteFolder, device: str) -> list[str]:
    keys, place = folder.filled(job.keys), str(folder.path / job.name)
    if job.kind == "measure":
        return ["scoutrl.benchmarks.measure", json.dumps(keys), place]
    if job.kind == "sb3":
        return ["scoutrl.benchmarks.peer_run", json.dumps(keys), place]
    if job.kind == "collect":
        return ["scoutrl.cli", "collect", *overrides(keys | {"out": place})]
    defaults = {"threads": 1, "device": device, "progress": False, "plot": False}
    return ["scoutrl.cli", "train", *overrides(defaults | keys | {"run_dir": place})]


def _run_process(arguments: list[str], log: Path, alone: bool) -> int:
    """A signal to stop is passed on, and acted on here once the process has saved."""
    threads = {} if alone else {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with writing(log):
        log.parent.mkdir(parents=True, exist_ok=True)
        output = log.open("ab")
    with output, DeferredStop(enabled=True) as stop:
        command, is_told = [sys.executable, "-m", *arguments], False
        process = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | threads)
        while process.poll() is None:
            if stop.received and not is_told:
                process.terminate()
                is_told = True
            time.sleep(0.05)
    return process.returncode
