"""Tables in text files: finding the header, and numbering the lines that Arrow parses."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ...csv_text import OPENING_LINES, Header, possible_headers, split_row
from ...errors import ConfigError, StorageError
from ...text import decode
from ..guards import reading, require_room
from ..names import ColumnMap
from ..raw_steps import RawSteps
from ..record import Origin
from .table import Table
from .table_columns import ColumnRoles, assign_columns

_OPENING_BYTES = 2**22
_NAME = re.compile(r"\W*(?!(true|false|yes|no|nan)\W*$)[^\W\d]", re.IGNORECASE)
_NUMBER = re.compile(r"[\[\s]*[-+−]?([.,]?\d[\d.,]*(e[-+]?\d+)?|nan|inf)($|[\s\]])", re.IGNORECASE)


def read_csv(path: Path, columns: ColumnMap) -> RawSteps:
    with reading(path, "a table"):
        opening, encoding = _opening(path)
        header, roles = _find_header(path, opening, columns)
        rows = [line for line in opening[header.line :] if line.strip()] or [opening[header.line - 1]]
        line_bytes = sum(map(len, rows)) // len(rows) + 1
        require_room(path, 8 * len(header.names) * (path.stat().st_size // line_bytes))
        origin = Origin(name=str(path), format="CSV", line_word="line")
        table = Table(origin, header.names, roles)
        for cells, lines in _batches(path, encoding, header, _width(header, rows), line_bytes):
            table.add(cells, lines)
    return table.raw_steps()


def _opening(path: Path) -> tuple[list[str], str]:
    with pa.input_stream(path) as stream:
        text, encoding = decode(path, stream.read(_OPENING_BYTES), guess=True)
    return text.split("\n", 2 * OPENING_LINES)[: 2 * OPENING_LINES], encoding


def _find_header(path: Path, opening: list[str], columns: ColumnMap) -> tuple[Header, ColumnRoles]:
    """The line with the most names that has the columns we need. Titles and notes may stand above it."""

    def names(header: Header) -> int:
        return sum(bool(_NAME.match(name)) for name in header.names)

    errors = []
    for header in sorted(
        (each for each in possible_headers(opening) if names(each) > 1), key=names, reverse=True
    ):
        header = _with_units(header, opening)
        below = next((line for line in opening[header.line :] if line.strip()), "")
        nested = [index for index, cell in enumerate(split_row(below, header.delimiter)) if "[" in cell]
        try:
            return header, assign_columns(str(path), header.names, columns, nested)
        except ConfigError as error:
            errors.append(error)
    if any("\0" in line for line in opening):
        raise StorageError(f"{path} is not text, and not an HDF5, NPZ or Parquet file either.")
    if errors:
        # A line of units or a title may have more words than the header, whose own fault matters most.
        raise next((error for error in errors if "has no column" not in str(error)), errors[0])
    raise ConfigError(
        f"{path} has no header: a line of column names, such as episode,obs_0,obs_1,action,reward, "
        "separated by commas, semicolons or tabs."
    )


def _with_units(header: Header, opening: list[str]) -> Header:
    """Rows of units or descriptions between the names and the first numbers are a part of the header."""
    for number, line in enumerate(opening[header.line : header.line + 4], header.line):
        cells = split_row(line, header.delimiter)
        numbers = [cell for cell in cells if _NUMBER.match(cell)]
        is_unitless = (
            set(numbers) == {"1"} and not _NUMBER.match(cells[0]) and 3 * len(numbers) < sum(map(bool, cells))
        )
        if any(cell.lower() in ("true", "false") for cell in cells) or (numbers and not is_unitless):
            return header._replace(line=number)
    return header


def _width(header: Header, rows: list[str]) -> int:
    """How many cells a row has. A delimiter may trail the header alone, or only the rows."""
    count = len(header.names)
    first = split_row(next((row for row in rows if not row.startswith("#")), rows[0]), header.delimiter)
    return count if any([*first[count:], *header.names[len(first) :]]) else len(first)


def _batches(
    path: Path, encoding: str, header: Header, width: int, line_bytes: int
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
            block_size=min(max(2**19, 500 * line_bytes), 2**26),
            skip_rows=header.line,
            column_names=names,
            encoding="utf-16" if encoding == "utf_16" else "utf8",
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
