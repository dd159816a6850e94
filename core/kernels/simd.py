"""A SIMD vector of float32 values that numba keeps in registers, and the matmul built on it.

BLAS cannot be called from a parallel loop without starting threads of its own, and the compiler does not
keep a block of sums in registers by itself.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from .jit import borrowing

WIDEST = 64
"""The widths of arrays must be multiples of this."""
# Four rows of sums must fit into the registers, beside the values that are added to them.
SIMD_WIDTH = WIDEST if binding.get_host_cpu_features().get("avx512f") else 16
_VECTOR = ir.VectorType(ir.FloatType(), SIMD_WIDTH)


class _SimdType(types.Type):
    pass


_simd = _SimdType("simd")


@register_model(_SimdType)
class _SimdModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, arguments[0])
    return cgutils.get_item_pointer(context, builder, kind, array, arguments[1:3])


@intrinsic
def load(_: Any, array: Any, row: Any, column: Any) -> Any:
    """array[row, column : column + SIMD_WIDTH]."""

    def generate(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load(builder.bitcast(_address(context, builder, *call), _VECTOR.as_pointer()), align=4)

    return _simd(array, types.intp, types.intp), generate


@intrinsic
def store(_: Any, array: Any, row: Any, column: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        place = builder.bitcast(_address(context, builder, signature, arguments), _VECTOR.as_pointer())
        builder.store(arguments[3], place, align=4)

    return types.void(array, types.intp, types.intp, _simd), generate


@intrinsic
def add(_: Any, first: Any, second: Any) -> Any:
    return _simd(_simd, _simd), lambda _context, builder, _signature, arguments: builder.fadd(*arguments)


@intrinsic
def _multiply_add(_: Any, array: Any, row: Any, column: Any, values: Any, total: Any) -> Any:
    """array[row, column] × values + total."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        factor, index = builder.load(_address(context, builder, signature, arguments)), ir.IntType(32)
        first = builder.insert_element(_VECTOR(None), factor, index(0))
        repeated = builder.shuffle_vector(first, first, ir.VectorType(index, SIMD_WIDTH)(None))
        product = builder.fmul(repeated, arguments[3], flags=["contract"])
        return builder.fadd(product, arguments[4], flags=["contract"])

    return _simd(array, types.intp, types.intp, _simd, _simd), generate


@borrowing()
def add_matmul(total: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """total += left @ right, in as many rows as `left` has. Only `left` may be transposed."""
    rows, depth = left.shape
    for column in range(0, right.shape[1], SIMD_WIDTH):
        for row in range(0, rows - 3, 4):
            a, b = load(total, row, column), load(total, row + 1, column)
            c, d = load(total, row + 2, column), load(total, row + 3, column)
            for k in range(depth):
                values = load(right, k, column)
                a, b = _multiply_add(left, row, k, values, a), _multiply_add(left, row + 1, k, values, b)
                c, d = _multiply_add(left, row + 2, k, values, c), _multiply_add(left, row + 3, k, values, d)
            store(total, row, column, a)
            store(total, row + 1, column, b)
            store(total, row + 2, column, c)
            store(total, row + 3, column, d)
        for row in range(rows - rows % 4, rows):
            a = load(total, row, column)
            for k in range(depth):
                a = _multiply_add(left, row, k, load(right, k, column), a)
            store(total, row, column, a)
