"""The dialect of a table in a text file, for datasets and for labels alike."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_DELIMITERS = [",", ";", "\t", "|"]
_SNIFFED_CHARACTERS = 1000
OPENING_LINES = 60


class Header(NamedTuple):
    line: int
    """Its number, counted from 1."""
    delimiter: str
    names: list[str]


def possible_headers(lines: Sequence[str]) -> Iterator[Header]:
    """Each opening line that has words and several cells. The caller knows which of them names its columns.

    A line's dialect is detected from that line alone, since titles, decimal commas and arrays in cells can
    outweigh the table in a longer sample.
    """
    import clevercsv  # it takes a fifth of a second to load

    for number, line in enumerate(lines[:OPENING_LINES], 1):
        sample = line[:_SNIFFED_CHARACTERS].replace("\0", "")
        has_words = re.search(r"(?i)\b(?!true\b|false\b|nan\b)[^\W\d]", sample)
        dialect = clevercsv.Sniffer().sniff(sample, delimiters=_DELIMITERS) if has_words else None
        if dialect is not None and dialect.delimiter:
            yield Header(number, dialect.delimiter, split_row(line, dialect.delimiter))


def split_row(line: str, delimiter: str) -> list[str]:
    """The cells of one line, without the spaces around them. An unclosed quote thus spoils no other line."""
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:  # a cell is above the module's limit
        cells = line.split(delimiter)
    return [cell.strip() for cell in cells]
