"""The matrix products inside the MLP kernel, with each layer's bias and ReLU applied before it is stored."""

from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from .jit import borrowing
from .simd import SIMD_WIDTH, add_matmul, load, store

PLAIN, RELU, GATED = range(3)
CACHE_LINE = 16
"""In float32 values."""
_TILE = 32  # rows; enough to pay for a call of `add_matmul`, and few enough to stay in the first-level cache
view = register_jitable(_nrt=True)  # numba returns arrays only from functions that count references


@intrinsic
def _pointer(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], cgutils.voidptr_t)

    return numba.types.voidptr(numba.int64), generate


@intrinsic
def _where_positive(_: Any, gate: Any, values: Any) -> Any:
    """`values`, but 0 where `gate` is at most 0. As in torch, a NaN passes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zeros = arguments[0].type(None)
        return builder.select(builder.fcmp_unordered(">", arguments[0], zeros), arguments[1], zeros)

    return values(gate, values), generate


@view
def matrix(address: int, member: int, rows: int, columns: int) -> np.ndarray:
    """One of a contiguous stack of float32 matrices."""
    start = _pointer(address + 4 * member * rows * columns)
    values: np.ndarray = numba.carray(start, (rows, columns), np.float32)
    return values


@view
def aligned(size: int) -> np.ndarray:
    """Uninitialised float32 values that begin at a cache line."""
    values = np.empty(size + CACHE_LINE, np.float32)
    start = -np.int64(values.ctypes.data) // 4 % CACHE_LINE
    return values[start : start + size]


@view
def scratch_for(depth: int) -> np.ndarray:
    """What `multiply` needs, if its right factor has at most `depth` rows."""
    return aligned((_TILE + 1 + depth) * SIMD_WIDTH)


@borrowing()
def multiply(
    total: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    finish: int,
    operand: np.ndarray,
    operand_rows: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Write left @ right to `total`, in one of three ways. The matrices may have any strides.

    - `PLAIN`: as it is.
    - `RELU`: after adding the bias `operand`, shape (1, columns), and a ReLU.
    - `GATED`: with zeros where `operand[operand_rows]` is not positive.

    The last two move whole SIMD vectors, so `total` and a gate must have rows that are padded to those.
    """
    rows, depth = left.shape
    space = matrix(scratch.ctypes.data, 0, _TILE + 1 + depth, SIMD_WIDTH)
    tile, bias, panel = space[:_TILE], space[_TILE : _TILE + 1], space[_TILE + 1 :]
    for start in range(0, right.shape[1], SIMD_WIDTH):
        width = min(SIMD_WIDTH, right.shape[1] - start)
        # A strip of a wider panel would use only some of the first-level cache's sets, and so not stay in it.
        _copy_panel(panel, right, start, width)
        _copy_panel(bias, operand, start, width if finish == RELU else 0)
        moves_vectors = finish != PLAIN or (width == SIMD_WIDTH and total.strides[1] == 4)
        for top in range(0, rows, _TILE):
            for row in range(_TILE):
                store(tile, row, 0, load(bias, 0, 0))
            add_matmul(tile, left[top : top + _TILE], panel)
            for row in range(top, min(top + _TILE, rows)):
                values = load(tile, row - top, 0)
                if finish == RELU:
                    values = _where_positive(values, values)
                elif finish == GATED:
                    values = _where_positive(load(operand, operand_rows[row], start), values)
                if moves_vectors:
                    store(total, row, start, values)
                else:
                    for column in range(width):
                        total[row, start + column] = tile[row - top, column]


@borrowing()
def _copy_panel(panel: np.ndarray, source: np.ndarray, start: int, width: int) -> None:
    """Copy `width` columns of `source` from `start` on, and pad them with zeros."""
    if width == SIMD_WIDTH and source.strides[1] == 4:
        for row in range(len(panel)):
            store(panel, row, 0, load(source, row, start))
        return
    for row in range(len(panel) if width < SIMD_WIDTH else 0):
        for column in range(SIMD_WIDTH):
            panel[row, column] = 0
    # The columns of a transposed matrix lie far apart, and more than a few would evict each other.
    for first in range(0, width - 7, 8):
        for row in range(len(panel)):
            for column in range(8):
                panel[row, np.uint64(first + column)] = source[row, np.uint64(start + first + column)]
    for column in range(width - width % 8, width):
        for row in range(len(panel)):
            panel[row, column] = source[row, start + column]


@borrowing(fastmath={"reassoc", "contract"})
def dot(left: np.ndarray, row: int, right: np.ndarray, column: int) -> np.float32:
    """An entry of left @ right.T, for products too narrow for `multiply`. `left` may be padded."""
    total = np.float32(0)
    for k in range(right.shape[1]):
        total += left[row, k] * right[column, k]
    return total
