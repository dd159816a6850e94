"""A linear layer over one-hot codes that never builds them.

Most codes of a grid are 0, so it starts from the output for codes of 0, and adds what the others change.
"""

from . import records, simd
from .pointers import at, clear_bytes, copy_bytes, floats, integers, short_integers, single_bytes
from .program import Stage
from .records import layer_at, pass_at, table_at, tensors_at
from .simd import STRIP, add, load, lowest_bit, nonzero_bits, store, zeros


def _copy_table(_start: int, _stop: int, address: int) -> None:
    """Fill `changes` from the present weights."""
    table, layer = table_at(pass_at(address).table), layer_at(pass_at(address).layers)
    width, base = layer.outputs, at(table.changes, table.rows, table.stride)
    clear_bytes(base, 4 * width)
    if layer.bias:
        copy_bytes(base, layer.bias, 4 * width)
    for column in range(table.columns):
        first = integers(table.offsets)[column]
        of_zero = floats(at(table.weight, first, table.weight_stride))
        for unit in range(width):
            floats(base)[unit] += of_zero[unit]
        for row in range(first + 1, first + 1 + integers(table.largest)[column]):
            change = floats(at(table.changes, row, table.stride))
            weight = floats(at(table.weight, row, table.weight_stride))
            for unit in range(width):
                change[unit] = weight[unit] - of_zero[unit]


def _sum_codes(start: int, stop: int, address: int) -> None:
    """Write the first layer's bias and its codes' weights to its units. Wild codes count as the nearest."""
    work = pass_at(address)
    table, layer, codes = table_at(work.table), layer_at(work.layers), tensors_at(work.tensors).codes
    offsets, largest, columns = integers(table.offsets), integers(table.largest), table.columns
    changes, stride, is_wide = table.changes, table.stride, table.is_wide
    in_blocks = 0 if is_wide else columns - columns % 64
    for number in range(start, stop):
        place = number if work.keeps else number - start
        first = integers(work.order)[integers(work.positions)[number]] * columns
        listed, count = short_integers(at(table.lists, place, columns + 3)), 2
        listed[1] = table.rows
        for block in range(0, in_blocks, 64):
            bits = nonzero_bits(codes + first + block)
            while bits:
                column = block + lowest_bit(bits)
                code, most = single_bytes(codes)[first + column], largest[column]
                listed[count] = offsets[column] + (code if code < most else most)
                count += 1
                bits &= bits - 1
        for column in range(in_blocks, columns):
            whole = integers(codes)[first + column] if is_wide else single_bytes(codes)[first + column] + 0
            listed[count] = offsets[column] + (whole if whole < largest[column] else largest[column])
            count += whole > 0  # no branch here could be predicted
        listed[0] = count
        for strip in range(0, 4 * layer.outputs, 4 * STRIP):
            total = zeros()
            for index in range(1, count):
                total = add(total, load(at(changes, listed[index], stride) + strip))
            store(at(layer.units, place, layer.stride) + strip, total)


def _scatter_gradient(start: int, stop: int, address: int) -> None:
    work = pass_at(address)
    table, layer = table_at(work.table), layer_at(work.layers)
    sums, stride, first = table.sums, table.stride, start if work.keeps else 0
    if start == work.first_row:
        clear_bytes(sums, 4 * (table.rows + 1) * stride)
    for place in range(first, first + stop - start):
        listed = short_integers(at(table.lists, place, table.columns + 3))
        for strip in range(0, 4 * layer.outputs, 4 * STRIP):
            gradient = load(at(layer.of_units, place, layer.stride) + strip)
            for index in range(1, listed[0]):
                target = at(sums, listed[index], stride) + strip
                store(target, add(load(target), gradient))


def _finish_gradient(_start: int, _stop: int, address: int) -> None:
    """Of the total, code 0 gets whatever the other codes of its column did not."""
    work = pass_at(address)
    table, width = table_at(work.table), layer_at(work.layers).outputs
    gradient = tensors_at(work.tensors).gradient + table.gradient
    for column in range(table.columns):
        first = integers(table.offsets)[column]
        of_zero = at(gradient, first, table.weight_stride)
        copy_bytes(of_zero, at(table.sums, table.rows, table.stride), 4 * width)
        for row in range(first + 1, first + 1 + integers(table.largest)[column]):
            sums, target = (
                floats(at(table.sums, row, table.stride)),
                floats(at(gradient, row, table.weight_stride)),
            )
            for unit in range(width):
                target[unit] = sums[unit]
                floats(of_zero)[unit] -= sums[unit]


COPY_TABLE, SUM_CODES, SCATTER_GRADIENT, FINISH_GRADIENT = (
    Stage(each, records, simd) for each in (_copy_table, _sum_codes, _scatter_gradient, _finish_gradient)
)
