"""The folder of a suite's runs: which jobs are done, and the results file."""

import contextlib
import importlib.util
import json
import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ...core.errors import StorageError
from ...core.files import require_version, write_text, writing
from ...core.run.digests import digest_of
from ..json_files import read_json_object
from .job_reads import as_lines, digest_now, file_digests, read_notes
from .jobs import Job

FORMAT_VERSION = 1
Record = dict[str, Any]
"""A job's `identity` from when it starts; then its `error`, or its `machine`, `seconds` and `summary`."""


@dataclass(frozen=True)
class SuiteFolder:
    path: Path
    data: Path
    suite: Path
    """The folder of the suite's file."""
    allow_code_change: bool = False

    def filled(self, value: Any) -> Any:
        """A job's keys, with the paths in place of their names."""
        if isinstance(value, Mapping):
            return {key: self.filled(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self.filled, value))
        paths = {"inputs": self.path / "inputs", "data": self.data, "suite": self.suite}
        pattern = rf"\{{({'|'.join(paths)})\}}"
        return re.sub(pattern, lambda name: str(paths[name[1]]), value) if isinstance(value, str) else value

    def obstacle(self, job: Job) -> str | None:
        """Why this machine cannot do the job."""
        for each in (*job.inputs, job):
            for need in each.needs:
                if not (torch.cuda.is_available() if need == "gpu" else importlib.util.find_spec(need)):
                    return "it needs a GPU" if need == "gpu" else f"it needs the package {need}"
            for name in each.uses("data"):
                if not (self.data / name).exists():
                    return f"it needs {self.data / name}"
        return None

    def identity(self, job: Job) -> str:
        """A digest of what decides its result: its keys, its inputs' keys, and the files that they name."""
        parts = [
            [each.kind, each.keys, [file_digests(file) for file in self._files(each)]]
            for each in (*job.inputs, job)
        ]
        return digest_of(parts)

    def record(self, job: Job) -> Record:
        """Empty if the job has not been started as it is now."""
        record, file = {}, self._record_file(job)
        with contextlib.suppress(StorageError):
            record = read_json_object(file)
        require_version(file, record.get("format_version", 1), FORMAT_VERSION)
        is_same = record.get("identity") == self.identity(job)
        return record if is_same and not self.changed_files(job) else {}

    def changed_files(self, job: Job) -> list[str]:
        """The user's code and files that have changed since the job read them."""
        return [path for path, digest in self._reads(job) if digest_now(Path(path)) != digest]

    def is_done(self, job: Job) -> bool:
        return {"machine", "seconds", "summary"} <= self.record(job).keys()

    def start(self, job: Job) -> None:
        if not self.record(job):  # another job's run in its place would be resumed, and pass for this one's
            self.replace(job)
        reads = dict.fromkeys(note for each in (*job.inputs, job) for note in self._reads(each))
        write_text(self.reads_file(job), as_lines(reads))
        self.write_record(job)

    def replace(self, job: Job) -> None:
        """Move all that the folder holds of the job to `.replaced/`."""
        run_dir, replaced = self.path / job.name, self.path / ".replaced"
        beside = (self._record_file(job), self.reads_file(job), self.path / f"{job.name}.log")
        if not any(path.exists() for path in (run_dir, *beside)):
            return
        with writing(self.path):
            replaced.mkdir(exist_ok=True)
            place = replaced / f"{job.name.replace('/', '-')}-{uuid.uuid4().hex[:8]}"
            for file in filter(Path.exists, beside):  # first, so that the job no longer counts as done
                file.rename(place.with_name(place.name + file.suffix))
            if run_dir.exists():
                run_dir.rename(place)

    def write_record(self, job: Job, **outcome: Any) -> None:
        record = {"format_version": FORMAT_VERSION, "identity": self.identity(job), "command": job.command}
        write_text(self._record_file(job), json.dumps(record | outcome, indent=1) + "\n")

    def with_other_seeds(self, jobs: Sequence[Job]) -> list[Job]:
        """Those jobs, and the same with any further seeds that have been started here."""
        found: dict[str, Job] = {}
        for job in jobs:
            if job.name not in found and job.label:
                names = (file.stem[4:] for file in (self.path / job.name).parent.glob("seed*.json"))
                others = (job.with_seed(seed) for seed in sorted(map(int, filter(str.isdecimal, names))))
                found |= {each.name: each for each in others if self.record(each)}
            found.setdefault(job.name, job)
        return list(found.values())

    def reads_file(self, job: Job) -> Path:
        return self.path / f"{job.name}.reads"

    def _reads(self, job: Job) -> list[tuple[str, str]]:
        notes = read_notes(self.reads_file(job))
        return [note for note in notes if not (self.allow_code_change and note[0].endswith(".py"))]

    def _files(self, job: Job) -> list[Path]:
        return [
            getattr(self, place) / name for place in ("data", "suite") for name in sorted(job.uses(place))
        ]

    def _record_file(self, job: Job) -> Path:
        return self.path / f"{job.name}.json"  # beside the job's folder, which a dataset wants for itself


def write_results(
    file: Path,
    heading: Mapping[str, Any],
    jobs: Sequence[Job],
    done: Mapping[str, Record],
    missing: Mapping[str, str],
) -> None:
    """One line for each job, so that the file stays small and its changes can be read."""
    machines, runs, measurements = [], [], []
    for job in (job for job in jobs if job.name in done):
        record = done[job.name]
        if record["machine"] not in machines:
            machines.append(record["machine"])
        row = {
            "command": job.command,
            "machine": machines.index(record["machine"]),
            "seconds": record["seconds"],
        }
        if job.label:
            summary = {key: value for key, value in record["summary"].items() if value is not None}
            if "dataset" in summary:  # as the suite names it, since its path means nothing on another machine
                summary["dataset"] = job.keys["dataset"]
            runs.append({"task": job.label.task, "method": job.label.method, **row, "summary": summary})
        else:
            measurements.append(
                {"name": job.name.partition("/")[2], **row, "rows": record["summary"]["rows"]}
            )
    absent = [{"name": name, "reason": reason} for name, reason in missing.items()]
    parts = [json.dumps({"format_version": FORMAT_VERSION, **heading})[:-1]]
    for key, rows in {
        "machines": machines,
        "runs": runs,
        "measurements": measurements,
        "missing": absent,
    }.items():
        lines = ",".join(f"\n{json.dumps(_rounded(row), ensure_ascii=False)}" for row in rows)
        parts.append(f'"{key}": [{lines}]')
    write_text(file, ",\n".join(parts) + "}\n")


def _rounded(value: Any) -> Any:
    return json.loads(json.dumps(value), parse_float=lambda text: float(f"{float(text):.6g}"))
