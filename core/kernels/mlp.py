"""The forward and backward passes of an MLP on the CPU, as stages over the records of `records.py`."""

import numpy as np

from . import matmul as matmul_module
from . import records, simd, tanh
from .matmul import MATMUL, matmul
from .pointers import at, call, copy_bytes, floats, integers, stack_floats
from .program import Stage
from .records import ELU, LAYER_BYTES, RELU, TANH, layer_at, pass_at, tensors_at
from .simd import STRIP, add, load, store, zeros
from .tanh import fast_tanh


def _forward(start: int, stop: int, address: int) -> None:
    """Where there is a table, `SUM_CODES` must have begun the first layer."""
    f, work = np.float32, pass_at(address)
    tensors, positions, layer = tensors_at(work.tensors), integers(work.positions), layer_at(work.layers)
    count, place = stop - start, start if work.keeps else 0
    for row in range(count if layer.inputs else 0):
        source = at(tensors.dense, integers(work.order)[positions[start + row]], layer.inputs)
        copy_bytes(at(layer.below, place + row, layer.below_stride), source, 4 * layer.inputs)

    for depth in range(work.layer_count):
        layer = layer_at(work.layers + depth * LAYER_BYTES)
        if layer.forward:
            call(layer.forward, (address, work.layers + depth * LAYER_BYTES, start, stop))
            continue
        units = at(layer.units, place, layer.stride)
        base = (units, layer.stride) if work.table and depth == 0 else (layer.bias, 0)
        below = at(layer.below, place, layer.below_stride), layer.below_stride, 1
        weight = layer.weight, layer.input_stride, layer.output_stride
        matmul(units, layer.stride, *base, *below, *weight, count, layer.outputs, layer.inputs)
        values, size = floats(units), count * layer.stride
        if layer.activation == RELU:
            for i in range(size):
                values[i] = f(0) if values[i] < 0 else values[i]
        elif layer.activation == TANH:
            for i in range(size):
                values[i] = fast_tanh(values[i])
        elif layer.activation == ELU:
            for i in range(size):
                half = fast_tanh(f(0.5) * values[i])
                values[i] = f(2) * half / (f(1) - half) if values[i] < 0 else values[i]

    for row in range(count):
        target = at(tensors.outputs + work.outputs_offset, positions[start + row], layer.outputs)
        copy_bytes(target, at(layer.units, place + row, layer.stride), 4 * layer.outputs)


def _backward(start: int, stop: int, address: int) -> None:
    """The gradients of every layer's sums, and of the last few inputs.

    Under the lower of two critics, half of the rows have a gradient of zero, and are skipped.
    """
    f, work = np.float32, pass_at(address)
    tensors, positions = tensors_at(work.tensors), integers(work.positions)
    layer = layer_at(work.layers + (work.layer_count - 1) * LAYER_BYTES)
    count, place = 0, start if work.keeps else 0
    kept = integers(work.kept + 8 * place)
    for number in range(start, stop):
        source = at(tensors.of_outputs + work.outputs_offset, positions[number], layer.outputs)
        copy_bytes(at(layer.of_units, place + count, layer.stride), source, 4 * layer.outputs)
        kept[count] = number
        count += not (work.skips_zeros and layer.outputs == 1 and floats(source)[0] == 0)

    for depth in range(work.layer_count - 1, -1, -1):
        layer = layer_at(work.layers + depth * LAYER_BYTES)
        if layer.backward:
            call(layer.backward, (address, work.layers + depth * LAYER_BYTES, start, stop))
            continue
        of_units, activation = at(layer.of_units, place, layer.stride), layer.activation
        is_dense = count == stop - start
        for row in range(0 if not activation else 1 if is_dense else count):
            gradients = floats(at(of_units, row, layer.stride))
            values = floats(at(layer.units, place + kept[row] - start, layer.stride))
            size = layer.stride * (count if is_dense else 1)
            if activation == RELU:
                for i in range(size):
                    gradients[i] = f(0) if values[i] <= 0 else gradients[i]
            elif activation == TANH:
                for i in range(size):
                    gradients[i] *= f(1) - values[i] * values[i]
            else:
                for i in range(size):
                    gradients[i] *= f(1) + values[i] if values[i] < 0 else f(1)
        if depth:
            lower = layer_at(work.layers + (depth - 1) * LAYER_BYTES)
            target, stride, columns = at(lower.of_units, place, lower.stride), lower.stride, layer.inputs
        else:
            stride = columns = work.input_gradients
            target = at(work.spare, place, stride)
        skip = at(layer.of_skip, place, stride) if layer.of_skip else 0
        weight = (
            at(layer.weight, layer.inputs - columns, layer.input_stride),
            layer.output_stride,
            layer.input_stride,
        )
        matmul(
            target, stride, skip, stride, of_units, layer.stride, 1, *weight, count, columns, layer.outputs
        )

    for row in range(count if work.input_gradients else 0):
        target = at(tensors.of_inputs + work.of_inputs_offset, positions[kept[row]], work.input_gradients)
        copy_bytes(target, at(work.spare, place + row, work.input_gradients), 4 * work.input_gradients)


def _weight_gradients(start: int, stop: int, address: int, share: int, shares: int) -> None:
    """Each weight's gradient is cut into `shares`, and this is one of them. The first has the biases."""
    work, strip = pass_at(address), stack_floats(STRIP)
    gradient, count, place = tensors_at(work.tensors).gradient, stop - start, start if work.keeps else 0
    adds = start != work.first_row
    for depth in range(work.layer_count):
        layer = layer_at(work.layers + depth * LAYER_BYTES)
        left = at(layer.below, place, layer.below_stride), layer.below_stride, layer.inputs
        right = of_sums = at(layer.of_sums, place, layer.sums_stride), layer.sums_stride, layer.outputs
        if layer.input_stride == 1:  # stored as (outputs, inputs)
            left, right = right, left
        first = left[2] * share // shares
        size = left[2] * (share + 1) // shares - first, right[2], count
        target = at(gradient + layer.weight_gradient, first, right[2])
        factors = left[0] + 4 * first, 1, left[1], right[0], right[1], 1
        matmul(target, right[2], target if adds else 0, right[2], *factors, *size)

        for column in range(0, layer.outputs if layer.bias and share == 0 else 0, STRIP):
            total = zeros()
            for row in range(count):
                total = add(total, load(at(of_sums[0], row, of_sums[1]) + 4 * column))
            store(strip, total)
            of_bias, unit = floats(gradient + layer.bias_gradient + 4 * column), 0
            while unit < STRIP and column + unit < layer.outputs:
                of_bias[unit] = floats(strip)[unit] + (of_bias[unit] if adds else np.float32(0))
                unit += 1


FORWARD, BACKWARD, WEIGHT_GRADIENTS = (
    Stage(each, matmul_module, records, simd, tanh, calls=[MATMUL])
    for each in (_forward, _backward, _weight_gradients)
)
