"""The user's code and files that a job reads, by which a later command notices that its result is stale.

The job's own process notes each with its digest when it first meets it, through Python's audit events. So
imports inside functions count too, and a job that was interrupted has its list.
"""

import contextlib
import functools
import hashlib
import json
import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from ...core.errors import StorageError
from ...core.run.digests import digest_of, source_digest
from ...core.run.user_code import is_users_module

# Compiled libraries open these without an audit event, so they count wherever the user's code names them.
_READ_NATIVELY = (".xml", ".urdf", ".mjb", ".h5", ".hdf5", ".parquet", ".onnx")
_CACHES = (".pyc", ".nbi", ".nbc")
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/")
_thread = threading.local()  # noting a file opens files too


def read_notes(file: Path) -> list[tuple[str, str]]:
    """The paths and digests noted in `file`, without the paths that the job also wrote to."""
    notes = []
    for line in file.read_bytes().splitlines() if file.exists() else ():
        with contextlib.suppress(ValueError):  # a killed process may leave half a line
            notes.append(tuple(json.loads(line)))
    written = {path for path, digest in notes if digest is None}
    return [(path, digest) for path, digest in dict.fromkeys(notes) if path not in written]


def as_lines(notes: Iterable[tuple[str, str | None]]) -> str:
    return "".join(json.dumps(note) + "\n" for note in notes)


def digest_now(path: Path) -> str:
    """Of a file or a folder. In Python code, comments and formatting do not count."""
    if path.suffix == ".py" and path.is_file():
        with contextlib.suppress(SyntaxError, ValueError, OSError):
            return source_digest(path)
    return digest_of(file_digests(path))


def file_digests(path: Path) -> list[str]:
    files = [file for file in (sorted(path.rglob("*")) if path.is_dir() else [path]) if file.is_file()]
    return [_file_digest(file.absolute(), file.stat().st_mtime_ns, file.stat().st_size) for file in files]


@functools.cache
def _file_digest(file: Path, *_version: int) -> str:
    try:
        with file.open("rb") as contents:
            return hashlib.file_digest(contents, "sha256").hexdigest()
    except OSError as error:
        raise StorageError(f"Cannot read {file}: {error.strerror}.") from error


class ReadRecorder:
    """`outputs` is the suite's own folder, whose files do not count."""

    def __init__(self, file: Path, outputs: Path) -> None:
        self._file, self._outputs, self._root = _absolute(file), _absolute(outputs), Path.cwd()
        self._noted: set[Path] = set()
        self._written: set[Path] = set()
        self._modules: set[str] = set()

    def start(self, named: Iterable[str]) -> None:
        """Note those of the job's values that are paths, and then all that this process goes on to read."""
        for text in filter(None, named):
            self._note(Path(os.path.expanduser(text)))
        sys.addaudithook(self._hear)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("exec", "open", "os.rename") or getattr(_thread, "is_noting", False):
            return
        _thread.is_noting = True
        try:
            if event == "exec":
                self._hear_code(arguments[0])
            elif event == "os.rename":
                self._hear_write(_absolute(arguments[1]))
            elif not isinstance(arguments[0], int):  # a descriptor has no path
                name, _, flags = arguments
                hear = self._hear_write if flags & (os.O_WRONLY | os.O_RDWR) else self._hear_read
                hear(_absolute(name))
        finally:
            _thread.is_noting = False

    def _hear_code(self, code: Any) -> None:
        file = getattr(code, "co_filename", "")
        is_launcher = "hydra_plugins" in file  # ours lies outside our package's namespace
        if os.path.isfile(file) and not is_launcher and is_users_module(_module_name(file), file):
            self._modules.add(file)
            self._note(Path(file))
            for text in (text for text in _strings(code) if text.endswith(_READ_NATIVELY)):
                self._note(Path(text))
                self._note(Path(file).parent / text)

    def _hear_read(self, path: Path) -> None:
        is_hidden = any(part.startswith(".") for part in self._shortened(path).parts)
        if is_hidden or path.suffix in _CACHES or str(self._shortened(path)).startswith(_SYSTEM):
            return
        if self._is_called_by_user() and os.path.isfile(path) and is_users_module(path.stem, str(path)):
            self._note(path)

    def _hear_write(self, path: Path) -> None:
        if not path.name.startswith(".") and path not in self._written:
            self._written.add(path)
            for noted in self._noted & {path, *path.parents}:
                self._append(noted, None)

    def _is_called_by_user(self) -> bool:
        """What a library reads while it is imported is its own affair."""
        frame: FrameType | None = sys._getframe()
        while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
            if frame.f_code.co_filename in self._modules:
                return True
            frame = frame.f_back
        return False

    def _note(self, path: Path) -> None:
        path = _absolute(path)
        is_output = path.is_relative_to(self._outputs) or self._outputs.is_relative_to(path)
        if self._root.is_relative_to(self._outputs):  # with run_dir=., the user's files lie among the outputs
            is_output = self._outputs.is_relative_to(path) or path.is_relative_to(self._file.parent)
        if is_output or path in self._noted or path in self._written or not os.path.exists(path):
            return
        self._noted.add(path)
        with contextlib.suppress(StorageError):  # the job itself says what it cannot read
            self._append(path, digest_now(path))
            if path.suffix == ".xml" and path.is_file():  # a MuJoCo model includes other files
                for included in re.findall(rb"""\bfile\s*=\s*["']([^"']+)""", path.read_bytes()):
                    self._note(path.parent / os.fsdecode(included))

    def _append(self, path: Path, digest: str | None) -> None:
        with self._file.open("a", encoding="utf-8") as notes:
            notes.write(as_lines([(self._shortened(path).as_posix(), digest)]))

    def _shortened(self, path: Path) -> Path:
        """Relative to the working directory if it is inside, so that the project may move."""
        return path.relative_to(self._root) if path.is_relative_to(self._root) else path


def _absolute(name: Any) -> Path:
    return Path(os.path.abspath(os.fsdecode(name)))


def _module_name(file: str) -> str:
    """A module is listed just before its code runs."""
    for name in reversed(list(sys.modules)):
        if getattr(sys.modules.get(name), "__dict__", {}).get("__file__") == file:
            return name
    return Path(file).stem


def _strings(constant: Any) -> Iterator[str]:
    if isinstance(constant, str):
        yield constant
    elif isinstance(constant, CodeType | tuple):
        for each in constant.co_consts if isinstance(constant, CodeType) else constant:
            yield from _strings(each)
