"""ReLU networks with the backward pass written out, for updates so small that autograd is half their time."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .products import product

Layer = tuple[Tensor, Tensor]


class ReluNetwork:
    """An MLP over views of existing weights, so it follows them as they are trained or loaded.

    Each layer is a weight of shape (inputs, outputs) and a bias of shape (1, outputs). An ensemble has a
    leading axis of members on both. `gradients` has the same layout, and receives the layers' gradients.
    """

    def __init__(self, layers: Sequence[Layer], gradients: Sequence[Layer] = ()) -> None:
        *self._hidden, last = layers
        self._last, self._gradients = _batch_last(last), list(gradients)
        if gradients:
            self._gradients[-1] = _batch_last(gradients[-1])
        self._members = last[0].shape[:-2]
        self._inputs: list[Tensor] = []

    def forward(self, inputs: Tensor) -> Tensor:
        """From shape (batch, inputs) to (outputs, batch), which BLAS is faster at when outputs are few."""
        self._inputs = [inputs.expand(*self._members, -1, -1)]
        for weight, bias in self._hidden:
            self._inputs.append(product(self._inputs[-1], weight, bias).relu_())
        weight, bias = self._last
        return product(weight, self._inputs[-1].mT, bias)

    def fill_gradients(self, of_output: Tensor) -> None:
        """Write every layer's gradient, given that of the latest `forward`'s output."""
        weight, bias = self._gradients[-1]
        product(of_output, self._inputs[-1], out=weight)
        torch.sum(of_output, -1, keepdim=True, out=bias)
        for depth, gradient in enumerate(self._hidden_gradients(of_output)):
            weight, bias = self._gradients[depth]
            product(self._inputs[depth].mT, gradient, out=weight)
            torch.sum(gradient, -2, keepdim=True, out=bias)

    def input_gradient(self, of_output: Tensor, last_inputs: int) -> Tensor:
        """The gradient of only the last few inputs, with shape (last_inputs, batch)."""
        weight = self._hidden[0][0][..., -last_inputs:, :]
        return product(weight, self._hidden_gradients(of_output)[0].mT)

    def _hidden_gradients(self, of_output: Tensor) -> list[Tensor]:
        """Those of the hidden layers' outputs, before their ReLU."""
        last = self._last[0]
        gradient = of_output.mT * last if last.shape[-2] == 1 else product(of_output.mT, last)
        gradients = []
        for depth in reversed(range(len(self._hidden))):
            _relu_backward(gradient, self._inputs[depth + 1], 0, grad_input=gradient)
            gradients.append(gradient)
            if depth:
                gradient = product(gradient, self._hidden[depth][0].mT)
        return gradients[::-1]


_relu_backward = torch.ops.aten.threshold_backward.grad_input


def _batch_last(layer: Layer) -> Layer:
    weight, bias = layer
    # The transpose of one column is a row in memory too, but BLAS takes its slow path unless told so.
    return weight.view(*weight.shape[:-2], 1, -1) if weight.shape[-1] == 1 else weight.mT, bias.mT
