"""Action-value networks, any number of them in one batched computation."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .actions import ActionSpec
from .features import Features, Preprocessor
from .networks import ACTIVATIONS, Activation
from .onehot import OneHotLinear


class CriticEnsemble(nn.Module):
    """`members` independent MLPs, with optional LayerNorm before each activation.

    Activations have shape (members, batch, width) throughout, so each CPU thread keeps to its own members.
    """

    def __init__(
        self,
        preprocessor: Preprocessor,
        action: ActionSpec,
        hidden: Sequence[int],
        activation: Activation,
        *,
        members: int,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self.members, self.layer_norm, self.activation = members, layer_norm, ACTIVATIONS[activation]
        dense_size = preprocessor.dense_size + (action.size if action.continuous else 0)
        widths = [dense_size, *hidden, 1 if action.continuous else action.sizes[0]]
        fan_ins = [dense_size + sum(map(len, preprocessor.code_sizes)), *hidden]
        layers = list(zip(itertools.pairwise(widths), fan_ins, strict=True))
        self.weights = nn.ParameterList(_uniform((members, i, o), fan_in) for (i, o), fan_in in layers)
        self.biases = nn.ParameterList(_uniform((members, 1, o), fan_in) for (_, o), fan_in in layers)
        self.tables = nn.ModuleList(
            OneHotLinear(sizes, _uniform((sum(sizes), members * hidden[0]), fan_ins[0]))
            for sizes in preprocessor.code_sizes
        )
        normalized = hidden if layer_norm else ()
        self.gains = nn.ParameterList(torch.ones(members, 1, width) for width in normalized)
        self.shifts = nn.ParameterList(torch.zeros(members, 1, width) for width in normalized)

    def forward(self, features: Features, action: Tensor | None = None) -> Tensor:
        """Shape (members, batch) for a continuous `action`; without one, (members, choices, batch)."""
        (first, first_bias), *later = zip(self.weights, self.biases, strict=True)
        output: Tensor = first_bias
        if dense := [part for part in (features.dense, action) if part is not None]:
            output = torch.baddbmm(output, torch.cat(dense, 1).expand(self.members, -1, -1), first)
        for table, codes in zip(self.tables, features.codes, strict=True):
            output = output + table(codes).unflatten(1, (self.members, -1)).transpose(0, 1).contiguous()
        for depth, (weight, bias) in enumerate(later):
            if self.layer_norm:
                output = nn.functional.layer_norm(output, output.shape[-1:])
                output = torch.addcmul(self.shifts[depth], self.gains[depth], output)
            output = self.activation(output)
            if action is not None and depth == len(later) - 1:
                values: Tensor = _OneColumn.apply(output, weight, bias)
                return values
            output = torch.baddbmm(bias, output, weight)
        return output.mT


class _OneColumn(torch.autograd.Function):
    """A layer with one output, shape (members, batch). BLAS is five times faster at a row than a column."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        row = weight.view(len(weight), 1, -1)
        ctx.save_for_backward(inputs, weight)
        return torch.baddbmm(bias, row, inputs.mT).squeeze(1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        inputs, weight = ctx.saved_tensors
        row = gradient.contiguous().unsqueeze(1)
        return row.mT * weight.mT, torch.bmm(row, inputs).view_as(weight), row.sum(2, keepdim=True)


def _uniform(shape: tuple[int, ...], fan_in: int) -> Tensor:
    """As torch.nn.Linear starts."""
    return torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5)
