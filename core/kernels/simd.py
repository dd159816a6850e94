"""Operations on SIMD vectors of float32 values, which the compiler would not find by itself."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, register_model

STRIP = 64
"""The values that `load`, `add` and `store` move at once. Rows that they touch must be padded to that."""
TILE_ROWS = 6
"""With four vectors of sums for each row, 32 registers are nearly full; with two, 16 are."""

_INDEX, _FLOAT = ir.IntType(32), ir.FloatType()


def native_lanes() -> int:
    """The float32 values in a register of the processor that numba compiles for."""
    _, _, features = cpu_target.target_context.codegen().magic_tuple()
    return 16 if "+avx512f" in features.split(",") else 8


def _vector_at(builder: Any, address: Any, lanes: int, offset: int = 0) -> Any:
    shifted = builder.add(address, address.type(4 * offset))
    return builder.inttoptr(shifted, ir.VectorType(_FLOAT, lanes).as_pointer())


def _rows(builder: Any, matrix: Any, rows: list[Any]) -> list[Any]:
    """The addresses of some rows. `matrix` is an address and a stride."""
    address, stride = matrix
    return [builder.add(address, builder.mul(builder.mul(row, stride), address.type(4))) for row in rows]


class _StripType(types.Type):
    pass


_strip = _StripType("strip")


@register_model(_StripType)
class _StripModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, ir.VectorType(_FLOAT, STRIP))


@intrinsic
def zeros(_: Any) -> Any:
    return _strip(), lambda *_: ir.VectorType(_FLOAT, STRIP)(None)


@intrinsic
def load(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_vector_at(builder, arguments[0], STRIP), align=4)

    return _strip(types.int64), generate


@intrinsic
def store(_: Any, address: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[1], _vector_at(builder, arguments[0], STRIP), align=4)

    return types.void(types.int64, _strip), generate


@intrinsic
def add(_: Any, first: Any, second: Any) -> Any:
    return _strip(_strip, _strip), lambda _context, builder, _signature, arguments: builder.fadd(*arguments)


@intrinsic
def nonzero_bits(_: Any, address: Any) -> Any:
    """One bit for each of 64 bytes, the first of them lowest."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.VectorType(ir.IntType(8), 64)
        values = builder.load(builder.inttoptr(arguments[0], kind.as_pointer()), align=1)
        return builder.bitcast(builder.icmp_unsigned("!=", values, kind(None)), ir.IntType(64))

    return types.int64(types.int64), generate


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set."""
    return types.int64(types.int64), lambda _c, builder, _s, values: builder.cttz(values[0], cgutils.true_bit)


@intrinsic
def transpose_block(_: Any, target: Any, target_stride: Any, source: Any, source_stride: Any) -> Any:
    """Of 8 by 8 values."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        places = [arguments[0].type(row) for row in range(8)]
        targets, sources = _rows(builder, arguments[:2], places), _rows(builder, arguments[2:], places)
        rows = [builder.load(_vector_at(builder, each, 8), align=4) for each in sources]
        # Interleaving the upper rows with the lower ones three times transposes them.
        halves = [
            ir.VectorType(_INDEX, 8)([start + i // 2 + 8 * (i % 2) for i in range(8)]) for start in (0, 4)
        ]
        for _ in range(3):
            rows = [builder.shuffle_vector(rows[i], rows[i + 4], half) for i in range(4) for half in halves]
        for row, place in zip(rows, targets, strict=True):
            builder.store(row, _vector_at(builder, place, 8), align=4)

    return types.void(*[types.int64] * 4), generate


@intrinsic(prefer_literal=True)
def multiply_tile(
    _: Any, lanes: Any, vectors: Any, total: Any, start: Any, left: Any, right: Any, size: Any
) -> Any:
    """total = start + left @ right, in up to `TILE_ROWS` rows of `vectors` vectors that stay in registers.

    `total`, `start` and `right` are each an address and a row stride. `left` has a column stride too.
    `size` is the number of rows, and the depth of the product.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        width, kind = lanes.literal_value, ir.VectorType(_FLOAT, lanes.literal_value)
        offsets = range(0, width * vectors.literal_value, width)
        total, start, left, right, (count, depth) = (
            cgutils.unpack_tuple(builder, each) for each in arguments[2:]
        )
        # Missing rows repeat the last, and so store its values again.
        last = builder.sub(count, count.type(1))
        places = [count.type(row) for row in range(TILE_ROWS)]
        rows = [builder.select(builder.icmp_signed("<", row, count), row, last) for row in places]

        def vectors_at(address: Any) -> list[Any]:
            return [builder.load(_vector_at(builder, address, width, offset), align=4) for offset in offsets]

        sums = [
            [cgutils.alloca_once_value(builder, each) for each in vectors_at(address)]
            for address in _rows(builder, start, rows)
        ]
        left_rows = _rows(builder, left[:2], rows)
        with cgutils.for_range(builder, depth) as loop:
            factors = vectors_at(*_rows(builder, right, [loop.index]))
            for of_row, address in zip(sums, left_rows, strict=True):
                (place,) = _rows(builder, (address, left[2]), [loop.index])
                value = builder.load(builder.inttoptr(place, _FLOAT.as_pointer()))
                first = builder.insert_element(kind(None), value, _INDEX(0))
                repeated = builder.shuffle_vector(first, first, ir.VectorType(_INDEX, width)(None))
                for partial, factor in zip(of_row, factors, strict=True):
                    product = builder.fmul(repeated, factor, flags=["contract"])
                    builder.store(builder.fadd(product, builder.load(partial), flags=["contract"]), partial)
        for of_row, address in zip(sums, _rows(builder, total, rows), strict=True):
            for partial, offset in zip(of_row, offsets, strict=True):
                builder.store(builder.load(partial), _vector_at(builder, address, width, offset), align=4)

    if not all(isinstance(each, types.IntegerLiteral) for each in (lanes, vectors)):
        return None
    pair, triple = (types.UniTuple(types.int64, count) for count in (2, 3))
    return types.void(lanes, vectors, pair, pair, triple, pair, pair), generate
