"""From the cells of a column, as people and programs write them, to numbers."""

import math
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n"), 0.0),
    **dict.fromkeys(("", "na", "n/a", "#n/a", "none", "null"), math.nan),
}
_MAYBE_THOUSANDS = r"^\s*[-+]?[1-9]\d{0,2},\d{3}\s*$"


class BadCell(Exception):
    def __init__(self, row: int, problem: str) -> None:
        self.row, self.problem = row, problem


class Cells:
    """Reads the columns of one file, which must keep to one decimal mark."""

    def __init__(self) -> None:
        self._mark: str | None = None
        self._is_sure = False
        self._casts: dict[int, list[Any]] = {}
        self.real: set[int] = set()
        """The columns that have a real type, or a number that is written as a real one, such as `1.0`."""
        self.doubt: tuple[int, str] | None = None
        """A column and a cell such as `1,234`, while no other has shown that the comma is a decimal mark."""

    def numbers(self, cells: Any, column: int, *, decides: bool) -> np.ndarray:
        """Shape (rows, ...); NaN for an empty cell. Only a column that `decides` sets the decimal mark."""
        if isinstance(cells.type, pa.BaseExtensionType):
            cells = cells.storage
        if pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_decode()
        if is_text(cells.type) and b"[" in text_bytes(cells):
            # The way pandas writes an array into a cell: `[0.1 0.2]` or `[0.1, 0.2]`.
            inner = pc.ascii_trim_whitespace(pc.replace_substring_regex(cells, r"[][,]", " "))
            cells = pc.ascii_split_whitespace(inner)
        if is_list(cells.type):
            return self._arrays(cells, column, decides)
        if is_text(cells.type):
            return self._parsed(cells, column, decides)
        if pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type):
            self.real.add(column)
        if cells.null_count or pa.types.is_decimal(cells.type):
            cells = cells.cast(pa.float64()) if _is_number(cells.type) else cells
        if not _is_number(cells.type):
            raise BadCell(0, f"holds values of type {cells.type}, which are not numbers.")
        return np.asarray(cells.to_numpy(zero_copy_only=False))

    def _arrays(self, cells: Any, column: int, decides: bool) -> np.ndarray:
        lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
        rows = np.flatnonzero(lengths)
        if not len(rows):
            return np.full(len(cells), math.nan)
        width = int(lengths[rows[0]])
        if len(odd := rows[lengths[rows] != width]):
            raise BadCell(int(odd[0]), f"has {lengths[odd[0]]} values, but {width} in the rows before.")
        try:
            inner = self.numbers(cells.flatten(), column, decides=decides)
        except BadCell as bad:
            raise BadCell(int(rows[bad.row // width]), bad.problem) from None
        values = inner.reshape(len(rows), width, *inner.shape[1:])
        if len(rows) == len(cells):
            return values
        padded = np.full((len(cells), *values.shape[1:]), math.nan)
        padded[rows] = values
        return padded

    def _parsed(self, cells: Any, column: int, decides: bool) -> np.ndarray:
        data = text_bytes(cells)
        marks = [mark for mark in ".," if mark.encode() in data]
        if marks:
            self.real.add(column)
        plain = pc.replace_substring(cells, ",", ".") if "," in marks else cells
        values = self._cast(plain, column)
        if values is None:
            values = _one_by_one(plain, cells)
        for mark in marks:
            self._check_mark(cells, column, mark, decides)
        return values

    def _cast(self, cells: Any, column: int) -> np.ndarray | None:
        """Arrow's conversion, if it takes every cell. One that fails is slow, so it is not tried again."""
        kinds = self._casts.setdefault(column, [pa.float64(), pa.bool_()])
        while kinds:
            try:
                return np.asarray(cells.cast(kinds[0]).cast(pa.float64()).to_numpy(zero_copy_only=False))
            except pa.ArrowInvalid:
                kinds.pop(0)
        return None

    def _check_mark(self, cells: Any, column: int, mark: str, decides: bool) -> None:
        if mark == self._mark and (mark == "." or self._is_sure):
            return
        has_mark = pc.match_substring(cells, mark)
        if (row := pc.index(has_mark, True).as_py()) < 0:
            return
        if mark != (self._mark or (mark if decides else ".")):
            raise BadCell(
                row,
                f"is {text_at(cells, row)!r}, but the file's decimal mark is {self._mark or '.'!r}. "
                "Use one mark, and no thousands separators.",
            )
        if decides:
            self._mark = mark
            maybe_thousands = pc.match_substring_regex(cells.filter(has_mark), _MAYBE_THOUSANDS)
            self._is_sure = mark == "." or not pc.all(maybe_thousands).as_py()
            self.doubt = None if self._is_sure else self.doubt or (column, text_at(cells, row))


def _one_by_one(plain: Any, cells: Any) -> np.ndarray:
    """Each distinct cell in Python, for words such as `yes` and for what Arrow finds too untidy."""
    encoded = pc.ascii_trim_whitespace(plain).fill_null("").dictionary_encode()
    codes, numbers = encoded.indices.to_numpy(), []
    for code, raw in enumerate(encoded.dictionary.cast(pa.binary()).to_pylist()):
        text = raw.decode(errors="replace").strip().lower().replace("−", "-")
        try:
            numbers.append(_WORDS[text] if text in _WORDS else float(text))
        except ValueError:
            row = int(np.argmax(codes == code))
            hint = " Leave out thousands separators." * bool(re.search(r"\d[\s.']\d{3}\.\d", text))
            raise BadCell(row, f"is {text_at(cells, row)!r}, which is not a number.{hint}") from None
    return np.array(numbers)[codes]


def text_at(cells: Any, row: int) -> str:
    return str(
        (cells.slice(row, 1).cast(pa.binary())[0].as_py() or b"").decode(errors="replace").strip()[:40]
    )


def text_bytes(cells: Any) -> bytes:
    """All the text of a column, which is searched far faster than its cells."""
    data = cells.buffers()[2]
    return b"" if data is None else bytes(data)


def is_text(kind: Any) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_list(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _is_number(kind: Any) -> bool:
    tests = (
        pa.types.is_integer,
        pa.types.is_floating,
        pa.types.is_boolean,
        pa.types.is_decimal,
        pa.types.is_null,
    )
    return any(test(kind) for test in tests)
