"""A ReLU network's forward and backward pass on the CPU, each as one call.

The kernels are given addresses, since wrapping each tensor as an array would cost as much as a small layer.
`layers` has a row for each layer, with the columns below. Every array is contiguous float32.
"""

from typing import Any

import numba
import numpy as np
from numba import prange
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from . import simd
from .jit import borrowing, cpu_kernel, rebuilt_after_fork
from .simd import SIMD_WIDTH, WIDEST, add_matmul, load, store

WEIGHT, BIAS, INPUTS, OUTPUTS, IS_TRANSPOSED = range(5)
_FEW_ROWS = 8  # for these, copying a transposed weight would take longer than using it
_view = register_jitable(_nrt=True)  # numba returns arrays only from functions that count references


@intrinsic
def _pointer(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], cgutils.voidptr_t)

    return numba.types.voidptr(numba.int64), generate


@_view
def _matrix(address: int, member: int, rows: int, columns: int) -> np.ndarray:
    matrix: np.ndarray = numba.carray(
        _pointer(address + 4 * member * rows * columns), (rows, columns), np.float32
    )
    return matrix


@_view
def _weight(address: int, layer: np.ndarray, member: int) -> np.ndarray:
    """A layer's weight or its gradient, as (inputs, outputs)."""
    if layer[IS_TRANSPOSED]:
        return _matrix(address, member, layer[OUTPUTS], layer[INPUTS]).T
    return _matrix(address, member, layer[INPUTS], layer[OUTPUTS])


@_view
def _units(hidden: np.ndarray, layers: np.ndarray, depth: int, member: int) -> np.ndarray:
    """One hidden layer's part of `hidden`, as (rows, width)."""
    return _matrix(hidden[depth, member].ctypes.data, 0, hidden.shape[2], layers[depth, OUTPUTS])


@borrowing()
def _multiply(total: np.ndarray, left: np.ndarray, right: np.ndarray, scratch: np.ndarray) -> None:
    """total += left @ right, for any strides. `right` is copied in panels that stay in the cache."""
    rows, depth = left.shape
    aligned = (scratch.ctypes.data + 63) // 64 * 64
    panel, spill = _matrix(aligned, 0, depth, WIDEST), _matrix(aligned + 4 * depth * WIDEST, 0, rows, WIDEST)
    for start in range(0, right.shape[1], WIDEST):
        width = min(WIDEST, right.shape[1] - start)
        if width == WIDEST and right.strides[1] == 4:
            for row in range(depth):
                for column in range(0, WIDEST, SIMD_WIDTH):
                    store(panel, row, column, load(right, row, start + column))
        else:
            for row in range(depth):
                for column in range(width):
                    panel[row, column] = right[row, start + column]
                for column in range(width, WIDEST):
                    panel[row, column] = 0
        is_direct = width == WIDEST and total.strides[1] == 4
        if not is_direct:
            _fill(spill, 0)
        add_matmul(total[:, start : start + WIDEST] if is_direct else spill[:, :WIDEST:1], left, panel)
        for row in range(0 if is_direct else rows):
            for column in range(width):
                total[row, start + column] += spill[row, column]


@borrowing(fastmath={"reassoc", "contract"})
def _add_dots(total: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """total += left @ right.T, which beats `_multiply` if either has few rows. Both are contiguous."""
    for row in range(len(left)):
        for column in range(len(right)):
            dot = np.float32(0)
            for k in range(left.shape[1]):
                dot += left[row, k] * right[column, k]
            total[row, column] += dot


@borrowing()
def _fill(matrix: np.ndarray, value: float) -> None:
    for row in range(matrix.shape[0]):
        for column in range(matrix.shape[1]):
            matrix[row, column] = value


@borrowing()
def _part(count: int, part: int, parts: int) -> slice:
    return slice(count * part // parts, count * (part + 1) // parts)


@borrowing()
def _forward_rows(
    layers: np.ndarray,
    inputs: np.ndarray,
    hidden: np.ndarray,
    outputs: np.ndarray,
    member: int,
    rows: slice,
    scratch: np.ndarray,
) -> None:
    below = inputs[rows.start : rows.stop]
    for depth in range(len(layers) - 1):
        layer, units = layers[depth], _units(hidden, layers, depth, member)[rows.start : rows.stop]
        bias = _matrix(layer[BIAS], member, 1, layer[OUTPUTS])
        for row in range(len(units)):
            for column in range(units.shape[1]):
                units[row, column] = bias[0, column]
        if layer[IS_TRANSPOSED] and len(units) < _FEW_ROWS:
            _add_dots(units, below, _matrix(layer[WEIGHT], member, layer[OUTPUTS], layer[INPUTS]))
        else:
            _multiply(units, below, _weight(layer[WEIGHT], layer, member), scratch)
        for row in range(len(units)):
            for column in range(units.shape[1]):
                units[row, column] = np.float32(0) if units[row, column] < 0 else units[row, column]
        below = units
    layer, results = layers[-1], outputs[:, rows.start : rows.stop].T
    bias = _matrix(layer[BIAS], member, 1, layer[OUTPUTS])
    for row in range(len(results)):
        for column in range(results.shape[1]):
            results[row, column] = bias[0, column]
    if layer[IS_TRANSPOSED] or layer[OUTPUTS] == 1:
        _add_dots(results, below, _matrix(layer[WEIGHT], member, layer[OUTPUTS], layer[INPUTS]))
    else:
        _multiply(results, below, _weight(layer[WEIGHT], layer, member), scratch)


@borrowing()
def _backward_rows(
    layers: np.ndarray,
    of_outputs: np.ndarray,
    hidden: np.ndarray,
    of_hidden: np.ndarray,
    of_inputs: np.ndarray,
    member: int,
    rows: slice,
    scratch: np.ndarray,
) -> None:
    """The gradients of the hidden units before their ReLU, and those of the last few inputs."""
    above = of_outputs[:, rows.start : rows.stop].T
    for depth in range(len(layers) - 2, -1, -1):
        units = _units(hidden, layers, depth, member)[rows.start : rows.stop]
        gradient = _units(of_hidden, layers, depth, member)[rows.start : rows.stop]
        _fill(gradient, 0)
        _multiply(gradient, above, _weight(layers[depth + 1, WEIGHT], layers[depth + 1], member).T, scratch)
        for row in range(len(units)):
            for column in range(units.shape[1]):
                gradient[row, column] = gradient[row, column] if units[row, column] > 0 else np.float32(0)
        above = gradient
    weight = _matrix(layers[0, WEIGHT], member, layers[0, INPUTS], layers[0, OUTPUTS])
    first = _units(of_hidden, layers, 0, member)[rows.start : rows.stop]
    _add_dots(of_inputs[rows.start : rows.stop], first, weight[len(weight) - of_inputs.shape[1] :])


@borrowing()
def _weight_gradient(
    total: np.ndarray, left: np.ndarray, right: np.ndarray, part: int, parts: int, scratch: np.ndarray
) -> None:
    """One part of total = left @ right."""
    rows = _part(len(total), part, parts)
    _fill(total[rows.start : rows.stop], 0)
    _multiply(total[rows.start : rows.stop], left[rows.start : rows.stop], right, scratch)


@borrowing()
def _parameter_gradients(
    layers: np.ndarray,
    targets: np.ndarray,
    inputs: np.ndarray,
    of_outputs: np.ndarray,
    hidden: np.ndarray,
    of_hidden: np.ndarray,
    member: int,
    part: int,
    parts: int,
    scratch: np.ndarray,
) -> None:
    below = inputs
    for depth in range(len(layers) - 1):
        layer, above = layers[depth], _units(of_hidden, layers, depth, member)
        of_weight = _weight(targets[depth, WEIGHT], layer, member)
        if layer[IS_TRANSPOSED]:
            _weight_gradient(of_weight.T, above.T[:, :], below, part, parts, scratch)
        else:
            _weight_gradient(of_weight, below.T[:, :], above, part, parts, scratch)
        if part == 0:
            of_bias = _matrix(targets[depth, BIAS], member, 1, layer[OUTPUTS])
            _fill(of_bias, 0)
            for row in range(len(above)):
                for column in range(above.shape[1]):
                    of_bias[0, column] += above[row, column]
        below = _units(hidden, layers, depth, member)
    of_weight = _weight(targets[-1, WEIGHT], layers[-1], member)
    _weight_gradient(of_weight.T, of_outputs[:, :], below, part, parts, scratch)
    of_bias = _matrix(targets[-1, BIAS], member, 1, len(of_outputs))
    for column in range(len(of_outputs) if part == 0 else 0):
        of_bias[0, column] = of_outputs[column].sum()


@borrowing()
def _sizes(layers: np.ndarray, members: int, rows: int, threads: int) -> tuple[int, int, int]:
    """The widest layer, the scratch space that a task needs, and how many tasks share each member."""
    widest = layers[0, INPUTS]
    for layer in layers:
        widest = max(widest, layer[OUTPUTS])
    parts = 1 if rows < 4 * _FEW_ROWS else -(-threads // members)
    return widest, 2 * WIDEST * max(widest, rows) + WIDEST, parts


def _forward(
    layers: np.ndarray, inputs: int, outputs: int, members: int, rows: int, threads: int
) -> np.ndarray:
    """Fills `outputs`, (members, outputs, rows), from `inputs`, (rows, inputs). Returns the hidden units."""
    widest, scratch, parts = _sizes(layers, members, rows, threads)
    hidden = np.empty((len(layers) - 1, members, rows, widest), np.float32)
    for task in prange(members * parts):
        member, part = divmod(np.int64(task), parts)
        _forward_rows(
            layers,
            _matrix(inputs, 0, rows, layers[0, INPUTS]),
            hidden,
            _matrix(outputs, member, layers[-1, OUTPUTS], rows),
            member,
            _part(rows, part, parts),
            np.empty(scratch, np.float32),
        )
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
    """Adds to `of_inputs`, (members, rows, last_inputs), and writes the layers' gradients at `targets`.

    `targets` has a row of two addresses for each layer, or no rows if those gradients are not wanted.
    """
    members, rows, outputs = hidden.shape[1], hidden.shape[2], layers[-1, OUTPUTS]
    _, scratch, parts = _sizes(layers, members, rows, threads)
    of_hidden = np.empty(hidden.shape, np.float32)
    for task in prange(members * parts):
        member, part = divmod(np.int64(task), parts)
        _backward_rows(
            layers,
            _matrix(of_outputs, member, outputs, rows),
            hidden,
            of_hidden,
            _matrix(of_inputs, member, rows, last_inputs),
            member,
            _part(rows, part, parts),
            np.empty(scratch, np.float32),
        )
    for task in prange(members * parts if len(targets) else 0):
        member, part = divmod(np.int64(task), parts)
        _parameter_gradients(
            layers,
            targets,
            _matrix(inputs, 0, rows, layers[0, INPUTS]),
            _matrix(of_outputs, member, outputs, rows),
            hidden,
            of_hidden,
            member,
            part,
            parts,
            np.empty(scratch, np.float32),
        )


forward = rebuilt_after_fork(lambda: cpu_kernel(_forward, simd, parallel=True))
backward = rebuilt_after_fork(lambda: cpu_kernel(_backward, simd, parallel=True))
