"""A ReLU network's forward and backward pass on the CPU, each as one call.

The kernels are given addresses, since wrapping each tensor as an array would cost as much as a small layer.
`layers` has a row for each layer, with the columns below. Every array is contiguous float32.
Hidden units and their gradients have shape (hidden layers, members, rows, padded width).
"""

import numpy as np
from numba import prange

from . import matmul, simd
from .jit import borrowing, cpu_kernel, rebuilt_after_fork
from .matmul import CACHE_LINE, GATED, PLAIN, RELU, aligned, dot, matrix, multiply, scratch_for, view
from .simd import SIMD_WIDTH

WEIGHT, BIAS, INPUTS, OUTPUTS, IS_TRANSPOSED = range(5)
_FEW_ROWS = 8  # for these, copying a transposed weight would take longer than using it


@view
def _columns(values: np.ndarray, count: int) -> np.ndarray:
    """The first columns. The step hides the layout from numba, which thus compiles `multiply` only once."""
    return values[::1, :count:1]


@view
def _weight(address: int, layer: np.ndarray, member: int) -> np.ndarray:
    """A layer's weight or its gradient, as (inputs, outputs)."""
    if layer[IS_TRANSPOSED]:
        return matrix(address, member, layer[OUTPUTS], layer[INPUTS]).T
    return matrix(address, member, layer[INPUTS], layer[OUTPUTS])


@view
def _units(hidden: np.ndarray, depth: int, member: int, start: int, stop: int) -> np.ndarray:
    """Some rows of one hidden layer, with their padding."""
    _, members, rows, padded = hidden.shape
    return matrix(hidden.ctypes.data, depth * members + member, rows, padded)[start:stop]


@view
def _new_units(layers: np.ndarray, members: int, rows: int) -> np.ndarray:
    widest = 0
    for depth in range(len(layers) - 1):
        widest = max(widest, layers[depth, OUTPUTS])
    # Rows that lay a power of two apart would evict each other from the cache.
    padded = -(-widest // SIMD_WIDTH) * SIMD_WIDTH + CACHE_LINE
    return aligned((len(layers) - 1) * members * rows * padded).reshape(
        len(layers) - 1, members, rows, padded
    )


@view
def _scratch(layers: np.ndarray, rows: int) -> np.ndarray:
    depth = max(rows, layers[0, INPUTS])
    for layer in layers:
        depth = max(depth, layer[OUTPUTS])
    return scratch_for(depth)


@borrowing()
def _part(count: int, part: int, parts: int) -> tuple[int, int]:
    return count * part // parts, count * (part + 1) // parts


@view
def _forward_rows(
    layers: np.ndarray, inputs: int, hidden: np.ndarray, outputs: int, member: int, part: int, parts: int
) -> None:
    rows, last = hidden.shape[2], len(layers) - 1
    (start, stop), scratch, no_rows = _part(rows, part, parts), _scratch(layers, 0), np.empty(0, np.int64)
    below = matrix(inputs, 0, rows, layers[0, INPUTS])[start:stop]
    for depth in range(len(layers)):
        layer, width = layers[depth], layers[depth, OUTPUTS]
        bias = _columns(matrix(layer[BIAS], member, 1, width), width)
        if depth < last:
            units = _units(hidden, depth, member, start, stop)
            total, finish = _columns(units, width), RELU
        else:
            units, total, finish = below, matrix(outputs, member, width, rows)[:, start:stop].T, PLAIN
        is_narrow = depth == last or stop - start < _FEW_ROWS
        by_dots = is_narrow and (layer[IS_TRANSPOSED] != 0 or width == 1)
        if not by_dots:
            weight = _weight(layer[WEIGHT], layer, member)
            multiply(total, _columns(below, layer[INPUTS]), weight, finish, bias, no_rows, scratch)
        if by_dots or depth == last:
            transposed = matrix(layer[WEIGHT], member, width, layer[INPUTS])
            for row in range(stop - start):
                for column in range(width):
                    value = dot(below, row, transposed, column) if by_dots else total[row, column]
                    value += bias[0, column]
                    total[row, column] = np.float32(0) if depth < last and value < 0 else value
        below = units


@view
def _backward_rows(
    layers: np.ndarray,
    of_outputs: np.ndarray,
    hidden: np.ndarray,
    of_hidden: np.ndarray,
    of_inputs: np.ndarray,
    member: int,
    part: int,
    parts: int,
    is_frozen: bool,
) -> None:
    """The gradients of the hidden units before their ReLU, and those of the last few inputs.

    A frozen network skips rows whose gradient is zero. Under the lower of two critics, half of them are.
    """
    (start, stop), scratch = _part(hidden.shape[2], part, parts), _scratch(layers, 0)
    kept, of_kept = np.empty(stop - start, np.int64), np.empty((stop - start, len(of_outputs)), np.float32)
    count = 0
    for row in range(start, stop):
        is_kept = not is_frozen
        for column in range(len(of_outputs)):
            of_kept[count, column] = of_outputs[column, row]
            is_kept |= of_outputs[column, row] != 0
        kept[count] = row
        count += is_kept
    above = of_kept[:count]
    for depth in range(len(layers) - 2, -1, -1):
        layer, gradient = layers[depth + 1], _units(of_hidden, depth, member, start, start + count)
        units = _columns(_units(hidden, depth, member, 0, stop), layer[INPUTS])
        total, left = _columns(gradient, layer[INPUTS]), _columns(above, layer[OUTPUTS])
        multiply(total, left, _weight(layer[WEIGHT], layer, member).T, GATED, units, kept, scratch)
        above = gradient
    weight = matrix(layers[0, WEIGHT], member, layers[0, INPUTS], layers[0, OUTPUTS])
    for row in range(count):
        for column in range(of_inputs.shape[1]):
            of_inputs[kept[row], column] = dot(above, row, weight, len(weight) - of_inputs.shape[1] + column)


@view
def _parameter_gradients(
    layers: np.ndarray,
    targets: np.ndarray,
    inputs: int,
    of_outputs: np.ndarray,
    hidden: np.ndarray,
    of_hidden: np.ndarray,
    member: int,
    part: int,
    parts: int,
) -> None:
    rows, last = hidden.shape[2], len(layers) - 1
    scratch, no_rows = _scratch(layers, rows), np.empty(0, np.int64)
    below = _columns(matrix(inputs, 0, rows, layers[0, INPUTS]), layers[0, INPUTS])
    for depth in range(len(layers)):
        layer, width = layers[depth], layers[depth, OUTPUTS]
        of_bias = matrix(targets[BIAS, depth], member, 1, width)
        if depth < last:
            padded = _units(of_hidden, depth, member, 0, rows)
            above = _columns(padded, width)
            if part == 0:
                _sum_rows(of_bias, padded)
        else:
            above = _columns(of_outputs.T, width)
            for column in range(width if part == 0 else 0):
                of_bias[0, column] = of_outputs[column].sum()
        total, left, right = _weight(targets[WEIGHT, depth], layer, member), below.T, above
        if layer[IS_TRANSPOSED] or depth == last:  # the product is fastest along a long, contiguous row
            total, left, right = total.T, above.T, below
        start, stop = _part(len(total), part, parts)
        multiply(total[start:stop], left[start:stop], right, PLAIN, right, no_rows, scratch)
        if depth < last:
            below = _columns(_units(hidden, depth, member, 0, rows), width)


@borrowing()
def _sum_rows(total: np.ndarray, values: np.ndarray) -> None:
    for column in range(total.shape[1]):
        total[0, column] = 0
    for row in range(len(values)):
        for column in range(total.shape[1]):
            total[0, column] += values[row, column]


@borrowing()
def _tasks_for_each_member(members: int, rows: int, threads: int) -> int:
    return 1 if rows < 4 * _FEW_ROWS else -(-threads // members)


def _forward(
    layers: np.ndarray, inputs: int, outputs: int, members: int, rows: int, threads: int
) -> np.ndarray:
    """Fills `outputs`, (members, outputs, rows), from `inputs`, (rows, inputs). Returns the hidden units."""
    parts, hidden = _tasks_for_each_member(members, rows, threads), _new_units(layers, members, rows)
    for task in prange(members * parts):
        member, part = divmod(np.int64(task), parts)
        _forward_rows(layers, inputs, hidden, outputs, member, part, parts)
    return hidden


def _backward(
    layers: np.ndarray,
    targets: np.ndarray,
    inputs: int,
    hidden: np.ndarray,
    of_outputs: int,
    of_inputs: int,
    last_inputs: int,
    threads: int,
) -> None:
    """Fills `of_inputs`, zeros of shape (members, rows, last_inputs), and the gradients at `targets`.

    `targets` has a row of addresses for the weights and one for the biases. They are empty if it is frozen.
    """
    members, rows, outputs = hidden.shape[1], hidden.shape[2], layers[-1, OUTPUTS]
    parts, of_hidden = _tasks_for_each_member(members, rows, threads), _new_units(layers, members, rows)
    is_frozen = targets.size == 0
    for task in prange(members * parts):
        member, part = divmod(np.int64(task), parts)
        above, below = matrix(of_outputs, member, outputs, rows), matrix(of_inputs, member, rows, last_inputs)
        _backward_rows(layers, above, hidden, of_hidden, below, member, part, parts, is_frozen)
    # Not a condition within prange's argument: numba would then silently run the loop on one thread.
    if is_frozen:
        return
    for task in prange(members * parts):
        member, part = divmod(np.int64(task), parts)
        above = matrix(of_outputs, member, outputs, rows)
        _parameter_gradients(layers, targets, inputs, above, hidden, of_hidden, member, part, parts)


forward = rebuilt_after_fork(lambda: cpu_kernel(_forward, matmul, simd, parallel=True))
backward = rebuilt_after_fork(lambda: cpu_kernel(_backward, matmul, simd, parallel=True))
