"""A folder of preferences: `labels.csv`, and the clips that it names."""

import hashlib
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np
import torch

from ...core.csv_text import possible_headers, split_row
from ...core.errors import ConfigError, StorageError
from ...core.files import load_tensors, save_tensors, write_text, writing
from ...core.text import read_text
from ...core.tree import tree_map
from ...core.video import write_video
from .clips import Clips

logger = logging.getLogger("scoutrl")
FORMAT_VERSION = 1
ANSWERS = {"left": 1.0, "right": 0.0, "equal": 0.5, "skip": None}
"""The probability that the left clip is the better one."""
_COLUMNS = ("left", "right", "preferred")
_CLIP_NAME = re.compile(r"clip-[0-9a-f]{12}")
_MOST_BYTES = 16 * 2**20
_HIGHEST_FPS = 25  # a faster simulation plays in slow motion


class Label(NamedTuple):
    left: str
    right: str
    probability: float


class Receipt(NamedTuple):
    """Finds a row again after the table was sorted or edited."""

    cells: tuple[str, str, str]
    copies: int
    """How many rows had these cells, since an earlier run may have written the same."""


class _Table(NamedTuple):
    lines: list[str]
    delimiter: str
    header: list[str]
    first_row: int
    ends_in_newline: bool

    def rows(self) -> list[tuple[int, list[str]]]:
        """The number of each row's line, counted from 1, and its cells in lower case."""
        lines = enumerate(self.lines[self.first_row :], self.first_row + 1)
        rows = ((number, split_row(line.lower(), self.delimiter)) for number, line in lines)
        return [(number, cells) for number, cells in rows if any(cells)]

    def comparison(self, cells: Sequence[str]) -> tuple[str, str, str]:
        """A row's left clip, right clip and answer."""
        named = dict(zip(self.header, cells, strict=False))
        left, right, answer = (named.get(column, "") for column in _COLUMNS)
        return left.removesuffix(".gif"), right.removesuffix(".gif"), answer

    def lines_with(self, comparison: tuple[str, str, str]) -> list[int]:
        return [number for number, cells in self.rows() if self.comparison(cells) == comparison]


class LabelFolder:
    """Rows that cannot be used are reported once, and stay in the file."""

    def __init__(self, path: Path, *, is_quiet: bool = False) -> None:
        self._is_quiet = is_quiet
        self.path, self.file = (
            (path.parent, path) if path.suffix.lower() == ".csv" else (path, path / "labels.csv")
        )
        self._reported: set[str] = set()
        self._clips: dict[str, dict[str, Any]] = {}

    def video(self, name: str) -> Path:
        return self.path / "clips" / f"{name}.gif"

    def add_clip(self, clip: Clips, layout: object, frames: Sequence[np.ndarray], fps: float) -> str:
        """Saves one clip, without the task's reward, under a name that its contents decide."""
        steps = tree_map(
            lambda values: values.cpu().clone(), {key: clip[key] for key in ("inputs", "running")}
        )
        digest = hashlib.sha256()
        tree_map(lambda values: digest.update(values.numpy().tobytes()), steps)
        name = f"clip-{digest.hexdigest()[:12]}"
        if not self._data(name).exists():
            write_video(self.video(name), frames, min(fps, _HIGHEST_FPS))
            save_tensors(self._data(name), "clip", FORMAT_VERSION, {"layout": layout, **steps})
        return name

    def pairs(self, labels: Sequence[Label], layout: object, length: int) -> Clips:
        """The labels' clips, of shape (labels, 2, steps, ...)."""
        clips = {}
        for name in {name for label in labels for name in label[:2]}:
            saved = self._clip(name)
            if saved["layout"] != layout:
                raise ConfigError(
                    f"{self._data(name)} was recorded with other spaces or other reward.fields."
                )
            if len(saved["running"]) != length:
                raise ConfigError(f"The clips in {self.path} need reward.clip_steps={len(saved['running'])}.")
            clips[name] = {key: saved[key] for key in ("inputs", "running")}
        ordered = [clips[name] for label in labels for name in label[:2]]
        return tree_map(lambda *each: torch.stack(each).unflatten(0, (-1, 2)), *ordered)

    def append(self, left: str, right: str, answer: str = "") -> Receipt:
        """Once this returns, the row is on the disk. Without an answer it is a question."""
        with writing(self.path), filelock.FileLock(self.path / ".lock"):
            table, row = self._table(), dict(zip(_COLUMNS, (left, right, answer), strict=True))
            line = table.delimiter.join(row.get(column, "") for column in table.header)
            write_text(self.file, "\n".join([*table.lines, line, ""]))
        cells = (left, right, answer)
        return Receipt(cells, len(table.lines_with(cells)) + 1)

    def remove(self, receipt: Receipt) -> bool:
        """Takes an appended row out again.

        False, with the file untouched, if somebody has changed the row.
        """
        with writing(self.path), filelock.FileLock(self.path / ".lock"):
            table = self._table()
            numbers = table.lines_with(receipt.cells)
            if len(numbers) != receipt.copies:
                return False
            kept = [line for number, line in enumerate(table.lines, 1) if number != numbers[-1]]
            # A half-written last row is known by its missing newline.
            ends_in_newline = table.ends_in_newline or numbers[-1] == len(table.lines)
            write_text(self.file, "\n".join(kept) + ("\n" if ends_in_newline else ""))
            return True

    def count_rows(self) -> int:
        return len(self._table().rows())

    def read(self) -> tuple[list[Label], int]:
        """The labels that can be used, and the number of rows."""
        table, answers = self._table(), dict[tuple[str, str], dict[float, int]]()
        rows = table.rows()
        for number, cells in rows:
            left, right, answer = table.comparison(cells)
            may_be_cut = number == len(table.lines) and not table.ends_in_newline
            is_short = may_be_cut and len(cells) <= table.header.index("preferred")
            if fault := self._fault(left, right, answer) or ("it has too few cells" if is_short else ""):
                cut_off = " The line may be half written." if may_be_cut else ""
                self._report(f"{self.file}, line {number}, is left out: {fault}.{cut_off}")
            elif (probability := ANSWERS.get(answer)) is not None:
                pair, probability = (
                    ((left, right), probability) if left < right else ((right, left), 1 - probability)
                )
                answers.setdefault(pair, {}).setdefault(probability, number)
        for lines in answers.values():
            if len(lines) > 1:
                numbers = " and ".join(map(str, lines.values()))
                self._report(f"{self.file}: lines {numbers} contradict each other, so they are left out.")
        return [Label(*pair, *lines) for pair, lines in answers.items() if len(lines) == 1], len(rows)

    def _fault(self, left: str, right: str, answer: str) -> str:
        for name in (left, right):
            if not _CLIP_NAME.fullmatch(name) or not self._data(name).is_file():
                return f"there is no clip named {name[:40]!r} in {self.path / 'clips'}"
            try:
                self._clip(name)
            except StorageError as error:
                return str(error).rstrip(".")
        if answer and answer not in ANSWERS:
            return f"`preferred` is {answer[:40]!r}, which is not one of {', '.join(ANSWERS)}"
        return "it compares a clip with itself" if left == right else ""

    def _table(self) -> _Table:
        if self.file.exists() and self.file.stat().st_size > _MOST_BYTES:
            raise StorageError(
                f"{self.file} is larger than {_MOST_BYTES // 2**20} MiB, the limit for labels."
            )
        text = read_text(self.file, guess=True) if self.file.exists() else ""
        lines = text.rstrip("\n").split("\n") if text.strip() else [",".join(_COLUMNS)]
        for number, delimiter, names in possible_headers(lines):
            if set(_COLUMNS) <= set(header := [name.lower() for name in names]):
                return _Table(lines, delimiter, header, number, text.endswith("\n"))
        raise StorageError(f"{self.file} needs a header with the columns {', '.join(_COLUMNS)}.")

    def _clip(self, name: str) -> dict[str, Any]:
        if name not in self._clips:
            self._clips[name] = load_tensors(self._data(name), "clip", FORMAT_VERSION)
        return self._clips[name]

    def _data(self, name: str) -> Path:
        return self.video(name).with_suffix(".pt")

    def _report(self, message: str) -> None:
        if (key := message.partition(" The line may")[0]) not in self._reported and not self._is_quiet:
            self._reported.add(key)
            logger.warning(message)
