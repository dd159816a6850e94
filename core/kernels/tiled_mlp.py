"""An MLP's forward and backward passes over a few rows at a time, so that all they touch stays in the cache.

A network is one matrix as wide as its layers. From the top, it holds the first layer's weights, bias and
table of one-hot codes; each later layer's weights and bias; and the head's weights and bias.
"""

from typing import NamedTuple

import numpy as np

from .jit import borrowing
from .onehot import nonzero_rows
from .simd import SIMD_WIDTH, add, add_matmul, load, store
from .tanh import fast_tanh

TILE = 64


class Network(NamedTuple):
    weights: np.ndarray
    """With each later layer as (outputs, inputs), like torch."""
    forward: np.ndarray
    """The same, with those layers transposed and the table as `onehot.fill_changes` makes it."""
    later_start: int
    later_layers: int
    outputs: int
    is_tanh: bool


class Inputs(NamedTuple):
    dense: np.ndarray
    codes: np.ndarray
    offsets: np.ndarray
    largest: np.ndarray


class Tile(NamedTuple):
    """Room for `TILE` rows. Outside a kernel, each array has a first axis of threads."""

    dense: np.ndarray
    code_rows: np.ndarray
    code_counts: np.ndarray
    hidden: np.ndarray
    gradients: np.ndarray
    outputs: np.ndarray


@borrowing()
def tile_of(tiles: Tile, thread: int) -> Tile:
    dense, code_rows, code_counts, hidden, gradients, outputs = tiles
    return Tile(
        dense[thread],
        code_rows[thread],
        code_counts[thread],
        hidden[thread],
        gradients[thread],
        outputs[thread],
    )


@borrowing()
def gather(inputs: Inputs, rows: np.ndarray, tile: Tile) -> None:
    dense, codes, offsets, largest = inputs
    gathered, code_rows, code_counts = tile.dense, tile.code_rows, tile.code_counts
    for place in range(len(rows)):
        row = np.uint64(rows[place])
        for column in range(dense.shape[1]):
            gathered[place, column] = dense[row, column]
        code_counts[place] = nonzero_rows(codes[row], offsets, largest, code_rows[place])


@borrowing(fastmath={"reassoc", "contract"})
def run_forward(network: Network, tile: Tile, outputs: np.ndarray) -> None:
    """Fills `outputs`, of shape (rows, network.outputs), from the first rows of the tile."""
    dense, code_rows, code_counts, hidden, _, _ = tile
    weights, count, width, start = network.forward, len(outputs), hidden.shape[2], dense.shape[1]
    values, table = hidden[0, :count], weights[start + 1 :]
    for row in range(count):
        for column in range(0, width, SIMD_WIDTH):
            total = load(weights, start, column)
            for k in range(code_counts[row]):
                total = add(total, load(table, code_rows[row, k], column))
            store(values, row, column, total)
    add_matmul(values, dense[:count], weights)
    _activate(values.reshape(-1), network.is_tanh)
    start = network.later_start
    for layer in range(network.later_layers):
        before, values = values, hidden[layer + 1, :count]
        for row in range(count):
            for column in range(0, width, SIMD_WIDTH):
                store(values, row, column, load(weights, start + width, column))
        add_matmul(values, before, weights[start:])
        _activate(values.reshape(-1), network.is_tanh)
        start += width + 1
    head = weights[start:]
    for row in range(count):
        for output in range(network.outputs):
            dot = head[network.outputs, output]
            for unit in range(width):
                dot += values[row, unit] * head[output, unit]
            outputs[row, output] = dot


@borrowing()
def run_all(network: Network, inputs: Inputs, rows: np.ndarray, tiles: Tile, outputs: np.ndarray) -> None:
    """`run_forward` for any number of rows."""
    tile = tile_of(tiles, 0)
    for start in range(0, len(rows), TILE):
        gather(inputs, rows[start : start + TILE], tile)
        run_forward(network, tile, outputs[start : start + TILE])


@borrowing()
def run_backward(network: Network, tile: Tile, of_outputs: np.ndarray, gradient: np.ndarray) -> None:
    """Adds to `gradient`, which is laid out like the weights. The table's codes of 0 are left out."""
    dense, code_rows, code_counts, hidden, gradients, _ = tile
    count, width = len(of_outputs), hidden.shape[2]
    above, start = of_outputs, network.later_start + network.later_layers * (width + 1)
    for layer in range(network.later_layers, -1, -1):
        add_matmul(gradient[start:], above.T, hidden[layer])
        _add_rows(gradient[start + above.shape[1]], above)
        below = gradients[layer, :count]
        _clear(below.reshape(-1))
        add_matmul(below, above, network.weights[start:])
        _through_activation(below.reshape(-1), hidden[layer].reshape(-1), network.is_tanh)
        above, start = below, start - width - 1
    add_matmul(gradient, dense[:count].T, above)
    _add_rows(gradient[dense.shape[1]], above)
    table = gradient[dense.shape[1] + 1 :]
    for row in range(count):
        for column in range(0, width, SIMD_WIDTH):
            values = load(above, row, column)
            for k in range(code_counts[row]):
                store(table, code_rows[row, k], column, add(load(table, code_rows[row, k], column), values))


@borrowing(fastmath={"contract"})
def _activate(values: np.ndarray, is_tanh: bool) -> None:
    if is_tanh:
        for i in range(len(values)):
            values[i] = fast_tanh(values[i])
    else:
        for i in range(len(values)):
            values[i] = np.float32(0) if values[i] < 0 else values[i]


@borrowing()
def _through_activation(gradients: np.ndarray, activated: np.ndarray, is_tanh: bool) -> None:
    if is_tanh:
        for i in range(len(gradients)):
            gradients[i] *= np.float32(1) - activated[i] * activated[i]
    else:
        for i in range(len(gradients)):
            gradients[i] = gradients[i] if activated[i] > 0 else np.float32(0)


@borrowing()
def _clear(values: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] = 0


@borrowing()
def _add_rows(total: np.ndarray, rows: np.ndarray) -> None:
    for row in range(len(rows)):
        for column in range(rows.shape[1]):
            total[column] += rows[row, column]
