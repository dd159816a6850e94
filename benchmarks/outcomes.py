"""What a suite will cost and what it found: its results file, and tables for the terminal."""

import itertools
import json
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..core.files import write_text
from .jobs import FORMAT_VERSION, Job
from .labels import is_number

_NAMED = 3
Records = Mapping[str, dict[str, Any]]
"""Those of finished jobs, by name."""


def cost(jobs: Sequence[Job]) -> str:
    groups = ((name, list(each)) for name, each in itertools.groupby(jobs, _group))
    lines = [f"  {name}: {_count_and_minutes(each)}" for name, each in groups]
    return "\n".join([*lines, f"In all {_count_and_minutes(jobs)}, if they ran one after another."])


def _count_and_minutes(jobs: Sequence[Job]) -> str:
    count, unknown = f"{len(jobs)} job{'s' * (len(jobs) > 1)}", sum(job.minutes is None for job in jobs)
    if unknown == len(jobs):
        return f"{count} with no estimate"
    minutes = math.ceil(sum(job.minutes or 0 for job in jobs))
    return f"{count}, about {minutes:,} min" + (f" and {unknown} with no estimate" if unknown else "")


def by_reason(reasons: Mapping[str, str]) -> Iterator[str]:
    """A line for each reason, with the jobs that have it."""
    for reason in dict.fromkeys(reasons.values()):
        names = [name for name in reasons if reasons[name] == reason]
        more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
        yield f"{', '.join(names[:_NAMED])}{more}: {reason.rstrip('.')}."


def _group(job: Job) -> str:
    return job.label.task if job.label else job.name.partition("/")[0]


def write_results(
    file: Path, heading: Mapping[str, Any], jobs: Sequence[Job], records: Records, missing: Mapping[str, str]
) -> None:
    """One line for each job, so that the file stays small and its changes can be read."""
    machines, runs, measurements = [], [], []
    for job in (job for job in jobs if job.name in records):
        record = records[job.name]
        if record["machine"] not in machines:
            machines.append(record["machine"])
        row = {
            "command": job.command,
            "machine": machines.index(record["machine"]),
            "seconds": record["seconds"],
        }
        row |= {key: value for key, value in record["result"].items() if value is not None}
        if job.label:
            runs.append({"task": job.label.task, "method": job.label.method, **row})
        else:
            measurements.append({"name": job.name.partition("/")[2], **row})
    absent = [{"name": name, "reason": reason} for name, reason in missing.items()]
    lists = {"machines": machines, "runs": runs, "measurements": measurements, "missing": absent}
    parts = [
        f"{json.dumps(key)}: {json.dumps(value)}"
        for key, value in {"format_version": FORMAT_VERSION, **heading}.items()
    ]
    for key, rows in lists.items():
        parts.append(
            f'"{key}": ['
            + ",".join(f"\n{json.dumps(_rounded(row), ensure_ascii=False)}" for row in rows)
            + "]"
        )
    write_text(file, "{" + ",\n".join(parts) + "}\n")


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_rounded, value))
    return float(f"{value:.6g}") if isinstance(value, float) else value


def tables(jobs: Sequence[Job], records: Records) -> Iterator[str]:
    scores: dict[tuple[str, str, str], list[Any]] = {}
    for job in (job for job in jobs if job.name in records):
        result = records[job.name]["result"]
        if job.label:
            metric = job.label.metric or ("qd_score" if "qd_score" in result else "eval_return")
            scores.setdefault((job.label.task, job.label.method, metric), []).append(result.get(metric))
        else:
            yield f"{job.name.partition('/')[2]}\n{_table(result['rows'])}"
    if scores:
        yield _table(
            [
                {"task": task, "method": method, "score": metric, "each seed": each}
                | ({"mean": statistics.mean(each)} if all(map(is_number, each)) else {})
                for (task, method, metric), each in scores.items()
            ]
        )


def _table(rows: Sequence[Mapping[str, Any]]) -> str:
    names = dict.fromkeys(key for row in rows for key in row)
    columns = [[name, *(_text(row.get(name)) for row in rows)] for name in names]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return "\n".join(f"  {'  '.join(cells)}".rstrip() for cells in zip(*padded, strict=True))


def _text(value: Any) -> str:
    if isinstance(value, list):
        return " / ".join(map(_text, value))
    if is_number(value):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "" if value is None else str(value)
