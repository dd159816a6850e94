"""Linear layers with 8-bit weights, for generating text on a CPU.

Generating a token reads every weight once, so its speed is that of the memory. Activations stay in
float32: language models have a few huge ones, which 8 bits would keep at the cost of all the others.
The quantisers that transformers offers are all slower on a CPU than float32 is.
"""

from collections.abc import Iterator

import numba
import numpy as np
import torch
from numba import prange
from torch import Tensor, nn

from ...core.kernels.jit import cpu_kernel

_MOST_ROWS_FOR_KERNEL = 2  # for more, converting the weights once and multiplying matrices is faster
_BLOCK = 1024  # rows of weights that are converted at once


class Int8Linear(nn.Module):
    """A linear layer whose weights are rounded to 255 levels, with one scale for each output."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        weight = layer.weight.detach()
        self.codes, self.scales = torch.empty(weight.shape, dtype=torch.int8), torch.empty(len(weight))
        for rows, block in _as_floats(weight):
            self.scales[rows] = torch.maximum(block.amax(1), -block.amin(1)).clamp(min=1e-30) / 127
            self.codes[rows] = block.div_(self.scales[rows, None]).round_()
        self.bias = None if layer.bias is None else layer.bias.detach().float()

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.reshape(-1, inputs.shape[-1]).contiguous()
        outputs = rows.new_empty(len(rows), len(self.codes))
        if len(rows) <= _MOST_ROWS_FOR_KERNEL:
            _multiply(rows.numpy(), self.codes.numpy(), outputs.numpy())
        else:
            for units, block in _as_floats(self.codes):
                torch.mm(rows, block.T, out=outputs[:, units])
        outputs *= self.scales
        if self.bias is not None:
            outputs += self.bias
        return outputs.view(*inputs.shape[:-1], -1)


def quantize_weights(network: nn.Module) -> None:
    """Replace every linear layer, and turn the remaining weights into float32."""
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Linear:
                setattr(parent, name, Int8Linear(child))
    network.float()


def _as_floats(weight: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Blocks of rows in float32. They share one buffer, since fresh memory costs more than the copy."""
    buffer = torch.empty(min(_BLOCK, len(weight)), weight.shape[1])
    for start in range(0, len(weight), _BLOCK):
        rows = slice(start, start + _BLOCK)
        yield rows, buffer[: len(weight) - start].copy_(weight[rows])


def _multiply_source(rows: np.ndarray, codes: np.ndarray, outputs: np.ndarray) -> None:
    for unit in prange(len(codes)):
        for row in range(len(rows)):
            total = np.float32(0)
            for column in range(codes.shape[1]):
                total += np.float32(codes[unit, column]) * rows[row, column]
            outputs[row, unit] = total


_alone = cpu_kernel(_multiply_source, fastmath=True)
# On OpenMP's threads, unlike other kernels: between its calls they spin for torch's part of the model.
_on_threads = cpu_kernel(_multiply_source, parallel=True, fastmath=True)


def _multiply(rows: np.ndarray, codes: np.ndarray, outputs: np.ndarray) -> None:
    threads = torch.get_num_threads()
    if threads == 1:
        _alone(rows, codes, outputs)
        return
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != threads:  # numba overwrites the count when it starts
        torch.set_num_threads(threads)
    _on_threads(rows, codes, outputs)
