"""A table as CSV or Markdown. In both, a name stays text."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from matplotlib.ticker import EngFormatter

from ..statistics import Estimate


class Span(NamedTuple):
    min: float | None
    max: float | None


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    """Text, numbers, None, and in whole columns an `Estimate` or a `Span`."""


def as_csv(table: Table) -> str:
    """Numbers keep every digit, and each end of an interval has its own column."""
    text = io.StringIO()
    # Quoting all text also keeps it whole in a spreadsheet that splits at semicolons.
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    columns = zip(table.header, table.rows[0] if table.rows else table.header, strict=True)
    text.write(",".join(each for name, cell in columns for each in _csv_names(name, cell)) + "\n")
    for row in table.rows:
        values = (value for cell in row for value in (cell if isinstance(cell, tuple) else [cell]))
        writer.writerow(map(_csv_value, values))
    return text.getvalue()


def as_markdown(table: Table) -> str:
    rows = [[_escaped(cell) if isinstance(cell, str) else shown(cell) for cell in row] for row in table.rows]
    return "".join(f"| {' | '.join(row)} |\n" for row in [table.header, ["---"] * len(table.header), *rows])


def _csv_names(name: str, cell: Any) -> Iterator[str]:
    name = name.lower().replace(" ", "_")
    for part in cell._fields if isinstance(cell, Estimate | Span) else ["value"]:
        yield name if part == "value" else f"{name}_{part}"


def _csv_value(value: Any) -> Any:
    if isinstance(value, str):  # a spreadsheet runs these as formulas, even within quotes
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return float(value) if isinstance(value, float) else value


def _escaped(text: str) -> str:
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # An underscore within a word marks nothing. The last three would start a link.
    return re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|@", r"\\\g<0>", text)


def shown(cell: Any) -> str:
    if isinstance(cell, Estimate):
        decimals = _decimals(max(abs(part) for part in cell if part is not None))
        value, *ends = (f"{part:z.{decimals}f}" for part in cell if part is not None)
        return f"{value} ({', '.join(ends) or 'no interval'})"
    if isinstance(cell, Span):
        ends = [
            EngFormatter(sep="")(float(f"{end:.3g}")) if end >= 1 else f"{end:.2g}" for end in cell if end
        ]
        return " to ".join(dict.fromkeys(ends))
    if isinstance(cell, float):
        return f"{cell:z.{_decimals(abs(cell))}f}"
    return "" if cell is None else str(cell)


def _decimals(size: float) -> int:
    """Enough for three significant digits."""
    return min(max(2 - math.floor(math.log10(size)), 0), 8) if size > 1e-12 else 0
