"""Action-value networks, any number of them in one batched computation."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..actions import ActionSpec
from .features import Features, Preprocessor
from .mlp import MLP
from .networks import ACTIVATIONS, Activation
from .onehot import OneHotLinear, only_table
from .passes import Layer, Network
from .workspace import Inputs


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
        privileged_size: int = 0,
    ) -> None:
        super().__init__()
        self.members, self.layer_norm, self.activation = members, layer_norm, ACTIVATIONS[activation]
        self.arguments = {
            "hidden": tuple(hidden),
            "activation": activation,
            "members": members,
            "layer_norm": layer_norm,
            "privileged_size": privileged_size,
        }
        """What builds another of this shape, after the preprocessor and the action spec."""
        dense_size = preprocessor.dense_size + privileged_size + (action.size if action.continuous else 0)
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
        self._mlp: MLP | None = None
        if not layer_norm and len(self.tables) <= 1:
            plain = list(map(Layer, self.weights, self.biases, [*[activation] * len(hidden), None]))
            self._mlp = MLP(Network(plain, only_table(self.tables), members))

    @property
    def runs_on_kernels(self) -> bool:
        return self._mlp is not None and self._mlp.networks[0].suits_kernels()

    def forward(self, features: Features, action: Tensor | None = None) -> Tensor:
        """The values of `action`, shape (members, batch); or of every choice, (members, choices, batch)."""
        return self._values(features, action)

    def frozen(self, features: Features, action: Tensor | None = None, members: int | None = None) -> Tensor:
        """As calling it, but faster for an actor's loss, which needs no gradients of the critics' weights.

        `members` asks for only the first few.
        """
        return self._values(features, action, frozen=True, members=members)

    def _values(
        self, features: Features, action: Tensor | None, *, frozen: bool = False, members: int | None = None
    ) -> Tensor:
        is_continuous = action is not None and action.is_floating_point()
        dense = [
            each
            for each in (features.dense, features.privileged, action if is_continuous else None)
            if each is not None
        ]
        inputs = [Inputs(dense, features.codes[0] if features.codes else None)]
        results = self._mlp and self._mlp(inputs, self._as_the_kernels, frozen=frozen, members=members)
        if results and is_continuous:
            return results[0]
        if results:
            values = results[0].view(*results[0].shape[:2], -1).mT
        else:
            values = self._unfused(dense, features.codes, frozen=frozen)[:members]
        if action is None:
            return values
        if not is_continuous:
            values = values.gather(1, action.T.expand(len(values), 1, -1))
        return values.squeeze(1)

    def _as_the_kernels(self, inputs: Sequence[Inputs], _starts: Tensor | None) -> list[Tensor]:
        dense, codes, _ = inputs[0]
        return [self._unfused(dense, () if codes is None else (codes,)).mT.squeeze(2)]

    def _unfused(self, inputs: Sequence[Tensor], codes: Sequence[Tensor], *, frozen: bool = False) -> Tensor:
        """Shape (members, outputs, batch)."""
        layers = zip(self.weights, self.biases, strict=True)
        (first, first_bias), *later = ((w.detach(), b.detach()) if frozen else (w, b) for w, b in layers)
        output: Tensor = first_bias
        if inputs:
            output = torch.baddbmm(output, torch.cat(list(inputs), 1).expand(self.members, -1, -1), first)
        for table, each in zip(self.tables, codes, strict=True):
            output = output + table(each).unflatten(1, (self.members, -1)).transpose(0, 1).contiguous()
        for depth, (weight, bias) in enumerate(later):
            if self.layer_norm:
                output = nn.functional.layer_norm(output, output.shape[-1:])
                output = torch.addcmul(self.shifts[depth], self.gains[depth], output)
            output = self.activation(output)
            if depth == len(later) - 1 and weight.shape[-1] == 1:
                values: Tensor = _OneColumn.apply(output, weight, bias)
                return values
            output = torch.baddbmm(bias, output, weight)
        return output.mT


class _OneColumn(torch.autograd.Function):
    """One output, of shape (members, 1, batch). BLAS is five times faster at a row than a column."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        row = weight.view(len(weight), 1, -1)
        ctx.save_for_backward(inputs, weight)
        return torch.baddbmm(bias, row, inputs.mT)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        inputs, weight = ctx.saved_tensors
        row = gradient.contiguous()
        return row.mT * weight.mT, torch.bmm(row, inputs).view_as(weight), row.sum(2, keepdim=True)


def _uniform(shape: tuple[int, ...], fan_in: int) -> Tensor:
    """As torch.nn.Linear starts."""
    return torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5)
