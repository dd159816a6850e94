"""One piece of a suite, done in a process of its own so that its failure costs no other."""

import contextlib
import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import filelock
import torch

from ..core.errors import StorageError, TrainingError
from ..core.files import write_text, writing
from ..core.run_directory import RunDirectory
from ..core.signals import DeferredStop
from .labels import Label, read_json_object, write_label
from .machine import describe_machine

FORMAT_VERSION = 1
_ATTEMPTS = 3
_PLAIN = re.compile(r"[\w./:+-]+")


@dataclass(frozen=True, kw_only=True)
class Job:
    name: str
    """Also its folder within the suite's."""
    kind: Literal["train", "collect", "sb3", "measure"]
    keys: Mapping[str, Any]
    """They may hold the names of `Places`, in braces."""
    label: Label | None = None
    minutes: float | None = None
    needs: tuple[str, ...] = ()
    alone: bool = False
    """Whether it has the machine to itself, with all of its cores."""

    @property
    def command(self) -> str:
        """What it does, with no path of this machine in it."""
        return " ".join([self.kind, *overrides(self.keys)])

    def uses(self, place: str) -> list[str]:
        """The names of the files that it reads in `inputs` or `data`."""
        return re.findall(rf"\{{{place}\}}/([^\"/]+)", json.dumps(self.keys, ensure_ascii=False))


@dataclass(frozen=True)
class Places:
    runs: Path
    data: Path
    suite: Path

    def filled(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: self.filled(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self.filled, value))
        paths = {"inputs": self.runs / "inputs", "data": self.data, "suite": self.suite}
        pattern = rf"\{{({'|'.join(paths)})\}}"
        return re.sub(pattern, lambda name: str(paths[name[1]]), value) if isinstance(value, str) else value

    def record(self, job: Job) -> Path:
        """Beside the job's folder, which a dataset wants for itself."""
        return self.runs / f"{job.name}.json"


def overrides(keys: Mapping[str, Any]) -> list[str]:
    def text(value: Any) -> str:
        if isinstance(value, list):
            return f"[{','.join(map(text, value))}]"
        if isinstance(value, str):
            return value if _PLAIN.fullmatch(value) else "'" + value.replace("'", "\\'") + "'"
        return json.dumps(value)

    return [f"{key}={text(value)}" for key, value in keys.items()]


def obstacle(job: Job, places: Places) -> str | None:
    """Why this machine cannot do the job."""
    for need in job.needs:
        if not (torch.cuda.is_available() if need == "gpu" else importlib.util.find_spec(need)):
            return "it needs a GPU" if need == "gpu" else f"it needs the package {need}"
    missing = [name for name in job.uses("data") if not (places.data / name).exists()]
    return f"it needs {places.data / missing[0]}" if missing else None


def finished_record(job: Job, places: Places) -> dict[str, Any] | None:
    """What the job left when it last ended well, unless the suite has changed it since."""
    with contextlib.suppress(StorageError):
        record = read_json_object(places.record(job))
        if record.get("command") == job.command and {"machine", "seconds", "result"} <= record.keys():
            return record
    return None


def run_job(job: Job, places: Places, device: str) -> None:
    folder, started = places.runs / job.name, time.monotonic()
    log = places.runs / f"{job.name}.log"
    if job.kind != "collect":
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / ".lock"):
            pass  # the run of a worker that was killed may still be going
    if job.label:
        write_label(folder, **vars(job.label))
    for _ in range(_ATTEMPTS):
        status = _run_process(_arguments(job, places, folder, device), log, job.alone)
        if status != -signal.SIGKILL:
            break
    if status:
        last_line = log.read_text(encoding="utf-8", errors="replace").strip().rpartition("\n")[2]
        raise TrainingError(
            f"It was ended by signal {-status}." if status < 0 else last_line.removeprefix("error: ")
        )
    record = {
        "format_version": FORMAT_VERSION,
        "command": job.command,
        "machine": describe_machine(),
        "seconds": time.monotonic() - started,
        "result": RunDirectory(folder).read_summary(),
    }
    write_text(places.record(job), json.dumps(record, indent=1) + "\n")


def _arguments(job: Job, places: Places, folder: Path, device: str) -> list[str]:
    keys = places.filled(job.keys)
    if job.kind == "measure":
        return ["scoutrl.benchmarks.measure", json.dumps(keys), str(folder)]
    if job.kind == "sb3":
        return ["scoutrl.benchmarks.peer_run", json.dumps(keys), str(folder)]
    if job.kind == "collect":
        return ["scoutrl.cli", "collect", *overrides(keys | {"out": str(folder)})]
    defaults = {"threads": 1, "device": device, "progress": False, "plot": False}
    return ["scoutrl.cli", "train", *overrides(defaults | keys | {"run_dir": str(folder)})]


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
