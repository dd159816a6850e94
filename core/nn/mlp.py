"""A whole ReLU network as one autograd node. In a small update, a node for each operation costs most."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from llvmlite import binding
from torch import Tensor

from ..kernels import mlp as mlp_kernel
from ..kernels.jit import kernel_threads
from ..kernels.simd import SIMD_WIDTH, WIDEST

# On AMD's processors MKL leaves AVX-512 unused, and takes twice as long.
_BEATS_BLAS = (
    SIMD_WIDTH == WIDEST
    and binding.get_host_cpu_name().startswith("znver")
    and torch.backends.mkl.is_available()
)
_MOST_TERMS = 2**24  # elsewhere, BLAS gains more on a larger product than autograd loses


class Layer(NamedTuple):
    """An ensemble has a leading axis of members, and a bias of shape (members, 1, outputs)."""

    weight: Tensor
    """Shape (inputs, outputs), or the reverse if `is_transposed`, as in torch.nn.Linear."""
    bias: Tensor
    is_transposed: bool = False


class ReluMLP:
    """Existing `layers`, with a ReLU between them. It follows them as they are trained, loaded or moved."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.layers = list(layers)
        self._parameters = [layer.weight for layer in layers] + [layer.bias for layer in layers]
        self._addresses: list[int] = []
        self._table: np.ndarray | None = None
        self._largest = max(layer.weight.shape[-2:].numel() for layer in layers)

    def __call__(
        self, inputs: Sequence[Tensor], *, frozen: bool = False, members: int | None = None
    ) -> Tensor:
        """From `inputs` of shape (batch, size), side by side, to (outputs, batch) after any axis of members.

        If `frozen`, gradients reach only the inputs, and `members` may ask for the first few of an ensemble.
        """
        table = self._kernel_table(inputs)
        if table is None:
            layers = [_frozen(layer, members) for layer in self.layers] if frozen else self.layers
            return _with_torch(inputs, layers)
        shape = self._parameters[0].shape[:-2]
        if frozen and members:
            shape = torch.Size([min(members, shape[0])])
        if not torch.is_grad_enabled():
            return _with_kernel(table, shape, inputs)[0]
        trained = [] if frozen else self._parameters
        outputs: Tensor = _OneNode.apply((self.layers, table, shape, len(trained)), *trained, *inputs)
        return outputs

    def _kernel_table(self, inputs: Sequence[Tensor]) -> np.ndarray | None:
        """The layers as the kernel takes them; None unless it is the faster way and every address is safe."""
        width = 0
        for each in inputs:
            if not (each.is_cpu and each.dtype is torch.float32 and each.ndim == 2):
                return None
            width += each.shape[1]
        if not _BEATS_BLAS and inputs[0].shape[0] * self._largest > _MOST_TERMS:
            return None
        addresses = [each.data_ptr() for each in self._parameters]
        if addresses != self._addresses:
            self._addresses, self._table = addresses, _described(self.layers)
        return self._table if self._table is not None and self._table[0, mlp_kernel.INPUTS] == width else None


class _OneNode(torch.autograd.Function):
    """Its tensors are the parameters that are trained, and then the inputs."""

    @staticmethod
    def forward(
        ctx: Any, network: tuple[list[Layer], np.ndarray, torch.Size, int], *tensors: Tensor
    ) -> Tensor:
        _, table, members, trained = ctx.network = network
        ctx.save_for_backward(*tensors)
        outputs, ctx.joined, ctx.hidden = _with_kernel(table, members, tensors[trained:])
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (layers, table, members, trained), tensors = ctx.network, ctx.saved_tensors
        if torch.is_grad_enabled():  # for a loss on gradients, such as a gradient penalty
            layers = layers if trained else [_frozen(layer, members.numel()) for layer in layers]
            wanted = [each for each in tensors if each.requires_grad]
            outputs = _with_torch(tensors[trained:], layers)
            found = iter(torch.autograd.grad(outputs, wanted, gradient, create_graph=True))
            return None, *(next(found) if each.requires_grad else None for each in tensors)

        of_parameters = [torch.empty_like(each) for each in tensors[:trained]]
        targets = np.array([each.data_ptr() for each in of_parameters], np.int64).reshape(2, -1)
        # At most the action needs a gradient, unless there are encoders. It comes last.
        unneeded = (*ctx.needs_input_grad[1 + trained :], True).index(True)
        widths = [each.shape[1] for each in tensors[trained + unneeded :]]
        of_inputs = gradient.new_zeros(*ctx.hidden.shape[1:3], sum(widths)) if widths else gradient
        gradient = gradient.contiguous()
        mlp_kernel.backward(
            table,
            targets,
            ctx.joined.data_ptr(),
            ctx.hidden,
            gradient.data_ptr(),
            of_inputs.data_ptr(),
            sum(widths),
            _threads(torch.get_num_threads()),
        )
        parts = [of_inputs.sum(0)] if widths else []
        parts = list(parts[0].split_with_sizes(widths, 1)) if len(widths) > 1 else parts
        return None, *of_parameters, *[None] * unneeded, *parts


@functools.lru_cache(maxsize=1)  # telling numba takes as long as a small layer
def _threads(of_torch: int) -> int:
    return kernel_threads()


def _described(layers: Sequence[Layer]) -> np.ndarray | None:
    members, width = layers[0].weight.shape[:-2], layers[0].weight.shape[-2]
    table = []
    for weight, bias, is_transposed in layers:
        outputs = bias.shape[-1]
        shape = (*members, outputs, width) if is_transposed else (*members, width, outputs)
        if weight.shape != shape or bias.numel() * width != weight.numel():
            return None
        for each in (weight, bias):
            if not (each.is_cpu and each.dtype is torch.float32 and each.is_contiguous()):
                return None
        table.append((weight.data_ptr(), bias.data_ptr(), width, outputs, is_transposed))
        width = outputs
    return np.array(table, np.int64) if len(layers) > 1 and not layers[0].is_transposed else None


def _with_kernel(
    table: np.ndarray, members: torch.Size, inputs: Sequence[Tensor]
) -> tuple[Tensor, Tensor, np.ndarray]:
    """The outputs, the inputs side by side, and the hidden units."""
    joined = (torch.cat(list(inputs), 1) if len(inputs) > 1 else inputs[0]).contiguous()
    rows = joined.shape[0]
    outputs = joined.new_empty((*members, table.item(-1, mlp_kernel.OUTPUTS), rows))
    addresses = joined.data_ptr(), outputs.data_ptr()
    forward: Any = mlp_kernel.forward
    hidden = forward(table, *addresses, members.numel(), rows, _threads(torch.get_num_threads()))
    return outputs, joined, hidden


def _with_torch(inputs: Sequence[Tensor], layers: Sequence[Layer]) -> Tensor:
    hidden = torch.cat(list(inputs), 1)
    for depth, (weight, bias, is_transposed) in enumerate(layers):
        hidden, weight = hidden.relu_() if depth else hidden, weight.mT if is_transposed else weight
        if weight.ndim == 2:
            hidden = torch.addmm(bias, hidden, weight)
        else:
            hidden = torch.baddbmm(bias, hidden.expand(len(weight), -1, -1), weight)
    return hidden.mT


def _frozen(layer: Layer, members: int | None) -> Layer:
    first = slice(members if layer.weight.ndim == 3 else None)
    return Layer(layer.weight.detach()[first], layer.bias.detach()[first], layer.is_transposed)
