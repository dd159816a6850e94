"""Reading HDF5 without leaving the file.

It uses h5py's low-level calls, which open an array three times as fast. That is most of the work where each
episode has its own arrays.
"""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5g, h5l, h5o, h5s

from ...errors import StorageError
from ..guards import reading, require_room


class Array:
    """An array of the file, not yet read."""

    def __init__(self, file: "File", handle: Any) -> None:
        self._file, self._handle = file, handle
        self.shape: tuple[int, ...] = handle.shape or ()
        self.dtype: np.dtype = handle.dtype
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize

    def read(self) -> np.ndarray:
        self._file.reserve(self.nbytes)
        if self.dtype.kind not in "biuf":
            return np.asarray(h5py.Dataset(self._handle)[()])
        values = np.empty(self.shape, self.dtype.newbyteorder("="))
        if values.size:
            self._handle.read(h5s.ALL, h5s.ALL, values)
        return values


class File:
    def __init__(self, path: Path, handle: h5py.File) -> None:
        self.path, self.root = path, h5g.open(handle.id, b"/")
        self._free = require_room(path, 0)

    def reserve(self, size: int) -> None:
        """Refuse an array that memory cannot hold. The system is asked only when it may be getting full."""
        if size > self._free:
            self._free = require_room(self.path, size)
        self._free -= size

    def names(self, group: Any) -> list[str]:
        names: list[bytes] = []
        group.links.iterate(names.append)
        return [name.decode() for name in names]

    def open(self, group: Any, name: str) -> Any:
        """A member of `group`: an `Array`, another group, or None for anything else."""
        if group.links.get_info(name.encode()).type != h5l.TYPE_HARD:
            raise self._elsewhere(group, name, "a link")
        handle = h5o.open(group, name.encode())
        if not isinstance(handle, h5d.DatasetID):
            return handle if isinstance(handle, h5g.GroupID) else None
        # Before the shape is asked for, which makes a virtual dataset open its sources.
        layout = handle.get_create_plist()
        if layout.get_layout() == h5d.VIRTUAL or layout.get_external_count():
            raise self._elsewhere(group, name, "a view of other files")
        return Array(self, handle)

    def arrays(self, group: Any, skip: tuple[str, ...] = ()) -> dict[tuple[str, ...], Array]:
        """Every array below `group`, by its path."""
        found: dict[tuple[str, ...], Array] = {}
        for name in self.names(group):
            member = None if name in skip else self.open(group, name)
            if isinstance(member, Array):
                found[name,] = member
            elif member is not None:
                found |= {(name, *path): array for path, array in self.arrays(member).items()}
        return found

    def attribute(self, group: Any, name: str) -> Any:
        return h5py.Group(group).attrs.get(name)

    def _elsewhere(self, group: Any, name: str, kind: str) -> StorageError:
        key = f"{h5py.Group(group).name}/{name}".lstrip("/")
        return StorageError(f"{self.path}: {key} is {kind}, which is never followed. Store the data itself.")


@contextlib.contextmanager
def open_hdf5(path: Path) -> Iterator[File]:
    with reading(path, "HDF5"), h5py.File(path, "r") as handle:
        yield File(path, handle)
