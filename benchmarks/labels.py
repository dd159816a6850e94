"""A run's label.json, which tells a report its task, its method and how to score it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.errors import ConfigError, StorageError
from ..core.files import PathLike, require_version, write_text
from .json_files import is_number, read_json_object

FORMAT_VERSION = 1
LABEL_FILE = "label.json"


@dataclass(frozen=True)
class Label:
    task: str
    method: str
    metric: str | None = None
    """The key of summary.json that is the run's score."""
    score_range: tuple[float, float] | None = None
    """The scores that count as 0 and as 1 when tasks are pooled."""


def write_label(
    run_dir: PathLike,
    *,
    task: str,
    method: str,
    metric: str | None = None,
    score_range: Sequence[float] | None = None,
) -> None:
    """Name a run for reports. The directory is made if it is missing."""
    ends = None if score_range is None else [float(end) for end in score_range]
    fields = {"task": task, "method": method, "metric": metric, "range": ends}
    if fault := _fault(fields):
        raise ConfigError(f"Cannot label {run_dir}: {fault}.")
    text = json.dumps({"format_version": FORMAT_VERSION, **fields}, indent=2)
    write_text(Path(run_dir).expanduser() / LABEL_FILE, text + "\n")


def read_label(run_dir: PathLike) -> Label | None:
    """None if the run has no label."""
    file = Path(run_dir).expanduser() / LABEL_FILE
    if not file.exists():
        return None
    fields = read_json_object(file)
    require_version(file, fields.get("format_version"), FORMAT_VERSION)
    if fault := _fault(fields):
        raise StorageError(f"{file} is damaged: {fault}.")
    ends = fields.get("range")
    return Label(fields["task"], fields["method"], fields.get("metric"), ends and (ends[0], ends[1]))


def scored_by(label: Label | None, summary: Mapping[str, Any]) -> str:
    """The key of a run's score."""
    return (label and label.metric) or ("qd_score" if "qd_score" in summary else "eval_return")


def caveats(summaries: Sequence[Mapping[str, Any]]) -> list[str]:
    """What a reader of these runs' scores must be told."""
    said = []
    if cut := sum(
        each["eval_episodes_cut"] for each in summaries if is_number(each.get("eval_episodes_cut"))
    ):
        said.append(f"{cut:,} of its evaluation episodes had not ended, and were cut at the step limit")
    hidden = _listed(summaries, "bonus_fields")
    if hidden:
        said.append(f"its bonus read hidden fields ({', '.join(hidden)})")
    elif any(each.get("bonus_fields") == [] for each in summaries):
        said.append("its bonus read no hidden fields")
    if fields := [name for name in _listed(summaries, "reward_fields") if name not in hidden]:
        said.append(f"its reward read fields besides the observation ({', '.join(fields)})")
    return said


def _listed(summaries: Sequence[Mapping[str, Any]], key: str) -> list[str]:
    return sorted({str(name) for each in summaries if isinstance(each.get(key), list) for name in each[key]})


def _fault(fields: dict[str, Any]) -> str | None:
    for key in ("task", "method"):
        if not isinstance(fields.get(key), str) or not fields[key].strip():
            return f"`{key}` must be a name"
    if not isinstance(fields.get("metric"), str | None):
        return "`metric` must be a key of summary.json, or null"
    ends = fields.get("range")
    is_pair = isinstance(ends, list) and len(ends) == 2 and all(map(is_number, ends)) and ends[0] != ends[1]
    if ends is not None and not is_pair:
        return "`range` must be two different numbers, [low, high], or null"
    return None
