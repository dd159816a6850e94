"""What a suite will cost and what it found, for the terminal."""

import itertools
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...core.text import aligned
from ..json_files import Row, is_number
from ..labels import caveats, scored_by
from .jobs import Job
from .suite_folder import Record

_NAMED = 3


def cost(jobs: Sequence[Job]) -> str:
    groups = ((name, list(each)) for name, each in itertools.groupby(jobs, _group))
    lines = [f"  {name}: {_count_and_minutes(each)}" for name, each in groups]
    return "\n".join([*lines, f"In all, one after another: {_count_and_minutes(jobs)}."])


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


def tables(jobs: Sequence[Job], records: Mapping[str, Record]) -> Iterator[str]:
    summaries: dict[tuple[str, str, str], list[Record]] = {}
    for job in (job for job in jobs if job.name in records):
        result = records[job.name]["summary"]
        if job.label:
            key = job.label.task, job.label.method, scored_by(job.label, result)
            summaries.setdefault(key, []).append(result)
        else:
            yield f"{job.name.partition('/')[2]}\n{_table(result['rows'])}"
    if summaries:
        yield _table([_scores(*key, each) for key, each in summaries.items()])


def _scores(task: str, method: str, metric: str, summaries: Sequence[Record]) -> Row:
    scores: list[Any] = [summary.get(metric) for summary in summaries]
    row: Row = {"task": task, "method": method, "score": metric, "each seed": scores}
    if all(map(is_number, scores)):
        row["mean"] = statistics.mean(scores)
    if said := caveats(summaries):
        row["note"] = "; ".join(said)
    return row


def _table(rows: Sequence[Mapping[str, Any]]) -> str:
    names = list(dict.fromkeys(key for row in rows for key in row))
    return aligned([names, *([_text(row.get(name)) for name in names] for row in rows)])


def _text(value: Any) -> str:
    if isinstance(value, list):
        return " / ".join(map(_text, value))
    if is_number(value):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "" if value is None else str(value)
