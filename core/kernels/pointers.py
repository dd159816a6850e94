"""Raw addresses inside kernels. They compile several times faster than arrays, and cost nothing to pass.

Nothing here checks a bound: whoever hands an address to a kernel must keep its memory alive.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def record_type(*names: str) -> np.dtype:
    """A record of whole numbers and addresses."""
    return np.dtype([(name, np.int64) for name in names])


def new_record(dtype: np.dtype, **values: int) -> np.ndarray:
    """One record, whose other entries are 0."""
    made = np.zeros(1, dtype)
    for name, value in values.items():
        made[name] = value
    return made


def address_of(array: np.ndarray) -> int:
    return int(array.ctypes.data)


def _cast_to(result: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return generate


def _pointer_to(kind: Any) -> Any:
    pointer = types.CPointer(kind)
    return intrinsic(lambda _, address: (pointer(types.int64), _cast_to(pointer)))


pointer = intrinsic(lambda _, address: (types.voidptr(types.int64), _cast_to(types.voidptr)))
floats = _pointer_to(types.float32)
doubles = _pointer_to(types.float64)
integers = _pointer_to(types.int64)
short_integers = _pointer_to(types.int32)
single_bytes = _pointer_to(types.uint8)


def record_reader(dtype: np.dtype) -> Any:
    """A function for kernels, from an address to the record that lies there."""
    record = numba.from_dtype(dtype)
    return intrinsic(lambda _, address: (record(types.int64), _cast_to(record)))


@intrinsic
def at(_: Any, address: Any, row: Any, stride: Any) -> Any:
    """The address of a row of 4-byte values. `stride` counts values."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start, row, stride = arguments
        return builder.add(start, builder.shl(builder.mul(row, stride), start.type(2)))

    return types.int64(types.int64, types.int64, types.int64), generate


@intrinsic
def copy_bytes(_: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        to, start = (builder.inttoptr(address, cgutils.voidptr_t) for address in arguments[:2])
        cgutils.raw_memcpy(builder, to, start, arguments[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate


@intrinsic
def clear_bytes(_: Any, target: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        cgutils.memset(builder, builder.inttoptr(arguments[0], cgutils.voidptr_t), arguments[1], 0)

    return types.void(types.int64, types.int64), generate


@intrinsic(prefer_literal=True)
def stack_floats(_: Any, count: Any) -> Any:
    """The address of uninitialised values on the stack, at the start of a cache line."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        memory = cgutils.alloca_once(builder, ir.FloatType(), count.literal_value)
        memory.align = 64
        return builder.ptrtoint(memory, ir.IntType(64))

    return (types.int64(count), generate) if isinstance(count, types.IntegerLiteral) else None


@intrinsic
def call(_: Any, address: Any, values: Any) -> Any:
    """Call a C function on a tuple of integers and addresses. The result means nothing if it is void."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        unpacked = cgutils.unpack_tuple(builder, arguments[1])
        function_type = ir.FunctionType(ir.IntType(32), [value.type for value in unpacked])
        return builder.call(builder.inttoptr(arguments[0], function_type.as_pointer()), unpacked)

    return types.int32(types.int64, values), generate


def _atomic(operation: str) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = builder.inttoptr(arguments[0], ir.IntType(64).as_pointer())
        return builder.atomic_rmw(operation, place, arguments[1], "seq_cst")

    return intrinsic(lambda _, address, value: (types.int64(types.int64, types.int64), generate))


atomic_add, atomic_swap = _atomic("add"), _atomic("xchg")
"""Each returns the value from before."""


@intrinsic
def atomic_read(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = builder.inttoptr(arguments[0], ir.IntType(64).as_pointer())
        return builder.load_atomic(place, "acquire", 8)

    return types.int64(types.int64), generate
