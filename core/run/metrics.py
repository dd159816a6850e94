"""A run's metrics, as JSON lines and as TensorBoard events."""

import contextlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import SummaryWriter

from ..files import write_text, writing
from ..text import read_text


def read_metrics(file: Path) -> list[dict[str, Any]]:
    """The rows of a metrics.jsonl, less any line that a kill left half written."""
    rows = []
    for line in read_text(file).splitlines():
        with contextlib.suppress(ValueError):
            if isinstance(row := json.loads(line), dict) and isinstance(row.get("steps"), int):
                rows.append(row)
    return rows


class MetricsLog:
    """Appends to the metrics of a run that stands at `steps`. Later rows will be repeated, so they go."""

    def __init__(self, file: Path, steps: int) -> None:
        self._file = file
        kept = [row for row in read_metrics(file) if row["steps"] <= steps] if file.exists() else []
        write_text(file, "".join(json.dumps(row) + "\n" for row in kept))
        with writing(file.parent):
            self._lines = file.open("ab", buffering=0)
            self._events: Any = SummaryWriter(str(file.parent), purge_step=steps + 1, flush_secs=5)

    def write(self, steps: int, metrics: Mapping[str, float]) -> None:
        # One event for the row, since one for each metric would slow the fastest runs down.
        row = Summary(value=[Summary.Value(tag=name, simple_value=value) for name, value in metrics.items()])
        with writing(self._file):
            self._lines.write(json.dumps({"steps": steps, **metrics}).encode() + b"\n")
            self._events.file_writer.add_summary(row, steps)

    def close(self) -> None:
        self._lines.close()
        with writing(self._file.parent):
            self._events.close()
