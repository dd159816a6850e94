"""Reading text files that people have edited."""

import codecs
from pathlib import Path

from .errors import StorageError


def read_text(path: Path, *, guess: bool = False) -> str:
    """A text file as any editor saves it: UTF-8 or UTF-16, with or without a BOM, any line ending.

    With `guess`, a line that is neither is taken for Windows-1252 instead of spoiling the whole file.
    """
    try:
        data = path.read_bytes()
    except OSError as error:
        raise StorageError(f"Cannot read {path}: {error.strerror}.") from error
    is_wide = data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    try:
        text = data.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        if not guess:
            line = data.count(b"\n", 0, error.start) + 1
            raise StorageError(f"{path}, line {line}, is not UTF-8 text. Save the file as UTF-8.") from error
        text = data.decode("utf-16", "replace") if is_wide else "".join(map(_guessed, data.splitlines(True)))
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _guessed(line: bytes) -> str:
    try:
        return line.decode("utf-8-sig")
    except UnicodeDecodeError:
        return line.decode("cp1252", "replace")
