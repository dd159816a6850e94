"""Writing files atomically, and reading them without running anything they contain."""

import contextlib
import itertools
import os
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import torch

from .errors import StorageError

PathLike: TypeAlias = str | os.PathLike[str]


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failed write into an error that names the file and the cause."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        # torch reports a failed write as a RuntimeError that follows the OSError.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise StorageError(f"Cannot write {path}: {cause.strerror or cause}.") from error


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A file that replaces `path` only once it is whole and on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def move_aside(path: Path) -> Path:
    """Rename a file or folder to the first free one of NAME.old-1, NAME.old-2 and so on, and return that."""
    path = path.resolve()
    names = (path.with_name(f"{path.name}.old-{number}") for number in itertools.count(1))
    with writing(path):
        return path.rename(next(name for name in names if not name.exists()))


def save_tensors(path: Path, kind: str, version: int, contents: Mapping[str, Any]) -> None:
    """Write tensors and plain values, marked with what they are and the version of their layout."""
    with atomic_write(path) as file:
        torch.save({"format": f"scoutrl {kind}", "format_version": version, **contents}, file)


def load_tensors(path: Path, kind: str, newest_version: int, *, mapped: bool = False) -> dict[str, Any]:
    """Read a file of `save_tensors` onto the CPU. `mapped` tensors stay in the file until they are copied."""
    try:
        # torch skips the archive's checksums, so a flipped bit would load as a wrong weight.
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
        with warnings.catch_warnings(action="ignore"):
            contents = torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise StorageError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:  # a damaged archive can fail in almost any way
        raise StorageError(f"{path} is damaged, or is not a Scout RL {kind}.") from error
    if not isinstance(contents, dict) or contents.get("format") != f"scoutrl {kind}":
        raise StorageError(f"{path} is not a Scout RL {kind}.")
    require_version(path, contents.get("format_version"), newest_version)
    return contents


def require_version(path: Path, version: Any, newest: int) -> None:
    if not isinstance(version, int) or version < 1:
        raise StorageError(f"{path} is damaged: it has no format version.")
    if version > newest:
        raise StorageError(
            f"{path} has format version {version}, and this Scout RL reads up to {newest}. Upgrade Scout RL."
        )
