"""The torso of a policy that also reads a learned embedding of the state (Fujimoto et al., 2023)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .features import Features, Preprocessor
from .fused import FusedTorso
from .networks import Activation, InputLayer, Torso, orthogonal_linear


def average_l1_norm(values: Tensor) -> Tensor:
    """Each row, scaled to a mean size of 1."""
    return values / values.abs().mean(-1, keepdim=True).clamp(min=1e-8)


class Embedding(nn.Module):
    """Three linear layers with ELU between them."""

    def __init__(self, preprocessor: Preprocessor, width: int) -> None:
        super().__init__()
        self.torso, self.last = Torso(preprocessor, (width, width), "elu"), orthogonal_linear(width, width, 1)
        self._fused = FusedTorso(self.torso, self.last)

    def forward(self, features: Features) -> Tensor:
        return self._fused.outputs(features, self.torso, self.last)


class EmbeddedTorso(nn.Module):
    """The hidden layers read a projection of the state and its embedding, both as wide as the first layer."""

    def __init__(self, preprocessor: Preprocessor, hidden: Sequence[int], activation: Activation) -> None:
        super().__init__()
        self.width = hidden[-1]
        self.embedding = Embedding(preprocessor, hidden[0]).requires_grad_(False)
        self.projection = InputLayer(preprocessor, hidden[0])
        self.body = Torso(Preprocessor.of_vectors(2 * hidden[0]), hidden, activation)

    def forward(self, features: Features) -> Tensor:
        return self.hidden_units(features)[-1]

    @torch.no_grad()
    def ignore_embedding(self) -> None:
        """Zero the weights by which the hidden layers read it."""
        assert self.body.input.weight is not None
        self.body.input.weight.chunk(2)[1].zero_()

    def hidden_units(self, features: Features) -> list[Tensor]:
        embedded = average_l1_norm(self.embedding.last(self.embedding.torso(features)))
        return self.body.hidden_units(joined(self.projection(features), embedded))


def joined(projected: Tensor, embedded: Tensor) -> Features:
    """What the body of an `EmbeddedTorso` reads."""
    return Features(torch.cat([average_l1_norm(projected), embedded], 1), ())
