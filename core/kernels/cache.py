"""The disk cache of compiled kernels, for the CPU and for CUDA. A stale or damaged entry is a miss."""

import contextlib
import functools
import hashlib
import inspect
import os
import pickle
import uuid
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

import numba
from numba.core.serialize import dumps

from ..errors import ConfigError

Source: TypeAlias = ModuleType | Path
"""A module, or a file or folder of Python."""

_CHECKSUM_SIZE = hashlib.sha256().digest_size


def cache_on_disk(kernel: Any, *sources: Source, version: str = "") -> None:
    """Keep what a numba dispatcher compiles, until its file, one of `sources` or `version` changes."""
    files = [Path(inspect.getfile(each)) if isinstance(each, ModuleType) else Path(each) for each in sources]
    identity = _fingerprint(Path(inspect.getfile(kernel.py_func)), *files) + version
    users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_cache_root())
    try:
        kernel.enable_caching()
    except RuntimeError:  # nowhere to write: compile at every start instead
        return
    finally:
        numba.config.CACHE_DIR = users_folder
    kernel._cache._cache_file = _Entries(kernel, identity)


class _Entries:
    """Replaces numba's index and data files, which are trusted unread: damaged machine code would be run.

    Each entry is one file, named after its key, so processes that compile side by side share no index.
    """

    def __init__(self, kernel: Any, identity: str) -> None:
        self._folder, self._name = Path(kernel._cache.cache_path), kernel.py_func.__name__
        self._identity = identity, numba.__version__, kernel._cache._impl.filename_base
        self._options = kernel.targetoptions

    def load(self, key: Any) -> Any:
        path = self._path(key)
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        checksum, content = stored[:_CHECKSUM_SIZE], stored[_CHECKSUM_SIZE:]
        if checksum != _checksum(path, content):
            return None
        try:
            return pickle.loads(content)
        except (ImportError, AttributeError):  # it names a class that has since been moved
            return None

    def save(self, key: Any, compiled: Any) -> None:
        path, content = self._path(key), dumps(compiled)
        partial = path.with_suffix(f".{uuid.uuid4().hex}")
        with contextlib.suppress(OSError):  # a full disk costs only another compilation
            try:
                partial.write_bytes(_checksum(path, content) + content)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)

    def _path(self, key: Any) -> Path:
        description = repr((self._identity, sorted(self._options.items()), key))
        return self._folder / f"{self._name}-{hashlib.sha256(description.encode()).hexdigest()[:32]}.kernel"


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _cache_root() -> Path:
    if chosen := os.environ.get("SCOUTRL_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "scoutrl"


@functools.cache
def _fingerprint(*sources: Path) -> str:
    digest = hashlib.sha256()
    for source in sources:
        files = [source] if source.is_file() else sorted(source.rglob("*.py"))
        if not files:
            raise ConfigError(
                f"A kernel lists {source} among its sources, but there is no Python code there."
            )
        for file in files:
            digest.update(file.read_bytes())
    return digest.hexdigest()[:16]
