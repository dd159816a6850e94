"""The matrix product inside CPU kernels.

BLAS cannot be called from a kernel's threads without starting its own, and on AMD's processors torch's leaves
AVX-512 unused. Each value is summed in one order, so it does not depend on how the rows are shared out.
"""

from . import simd
from .jit import CFunction
from .pointers import at, clear_bytes, copy_bytes, floats, stack_floats
from .simd import TILE_ROWS, multiply_tile, native_lanes, transpose_block

_LANES = native_lanes()
_VECTORS = 4 if _LANES == 16 else 2
_WIDTH = _LANES * _VECTORS
_PANEL = 8192  # values; they stay in the first-level cache while all rows pass
_MOST_DEPTH = _PANEL // _WIDTH
_TILE = TILE_ROWS * _WIDTH


def _copy_matrix(
    target: int, target_stride: int, source: int, row_stride: int, column_stride: int, rows: int, columns: int
) -> None:
    """`source` is contiguous along its rows or its columns. Strides count values."""
    if column_stride == 1:
        for row in range(rows):
            copy_bytes(at(target, row, target_stride), at(source, row, row_stride), 4 * columns)
        return
    whole_rows, whole_columns = rows - rows % 8, columns - columns % 8
    for column in range(0, whole_columns, 8):
        for row in range(0, whole_rows, 8):
            block = at(source, column, column_stride) + 4 * row
            transpose_block(at(target, row, target_stride) + 4 * column, target_stride, block, column_stride)
    for column in range(columns):
        row = whole_rows if column < whole_columns else 0
        while row < rows:
            floats(target)[row * target_stride + column] = floats(source)[column * column_stride + row]
            row += 1


COPY_MATRIX = CFunction(_copy_matrix, simd)
copy_matrix = COPY_MATRIX.external


def _matmul(
    total: int,
    total_stride: int,
    start: int,
    start_stride: int,
    left: int,
    left_row_stride: int,
    left_column_stride: int,
    right: int,
    right_row_stride: int,
    right_column_stride: int,
    rows: int,
    columns: int,
    depth: int,
) -> None:
    """total = start + left @ right.

    `start` may be `total` itself, a bias with a stride of 0, or 0 for none.
    """
    panel, ragged, nothing = stack_floats(_PANEL), stack_floats(_TILE), stack_floats(_WIDTH)
    clear_bytes(nothing, 4 * _WIDTH)
    clear_bytes(ragged, 4 * _TILE)
    slices = 1 + (depth - (depth > 0)) // _MOST_DEPTH
    # Rows that lie a power of two apart use only some of the cache's sets, and so would not stay in it.
    is_compact = right % 64 == 0 and (right_row_stride == _WIDTH or right_row_stride % 32 == 16)
    is_usable = right_column_stride == 1 and (is_compact or rows <= 2 * TILE_ROWS)
    for column in range(0, columns, _WIDTH):
        width = _WIDTH if column + _WIDTH < columns else columns - column
        is_ragged = width % _LANES != 0
        for part in range(slices):
            first = depth * part // slices
            deep = depth * (part + 1) // slices - first
            factor = at(at(right, first, right_row_stride), column, right_column_stride), right_row_stride
            if is_ragged or not is_usable:
                if is_ragged:
                    clear_bytes(panel, 4 * _WIDTH * deep)
                copy_matrix(panel, _WIDTH, factor[0], right_row_stride, right_column_stride, deep, width)
                factor = panel, _WIDTH
            for row in range(0, rows, TILE_ROWS):
                size = TILE_ROWS if row + TILE_ROWS < rows else rows - row, deep
                result = target = at(total, row, total_stride) + 4 * column, total_stride
                if part:
                    base = result
                elif start:
                    base = at(start, row, start_stride) + 4 * column, start_stride
                else:
                    base = nothing, 0
                if is_ragged:
                    copy_matrix(ragged, _WIDTH, base[0], base[1], 1, size[0], width)
                    base = target = ragged, _WIDTH
                corner = at(at(left, row, left_row_stride), first, left_column_stride)
                inputs = corner, left_row_stride, left_column_stride
                if width <= _LANES:
                    multiply_tile(_LANES, 1, target, base, inputs, factor, size)
                elif _VECTORS == 2 or width <= 2 * _LANES:
                    multiply_tile(_LANES, 2, target, base, inputs, factor, size)
                elif width <= 3 * _LANES:
                    multiply_tile(_LANES, 3, target, base, inputs, factor, size)
                else:
                    multiply_tile(_LANES, 4, target, base, inputs, factor, size)
                if is_ragged:
                    copy_matrix(result[0], total_stride, ragged, _WIDTH, 1, size[0], width)


MATMUL = CFunction(_matmul, simd, version=f"{_LANES} lanes", calls=[COPY_MATRIX])
matmul = MATMUL.external
