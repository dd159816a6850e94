"""Action-value networks, any number of them in one batched computation."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .actions import ActionSpec
from .features import Features, Preprocessor
from .networks import ACTIVATIONS, Activation, InputLayer


class CriticEnsemble(nn.Module):
    """`members` independent MLPs, with optional LayerNorm before each activation."""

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
        self.members, self.activation = members, ACTIVATIONS[activation]
        action_size = action.size if action.continuous else 0
        # All members read the same input, so their first layers are one wide layer.
        self.input = InputLayer(preprocessor, members * hidden[0], action_size)
        active_inputs = preprocessor.dense_size + action_size + sum(map(len, preprocessor.code_sizes))
        for parameter in self.input.parameters():
            _initialized(parameter, active_inputs)
        shapes = list(itertools.pairwise([*hidden, 1 if action.continuous else action.sizes[0]]))
        self.weights = nn.ParameterList(_initialized(torch.empty(members, i, o), i) for i, o in shapes)
        self.biases = nn.ParameterList(_initialized(torch.empty(members, 1, o), i) for i, o in shapes)
        normalized = hidden if layer_norm else ()
        self.gains = nn.ParameterList(torch.ones(members, 1, width) for width in normalized)
        self.shifts = nn.ParameterList(torch.zeros(members, 1, width) for width in normalized)

    def forward(self, features: Features, action: Tensor | None = None) -> Tensor:
        """Shape (members, batch) for a continuous `action`; without one, (members, choices, batch)."""
        if action is not None:
            dense = action if features.dense is None else torch.cat([features.dense, action], 1)
            features = features._replace(dense=dense)
        hidden = self.input(features)
        if not self.gains:
            hidden = self.activation(hidden)  # before the view, where working in place is free
        hidden = hidden.unflatten(1, (self.members, -1)).transpose(0, 1)
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if self.gains:
                hidden = nn.functional.layer_norm(hidden, hidden.shape[-1:])
                hidden = self.activation(torch.addcmul(self.shifts[depth], self.gains[depth], hidden))
            elif depth:
                hidden = self.activation(hidden)
            if action is not None and depth == len(self.weights) - 1:
                # Several times faster than a matrix product with one column.
                return (hidden * weight.mT).sum(2) + bias.squeeze(2)
            hidden = torch.baddbmm(bias, hidden, weight)
        values: Tensor = hidden.mT
        return values


def _initialized(values: Tensor, inputs: int) -> Tensor:
    """As torch.nn.Linear starts."""
    return nn.init.uniform_(values, -(inputs**-0.5), inputs**-0.5)
