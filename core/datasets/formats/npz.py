"""NumPy's archives. Each array's header is read first, so that none is unpickled or too large."""

import math
import zipfile
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from ...errors import StorageError
from ..guards import reading
from ..names import ColumnMap
from ..raw_steps import RawSteps
from ..record import Origin
from .arrays import stored_steps


class _Member:
    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self._archive, self._name = archive, name
        with archive.open(name) as file:
            read_header = (
                npy.read_array_header_1_0 if npy.read_magic(file)[0] == 1 else npy.read_array_header_2_0
            )
            self.shape, _, self.dtype = read_header(file)
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize

    def read(self) -> np.ndarray:
        with self._archive.open(self._name) as file:
            return npy.read_array(file, allow_pickle=False)


def read_npz(path: Path, columns: ColumnMap) -> RawSteps:
    with reading(path, "NPZ"), zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        if not names:
            raise StorageError(f"{path} is a zip archive without arrays. Save a spreadsheet as CSV.")
        members = {name.removesuffix(".npy"): _Member(archive, name) for name in names}
        return stored_steps(Origin(name=str(path), format="NPZ"), members, columns)
