"""Torsos with their last layers, run by kernels wherever those can take them."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from .features import Features
from .mlp import MLP
from .networks import ACTIVATIONS, InputLayer, Torso
from .onehot import only_table
from .passes import Layer, Network
from .recurrent import Memory
from .shared_input import can_share, shared_sums
from .workspace import Inputs


class Tower(NamedTuple):
    """`last(memory(torso(features)))`."""

    torso: Torso
    last: nn.Linear
    memory: Memory | None = None

    def network(self) -> Network | None:
        """None if any layer is of a kind that the kernels lack."""
        torso, first = self.torso, self.torso.input
        activation = next((name for name, each in ACTIVATIONS.items() if each is torso.activation), None)
        is_ours = (
            type(torso) is Torso and type(first) is InputLayer and type(self.memory) in (Memory, type(None))
        )
        is_linear = all(type(layer) is nn.Linear for layer in (*torso.layers, self.last))
        if not (activation and is_ours and is_linear) or len(first.tables) > 1:
            return None
        layers = [Layer(first.weight, first.bias, activation)]
        later: Any = torso.layers
        layers += [Layer(layer.weight, layer.bias, activation, is_transposed=True) for layer in later]
        if self.memory is not None and self.memory.size:
            cell = self.memory.cell
            layers.append(Layer(cell.weight_ih, cell.bias_ih, is_transposed=True))
            layers.append(Layer(cell.weight_hh, cell.bias_hh, is_transposed=True, is_cell=True))
        layers.append(Layer(self.last.weight, self.last.bias, is_transposed=True))
        return Network(layers, only_table(first.tables))

    def with_torch(
        self, features: Features, state: Tensor | None, starts: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        return self.after_torso(self.torso(features), state, starts)

    def after_torso(
        self, hidden: Tensor, state: Tensor | None, starts: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        if self.memory is not None:
            hidden, state = self.memory(hidden, state, starts)
        return self.last(hidden), state


class AsBuilt:
    """Notices when a kernel that was built from some modules would no longer do what they do."""

    def __init__(self, *roots: nn.Module) -> None:
        self._modules = [each for root in roots for each in root.modules()]
        self._parts = self._present_parts()

    def holds(self) -> bool:
        """Whether they have no hooks, and no layer, parameter or activation was added or replaced."""
        parts = self._present_parts()
        is_same = len(parts) == len(self._parts) and all(map(operator.is_, parts, self._parts))
        return is_same and not has_hooks(self._modules)

    def _present_parts(self) -> list[object]:
        parts: list[object] = []
        for each in self._modules:
            own = each.__dict__
            parts += type(each), own.get("forward"), own.get("activation")
            parts += own["_modules"].values()
            parts += own["_parameters"].values()
        return parts


class Towers:
    """Several with one activation. On a CPU they are one autograd node, and on a GPU they share a layer."""

    def __init__(self, *towers: Tower) -> None:
        self.towers = towers
        self._as_built = AsBuilt(*(part for tower in towers for part in tower if part is not None))
        networks = [network for tower in towers if (network := tower.network())]
        self.mlp = MLP(*networks) if len(networks) == len(towers) else None

    @property
    def runs_on_kernels(self) -> bool:
        return self.mlp is not None and self._as_built.holds() and self.mlp.suits_kernels()

    def __call__(
        self, features: Sequence[Features], states: Sequence[Tensor | None] = (), starts: Tensor | None = None
    ) -> list[tuple[Tensor, Tensor | None]]:
        """For each, outputs of shape (batch, size) and the state after each row.

        `starts` is as for `Memory`.
        """
        states = states or [None] * len(features)
        if self.mlp is not None and self._as_built.holds():
            if results := self.mlp(list(map(_inputs, features, states)), self._with_torch, starts):
                new_states = iter(results[len(features) :])
                return [
                    (own, None if state is None else next(new_states))
                    for own, state in zip(results, states, strict=False)
                ]
            if can_share(features):
                return self._with_shared_input(features[0], states, starts)
        return [
            tower.with_torch(own, state, starts)
            for tower, own, state in zip(self.towers, features, states, strict=True)
        ]

    def _with_shared_input(
        self, features: Features, states: Sequence[Tensor | None], starts: Tensor | None
    ) -> list[tuple[Tensor, Tensor | None]]:
        firsts = [tower.torso.input for tower in self.towers]
        units = self.towers[0].torso.activation(shared_sums(firsts, features))
        parts = units.split([len(each.bias) for each in firsts], 1) if len(firsts) > 1 else [units]
        return [
            tower.after_torso(tower.torso.later_layers(hidden), state, starts)
            for tower, hidden, state in zip(self.towers, parts, states, strict=True)
        ]

    def _with_torch(self, inputs: Sequence[Inputs], starts: Tensor | None) -> list[Tensor]:
        return [
            tower.with_torch(
                Features(dense[0] if dense else None, () if codes is None else (codes,)), state, starts
            )[0]
            for tower, (dense, codes, state) in zip(self.towers, inputs, strict=True)
        ]


class FusedTorso(Towers):
    """`last(torso(features))`."""

    def __init__(self, torso: Torso, last: nn.Linear) -> None:
        super().__init__(Tower(torso, last))

    def outputs(self, features: Features, torso: nn.Module, last: nn.Module) -> Tensor:
        """`torso` and `last` are what their owner holds now, since a subclass may have replaced them."""
        [tower] = self.towers
        is_same = torso is tower.torso and last is tower.last
        return self([features])[0][0] if is_same else last(torso(features))


def has_hooks(modules: Sequence[nn.Module]) -> bool:
    """A kernel would not call them."""
    for each in modules:
        if each._forward_hooks or each._forward_pre_hooks or each._backward_hooks or each._backward_pre_hooks:
            return True
    return False


def _inputs(features: Features, state: Tensor | None) -> Inputs:
    dense, codes = features.dense, features.codes
    return Inputs(() if dense is None else (dense,), codes[0] if codes else None, state)
