"""Joining many blocks of rows without holding them twice."""

import numpy as np


class Growing:
    """An array that grows along its first axis. The allocator extends a `bytearray` without a copy."""

    def __init__(self, example: np.ndarray) -> None:
        self.shape, self.dtype = example.shape[1:], example.dtype
        self.rows = 0
        self._bytes = bytearray()

    def append(self, block: np.ndarray) -> None:
        if block.dtype != self.dtype and not np.can_cast(block.dtype, self.dtype):
            wider = self.array().astype(np.promote_types(block.dtype, self.dtype))
            self.dtype, self._bytes = wider.dtype, bytearray(wider.data)
        if block.size:
            self._bytes += np.ascontiguousarray(block, self.dtype).data
        self.rows += len(block)

    def array(self) -> np.ndarray:
        """A view, during whose life nothing can be appended."""
        return np.frombuffer(self._bytes, self.dtype).reshape(self.rows, *self.shape)


class Columns(dict[tuple[str | int, ...], Growing]):
    """Growing arrays by name, each made when its first block arrives."""

    def append(self, key: tuple[str | int, ...], block: np.ndarray) -> None:
        if key not in self:
            self[key] = Growing(block)
        self[key].append(block)

    def under(self, root: str) -> dict[tuple[str | int, ...], np.ndarray]:
        """The arrays whose names begin with `root`, by the rest of their names."""
        return {key[1:]: column.array() for key, column in self.items() if key[0] == root}
