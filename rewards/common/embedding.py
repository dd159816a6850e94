"""The networks with which rewards read states and actions."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...core.actions import ActionScaler, ActionSpec
from ...core.nn.features import Features, Preprocessor
from ...core.nn.fused import AsBuilt, FusedTorso
from ...core.nn.mlp import MLP
from ...core.nn.networks import Torso, orthogonal_linear
from ...core.nn.passes import Layer, Network
from ...core.nn.workspace import Inputs
from ...core.spaces import Leaf
from ...core.tree import Tree


class Embedding(nn.Module):
    """From states of any supported space to `size` numbers. It has observation statistics of its own."""

    def __init__(self, leaves: Sequence[Leaf], hidden: Sequence[int], size: int) -> None:
        super().__init__()
        self.preprocessor = Preprocessor(leaves)
        self.torso = Torso(self.preprocessor, hidden, "relu")
        self.output = orthogonal_linear(self.torso.width, size, gain=1)
        self._fused = FusedTorso(self.torso, self.output)

    def forward(self, states: Tree) -> Tensor:
        return self.from_prepared(self.preprocessor.prepare(states))

    def from_prepared(self, features: Features) -> Tensor:
        return self._fused.outputs(
            self.preprocessor.encode(features, rows_at_once=1024), self.torso, self.output
        )


class ActionCodes(nn.Module):
    """An environment's actions as `size` numbers: within [-1, 1] if continuous, else one-hot."""

    offsets: Tensor

    def __init__(self, spec: ActionSpec) -> None:
        super().__init__()
        self.spec, self.scaler = spec, ActionScaler(spec)
        self.size = spec.size if spec.continuous else sum(spec.sizes)
        self.register_buffer("offsets", torch.tensor((0, *spec.sizes)).cumsum(0)[:-1], persistent=False)

    def forward(self, action: Tensor) -> Tensor:
        action = self.scaler.invert(action)
        if self.spec.continuous:
            return action
        return torch.zeros(len(action), self.size, device=action.device).scatter_(
            1, action + self.offsets, 1.0
        )


class TwoLayers(nn.Sequential):
    """An MLP with one hidden layer, over inputs that stand side by side."""

    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        first, last = orthogonal_linear(inputs, width), orthogonal_linear(width, outputs, gain=1)
        super().__init__(first, nn.ReLU(), last)
        layers = [Layer(first.weight, first.bias, "relu", True), Layer(last.weight, last.bias, None, True)]
        self._mlp, self._as_built = MLP(Network(layers)), AsBuilt(self)

    def forward(self, *parts: Tensor) -> Tensor:
        inputs = [Inputs(parts)]
        results = self._mlp(inputs, self._with_torch) if self._as_built.holds() else None
        return (results or self._with_torch(inputs, None))[0]

    def _with_torch(self, inputs: Sequence[Inputs], _starts: Tensor | None) -> list[Tensor]:
        return [super().forward(torch.cat(list(inputs[0].dense), 1))]
