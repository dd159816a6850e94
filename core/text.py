"""Reading text files that people have edited, and laying out tables for them."""

from collections.abc import Sequence
from pathlib import Path

from charset_normalizer import from_bytes

from .errors import StorageError

# In order of preference. Among all code pages, a few accents in a file of numbers suggest arbitrary ones.
_UNICODE = ["utf_8", "utf_16"]
_WESTERN = ["cp1252", "latin_1"]


def read_text(path: Path, *, guess: bool = False) -> str:
    """A text file as any editor saves it: UTF-8 or UTF-16, with or without a BOM, any line ending.

    With `guess`, it may also be Windows-1252, and may be cut off in the middle of a character.
    """
    try:
        data = path.read_bytes()
    except OSError as error:
        raise StorageError(f"Cannot read {path}: {error.strerror}.") from error
    return decode(path, data, guess=guess)[0]


def decode(path: Path, data: bytes, *, guess: bool = False) -> tuple[str, str]:
    """The text in `data`, which is from `path`, and the name of its encoding."""
    encodings, last_break = _UNICODE + _WESTERN * guess, data.rfind(b"\n")
    whole_lines = data[: last_break + last_break % 2] if guess and last_break > 1 else data
    matches = from_bytes(
        whole_lines, cp_isolation=encodings, threshold=float("inf"), preemptive_behaviour=False
    )
    possible = {name for match in matches for name in match.could_be_from_charset}
    if (encoding := next((name for name in encodings if name in possible), None)) is None:
        raise StorageError(f"{path} is not UTF-8 text. Save the file as UTF-8.")
    text = data.decode(encoding, "replace").removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n"), encoding


def aligned(rows: Sequence[Sequence[object]], indent: str = "  ") -> str:
    """A table for the terminal, with each column as wide as its longest cell."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, map(str, row), widths)) for row in rows)
    return "\n".join((indent + line).rstrip() for line in lines)
