"""GRU and LSTM cells as layers of the MLP kernel, with the arithmetic of torch's own.

The layer below a cell has applied its input weights, and the one below that holds the input, to which the
cell adds its output. The rows of a call are some whole sequences, with time first. A cell's `below` holds the
state before each step: the output, and then an LSTM's cell state.
"""

import numpy as np

from . import matmul as matmul_module
from . import records, tanh
from .jit import CFunction
from .matmul import COPY_MATRIX, MATMUL, copy_matrix, matmul
from .pointers import at, clear_bytes, copy_bytes, floats, integers, single_bytes
from .program import Stage
from .records import LAYER_BYTES, layer_at, pass_at, tensors_at
from .tanh import fast_tanh

_HALF, _ONE = np.float32(0.5), np.float32(1)


def _copy_weight(_start: int, _stop: int, address: int) -> None:
    """A step has too few rows to pay for a transposition of its own."""
    cell = layer_at(address)
    copy_matrix(cell.transposed, cell.sums_stride, cell.weight, 1, cell.inputs, cell.inputs, cell.outputs)


def _cell_forward(address: int, layer: int, start: int, stop: int) -> None:
    """The activated gates replace the units of the layer below. `gates` keeps the cell's own sums."""
    work, cell = pass_at(address), layer_at(layer)
    lower, lowest, tensors = (
        layer_at(layer - LAYER_BYTES),
        layer_at(layer - 2 * LAYER_BYTES),
        tensors_at(work.tensors),
    )
    width, is_lstm = cell.inputs, cell.outputs == 4 * cell.inputs
    size, sequences = 2 * width if is_lstm else width, (stop - start) // work.steps
    shift = 0 if work.keeps else start
    for first in range(start, stop, sequences):
        for number in range(first, first + sequences):
            position, state = (
                integers(work.positions)[number],
                at(cell.below, number - shift, cell.below_stride),
            )
            if tensors.starts and single_bytes(tensors.starts)[position]:
                clear_bytes(state, 4 * size)
            elif first == start:
                copy_bytes(state, at(tensors.states, position, size), 4 * size)
            else:
                copy_bytes(state, at(cell.of_sums, number - sequences - shift, cell.sums_stride), 4 * size)
        states = at(cell.below, first - shift, cell.below_stride), cell.below_stride, 1
        total = at(cell.gates, first - shift, cell.sums_stride), cell.sums_stride
        matmul(
            *total,
            cell.bias,
            0,
            *states,
            cell.transposed,
            cell.sums_stride,
            1,
            sequences,
            cell.outputs,
            width,
        )

        for place in range(first - shift, first - shift + sequences):
            gates, own = (
                floats(at(lower.units, place, lower.stride)),
                floats(at(cell.gates, place, cell.sums_stride)),
            )
            # Until the backward pass, the room for the gradient holds the new state.
            before, after = (
                floats(at(cell.below, place, cell.below_stride)),
                at(cell.of_sums, place, cell.sums_stride),
            )
            new = floats(after)
            for i in range(2 * width):
                gates[i] = _HALF + _HALF * fast_tanh(_HALF * (gates[i] + own[i]))
            if is_lstm:
                for i in range(2 * width, 3 * width):
                    gates[i] = fast_tanh(gates[i] + own[i])
                for i in range(3 * width, 4 * width):
                    gates[i] = _HALF + _HALF * fast_tanh(_HALF * (gates[i] + own[i]))
                for i in range(width):
                    new[width + i] = gates[width + i] * before[width + i] + gates[i] * gates[2 * width + i]
                for i in range(width):
                    own[i] = fast_tanh(new[width + i])
                for i in range(width):
                    new[i] = gates[3 * width + i] * own[i]
            else:
                for i in range(width):
                    new[i] = fast_tanh(gates[2 * width + i] + gates[i] * own[2 * width + i])
                copy_bytes(at(lower.units, place, lower.stride) + 8 * width, after, 4 * width)
                for i in range(width):
                    new[i] += gates[width + i] * (before[i] - new[i])
            units, inputs = (
                floats(at(cell.units, place, cell.stride)),
                floats(at(lowest.units, place, lowest.stride)),
            )
            for i in range(width):
                units[i] = inputs[i] + new[i]
            if tensors.next_states:
                copy_bytes(
                    at(tensors.next_states, integers(work.positions)[place + shift], size), after, 4 * size
                )


def _cell_backward(address: int, layer: int, start: int, stop: int) -> None:
    """`carried` takes the gradient of each sequence's state back through time."""
    work, cell, lower = pass_at(address), layer_at(layer), layer_at(layer - LAYER_BYTES)
    starts, width, is_lstm = tensors_at(work.tensors).starts, cell.inputs, cell.outputs == 4 * cell.inputs
    size, sequences = 2 * width if is_lstm else width, (stop - start) // work.steps
    shift = 0 if work.keeps else start
    carried = at(cell.carried, start - shift, size)
    clear_bytes(carried, 4 * sequences * size)
    for first in range(stop - sequences, start - 1, -sequences):
        for sequence in range(sequences):
            place = first + sequence - shift
            gates, own = (
                floats(at(lower.units, place, lower.stride)),
                floats(at(cell.gates, place, cell.sums_stride)),
            )
            before, of_units = (
                floats(at(cell.below, place, cell.below_stride)),
                floats(at(cell.of_units, place, cell.stride)),
            )
            of_lower, of_sums = (
                at(lower.of_units, place, lower.stride),
                at(cell.of_sums, place, cell.sums_stride),
            )
            of_gates, of_state = floats(of_lower), floats(at(carried, sequence, size))
            for i in range(width):
                of_state[i] += of_units[i]
            if is_lstm:
                for i in range(width):
                    of_state[width + i] += of_state[i] * gates[3 * width + i] * (_ONE - own[i] * own[i])
                for i in range(width):
                    output = gates[3 * width + i]
                    of_gates[3 * width + i] = of_state[i] * own[i] * output * (_ONE - output)
                for i in range(width):
                    of_gates[i] = of_state[width + i] * gates[2 * width + i] * gates[i] * (_ONE - gates[i])
                for i in range(width):
                    forget = gates[width + i]
                    of_gates[width + i] = of_state[width + i] * before[width + i] * forget * (_ONE - forget)
                for i in range(width):
                    new = gates[2 * width + i]
                    of_gates[2 * width + i] = of_state[width + i] * gates[i] * (_ONE - new * new)
                for i in range(width):
                    of_state[width + i] *= gates[width + i]
                clear_bytes(at(carried, sequence, size), 4 * width)
                copy_bytes(of_sums, of_lower, 16 * width)
            else:
                for i in range(width):
                    new = gates[2 * width + i]
                    of_gates[2 * width + i] = of_state[i] * (_ONE - gates[width + i]) * (_ONE - new * new)
                for i in range(width):
                    update = gates[width + i]
                    of_gates[width + i] = (
                        of_state[i] * (before[i] - gates[2 * width + i]) * update * (_ONE - update)
                    )
                for i in range(width):
                    floats(of_sums)[2 * width + i] = of_gates[2 * width + i] * gates[i]
                for i in range(width):
                    of_gates[i] = floats(of_sums)[2 * width + i] * own[2 * width + i] * (_ONE - gates[i])
                for i in range(width):
                    of_state[i] *= gates[width + i]
                copy_bytes(of_sums, of_lower, 8 * width)
        if first == start:
            return
        of_step = at(cell.of_sums, first - shift, cell.sums_stride), cell.sums_stride, 1
        matmul(carried, size, carried, size, *of_step, cell.weight, width, 1, sequences, width, cell.outputs)
        for sequence in range(sequences if starts else 0):
            if single_bytes(starts)[integers(work.positions)[first + sequence]]:
                clear_bytes(at(carried, sequence, size), 4 * size)


COPY_WEIGHT = Stage(_copy_weight, matmul_module, records, calls=[COPY_MATRIX])
CELL_FORWARD, CELL_BACKWARD = (
    CFunction(each, matmul_module, records, tanh, calls=[MATMUL], fastmath={"contract"})
    for each in (_cell_forward, _cell_backward)
)
