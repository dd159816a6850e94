"""A run's metrics, as JSON lines and as TensorBoard events."""

import contextlib
import json
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from .files import write_text, writing
from .text import read_text


def read_metrics(file: Path) -> list[dict[str, Any]]:
    """The rows of a metrics.jsonl, less any line that a kill left half written."""
    rows = []
    for line in read_text(file).splitlines():
        with contextlib.suppress(ValueError):
            if isinstance(row := json.loads(line), dict) and isinstance(row.get("steps"), int):
                rows.append(row)
    return rows


class MetricsLog:
    """Appends to the metrics of a run that stands at `steps`. Later rows, which it will repeat, are dropped.

    Events are written directly: TensorBoard's own writer thread would hide a full disk.
    """

    def __init__(self, file: Path, steps: int) -> None:
        self._file = file
        kept = [row for row in read_metrics(file) if row["steps"] <= steps] if file.exists() else []
        write_text(file, "".join(json.dumps(row) + "\n" for row in kept))
        with writing(file.parent):
            self._lines = file.open("ab", buffering=0)
            events = file.with_name(f"events.out.tfevents.{time.time():.6f}.{os.getpid()}")
            self._events = RecordWriter(events.open("wb", buffering=0))
            self._write_event(file_version="brain.Event:2")
            self._write_event(step=steps + 1, session_log=SessionLog(status=SessionLog.START))

    def write(self, steps: int, metrics: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=name, simple_value=value) for name, value in metrics.items()]
        with writing(self._file):
            self._lines.write(json.dumps({"steps": steps, **metrics}).encode() + b"\n")
            self._write_event(step=steps, summary=Summary(value=values))

    def close(self) -> None:
        self._lines.close()
        self._events.close()

    def _write_event(self, **contents: Any) -> None:
        self._events.write(Event(wall_time=time.time(), **contents).SerializeToString())
