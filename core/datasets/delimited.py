"""Tables in text files: finding the header and the delimiter, and numbering the lines."""

import codecs
import csv
import dataclasses
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pyarrow.csv

from ..errors import ConfigError, StorageError
from .guards import reading, require_room
from .log import Log
from .names import ColumnMap
from .record import Origin
from .table import Table
from .table_layout import Layout, table_layout

_DELIMITERS = ",;\t|"
_OPENING_LINES = 60
_LONGEST_LINE = 2**22
_NAME = re.compile(r"\W*(?!(true|false|yes|no|nan)\W*$)[^\W\d]", re.IGNORECASE)
_NUMBER = re.compile(r"[\[\s]*[-+−]?([.,]?\d[\d.,]*(e[-+]?\d+)?|nan|inf)($|[\s\]])", re.IGNORECASE)


@dataclass(frozen=True)
class _Header:
    line: int
    delimiter: str
    names: list[str]


def read_delimited(
    path: Path, columns: ColumnMap, observations: gym.Space[Any] | None, actions: gym.Space[Any] | None
) -> Log:
    with reading(path, "a table"):
        encoding, opening = _opening(path)
        header, layout = _find_header(path, opening, columns, observations, actions)
        rows = [line for line in opening[header.line :] if line.strip()] or [opening[header.line - 1]]
        line_bytes = sum(map(len, rows)) // len(rows) + 1
        require_room(path, 8 * len(header.names) * (path.stat().st_size // line_bytes))
        origin = Origin(name=str(path), format="CSV", line_word="line")
        table = Table(origin, header.names, layout, observations, actions)
        for cells, lines in _batches(path, encoding, header, _width(header, rows), line_bytes):
            table.add(cells, lines)
    return table.log()


def _opening(path: Path) -> tuple[str, list[str]]:
    with pa.input_stream(path) as stream:
        is_utf16 = stream.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    with io.TextIOWrapper(pa.input_stream(path), "utf-16" if is_utf16 else "utf-8-sig", "replace") as text:
        lines = list(itertools.islice(iter(lambda: text.readline(_LONGEST_LINE), ""), _OPENING_LINES))
    if any("\0" in line for line in lines):
        raise StorageError(f"{path} is not text, and not an HDF5, NPZ or Parquet file either.")
    return "utf-16" if is_utf16 else "utf8", [line.rstrip("\n") for line in lines]


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter), [])
    except csv.Error:  # a long line with another delimiter is one cell, above the module's limit
        return []


def _find_header(
    path: Path,
    opening: list[str],
    columns: ColumnMap,
    observations: gym.Space[Any] | None,
    actions: gym.Space[Any] | None,
) -> tuple[_Header, Layout]:
    """The line with the most names that has the columns we need. Titles and notes may stand above it."""
    lines = itertools.product(enumerate(opening, 1), _DELIMITERS)
    candidates = [_Header(number, mark, _split(line, mark)) for (number, line), mark in lines if mark in line]
    ranked = [(sum(bool(_NAME.match(name)) for name in each.names), each) for each in candidates]
    ranked.sort(key=lambda entry: -entry[0])
    errors = []
    for header in (each for count, each in ranked if count > 1):
        header = _with_units(header, opening)
        below = next((line for line in opening[header.line :] if line.strip()), "")
        nested = [index for index, cell in enumerate(_split(below, header.delimiter)) if "[" in cell]
        try:
            return header, table_layout(str(path), header.names, columns, observations, actions, nested)
        except ConfigError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    raise ConfigError(
        f"{path} has no header: a line of column names, such as episode,obs_0,obs_1,action,reward, "
        "separated by commas, semicolons or tabs."
    )


def _with_units(header: _Header, opening: list[str]) -> _Header:
    """Rows of units or descriptions between the names and the first numbers are a part of the header."""
    for number, line in enumerate(opening[header.line : header.line + 4], header.line):
        cells = [cell.strip() for cell in _split(line, header.delimiter)]
        numbers = [cell for cell in cells if _NUMBER.match(cell)]
        is_unitless = set(numbers) == {"1"} and 2 * len(numbers) < sum(map(bool, cells))
        if numbers and not is_unitless:
            return dataclasses.replace(header, line=number)
        if any(cell.lower() in ("true", "false") for cell in cells):
            break
    return header


def _width(header: _Header, rows: list[str]) -> int:
    """How many cells a row has. A delimiter may trail the header alone, or only the rows."""
    count = len(header.names)
    first = _split(next((row for row in rows if not row.startswith("#")), ""), header.delimiter)
    surplus = [*first[count:], *header.names[len(first) :]]
    return count if any(cell.strip() for cell in surplus) else len(first)


def _batches(
    path: Path, encoding: str, header: _Header, width: int, line_bytes: int
) -> Iterator[tuple[list[Any], np.ndarray]]:
    skipped: list[int] = []
    faults: list[Any] = []

    def on_odd_row(row: Any) -> str:
        is_harmless = not row.text.strip(header.delimiter + " \t\x1a") or row.text.startswith("#")
        skipped.append(row.number)
        faults.extend([] if is_harmless else [row])
        return "skip" if is_harmless else "error"

    names = list(map(str, range(width)))
    options = {
        "read_options": pa.csv.ReadOptions(
            use_threads=False,
            block_size=min(max(2**18, 500 * line_bytes), 2**26),
            skip_rows=header.line,
            column_names=names,
            encoding=encoding,
        ),
        "parse_options": pa.csv.ParseOptions(
            delimiter=header.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_odd_row,
        ),
        # Text in another encoding can only be in columns that we do not use.
        "convert_options": pa.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            strings_can_be_null=True,
            null_values=[""],
            check_utf8=False,
        ),
    }
    line = header.line + 1
    try:
        with pa.input_stream(path) as stream, pa.csv.open_csv(stream, **options) as reader:
            for batch in reader:
                ahead = [number for number in skipped if number >= line]
                lines = np.arange(line, line + len(batch) + len(ahead), dtype=np.int32)
                lines = (lines[~np.isin(lines, ahead)] if ahead else lines)[: len(batch)]
                line = int(lines[-1]) + 1 if len(lines) else line
                yield batch.columns, lines
    except pa.ArrowInvalid as error:
        if faults:
            row = faults[0]
            raise StorageError(
                f"{path}, line {row.number}, has {row.actual_columns} cells instead of {width}: "
                f"{row.text[:60]!r}. The file is cut off there, or the line is not a row of the table."
            ) from error
        if "Empty CSV" not in str(error) and "Could not skip" not in str(error):
            raise
