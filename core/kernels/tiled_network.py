"""A torso and its last layer, as the kernels of `tiled_mlp` read them, on a CPU."""

import numpy as np
import torch
from torch import Tensor, nn

from ..nn.features import Features
from ..nn.networks import ACTIVATIONS, Torso
from ..nn.optim import Adam
from . import onehot, simd, tanh, tiled_mlp
from .jit import cpu_kernel
from .onehot import fill_changes, fill_zero_codes
from .simd import WIDEST
from .tiled_mlp import TILE, Inputs, Network, Tile, run_all

SOURCES = (simd, onehot, tanh, tiled_mlp)
"""The modules that a kernel over tiles is compiled from."""
_LARGEST_WIDTH = 256  # wider layers no longer fit the cache, and BLAS is as fast


def can_tile(torso: Torso, head: nn.Linear) -> bool:
    widths = {len(torso.input.bias), *(layer.out_features for layer in torso.layers)}
    return (
        widths in [{width} for width in range(WIDEST, _LARGEST_WIDTH + 1, WIDEST)]
        and torso.activation in (ACTIVATIONS["tanh"], ACTIVATIONS["relu"])
        and len(torso.input.tables) <= 1
        and head.out_features <= torso.width
        and head.weight.device.type == "cpu"
    )


class TiledNetwork:
    """It computes with a copy of the weights, so call `refresh` whenever they may have changed."""

    def __init__(self, torso: Torso, head: nn.Linear, optimizer: Adam) -> None:
        width, self._flat = torso.width, optimizer.flat
        self._spans = np.array([optimizer.span(list(part.parameters())) for part in (torso, head)])
        rows = (self._spans[0, 1] - self._spans[0, 0]) // width
        weights, forward = torch.zeros(2, rows + head.out_features + 1, width).numpy()
        later_start = int(rows) - len(torso.layers) * (width + 1)
        is_tanh = torso.activation is ACTIVATIONS["tanh"]
        self.network = Network(weights, forward, later_start, len(torso.layers), head.out_features, is_tanh)
        self._table = (np.zeros(0, np.int64), np.zeros(0, np.int64))
        for table in torso.input.tables:
            self._table = (
                table.get_buffer("offsets").numpy().copy(),
                table.get_buffer("largest").numpy().copy(),
            )
        self._bias_row = 0 if torso.input.weight is None else len(torso.input.weight)
        self.make_room(threads=1)

    def refresh(self) -> None:
        # A NumPy view could not be kept: `share_memory` moves the weights.
        _copy_weights(self._flat.numpy(), self._spans, self.network, self._bias_row, *self._table)

    def inputs(self, features: Features) -> Inputs:
        rows = len(features.codes[0] if features.dense is None else features.dense)
        dense = np.empty((rows, 0), np.float32) if features.dense is None else features.dense.numpy()
        codes = features.codes[0].numpy() if features.codes else np.empty((rows, 0), np.uint8)
        return Inputs(np.ascontiguousarray(dense), np.ascontiguousarray(codes), *self._table)

    def __call__(self, features: Features) -> Tensor:
        """Shape (batch, outputs)."""
        inputs = self.inputs(features)
        outputs = np.empty((len(inputs.dense), self.network.outputs), np.float32)
        _predict(self.network, inputs, np.arange(len(outputs)), self.tiles, outputs)
        return torch.from_numpy(outputs)

    def make_room(self, threads: int) -> None:
        """Give each thread one of `tiles`, and one of the `partial` gradients, which start as zeros."""
        width, layers = self.network.weights.shape[1], self.network.later_layers + 1

        def zeros(*shape: int, dtype: torch.dtype = torch.float32) -> np.ndarray:
            return torch.zeros(threads, *shape, dtype=dtype).numpy()  # unlike NumPy's, aligned to cache lines

        codes = zeros(TILE, len(self._table[0]), dtype=torch.uint64), zeros(TILE, dtype=torch.int64)
        hidden = zeros(layers, TILE, width), zeros(layers, TILE, width)
        self.tiles = Tile(zeros(TILE, self._bias_row), *codes, *hidden, zeros(TILE * width))
        self.partial = zeros(*self.network.weights.shape)

    def move_gradient(self, flat: np.ndarray) -> None:
        """Write the sum of `partial` to its place in the optimiser's gradient, and zero it again."""
        _move_gradient(self.partial, self._spans, self._bias_row, *self._table, flat)


def _copy_weights_source(
    flat: np.ndarray, spans: np.ndarray, network: Network, bias: int, offsets: np.ndarray, largest: np.ndarray
) -> None:
    weights, forward, width, done = network.weights, network.forward, network.weights.shape[1], 0
    for part in range(2):
        source, first, second = (
            flat[spans[part, 0] : spans[part, 1]],
            weights[done:].ravel(),
            forward[done:].ravel(),
        )
        for i in range(len(source)):
            first[i] = second[i] = source[i]
        done += len(source) // width
    fill_changes(weights[bias + 1 :], offsets, largest, forward[bias], forward[bias + 1 :])
    for layer in range(network.later_layers):
        start = network.later_start + layer * (width + 1)
        plain, transposed = weights[start:], forward[start:]
        for row in range(width):
            for column in range(width):
                transposed[row, column] = plain[column, row]


def _predict_source(
    network: Network, inputs: Inputs, rows: np.ndarray, tiles: Tile, outputs: np.ndarray
) -> None:
    run_all(network, inputs, rows, tiles, outputs)


def _move_gradient_source(
    partial: np.ndarray,
    spans: np.ndarray,
    bias: int,
    offsets: np.ndarray,
    largest: np.ndarray,
    flat: np.ndarray,
) -> None:
    total, done = partial[0], 0
    for thread in range(1, len(partial)):
        sums, more = total.ravel(), partial[thread].ravel()
        for i in range(len(sums)):
            sums[i] += more[i]
    fill_zero_codes(total[bias + 1 :], offsets, largest, total[bias])
    for part in range(2):
        target, source = flat[spans[part, 0] : spans[part, 1]], total[done:].ravel()
        for i in range(len(target)):
            target[i] = source[i]
        done += len(target) // total.shape[1]
    partial.fill(0)


_copy_weights = cpu_kernel(_copy_weights_source, *SOURCES)
_predict = cpu_kernel(_predict_source, *SOURCES)
_move_gradient = cpu_kernel(_move_gradient_source, *SOURCES)
