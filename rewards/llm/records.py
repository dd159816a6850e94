"""The transcript's file: one exchange on each line, as JSON."""

import dataclasses
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core.errors import StorageError
from ...core.files import require_version, writing
from ...core.text import read_text
from .model import Message, Reply

FILE_NAME = "transcript.jsonl"
_FORMAT, _VERSION = "scoutrl transcript", 2


@dataclass(frozen=True)
class Exchange:
    label: str
    seed: int
    model: dict[str, Any]
    """The settings of the model that was asked."""
    messages: list[Message]
    reply: Reply


def picture_file(transcript: Path, name: str) -> Path:
    return transcript.with_name(f"{transcript.stem}_pictures") / f"{name}.png"


def append_exchange(file: Path, exchange: Exchange) -> None:
    line = json.dumps({"format": _FORMAT, "format_version": _VERSION, **dataclasses.asdict(exchange)})
    with writing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("a+b") as lines:
            if lines.tell():
                lines.seek(-1, os.SEEK_END)
                if lines.read(1) != b"\n":  # a kill left half a line, which must not swallow this one
                    line = "\n" + line
            lines.write(line.encode() + b"\n")
            lines.flush()
            os.fsync(lines.fileno())


def read_exchanges(file: Path) -> list[Exchange]:
    """The exchanges in order, less any that a kill left half written."""
    exchanges = []
    for number, line in enumerate(read_text(file).split("\n"), 1):
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            continue
        if not isinstance(row, dict) or row.get("format") != _FORMAT:
            raise StorageError(f"{file} is not a Scout RL transcript.")
        require_version(file, row.get("format_version"), _VERSION)
        try:
            exchanges.append(_exchange(row))
        except (KeyError, TypeError) as error:
            raise StorageError(f"{file}, line {number}, is damaged. Delete that line.") from error
    return exchanges


def _exchange(row: dict[str, Any]) -> Exchange:
    reply = Reply(**row["reply"])
    texts, counts = (row["label"], reply.text), (reply.prompt_tokens, reply.completion_tokens)
    if not (all(isinstance(text, str) for text in texts) and all(isinstance(n, int) for n in counts)):
        raise TypeError
    if not isinstance(reply.score, int | float | None):
        raise TypeError
    return Exchange(row["label"], row["seed"], row["model"], row["messages"], reply)
