"""The layers that policies and value functions are made of."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, TypeAlias

import torch
from torch import Tensor, nn

from ..env import Seed
from ..kernels.threads import torch_threads
from ..memory import require_memory, training_bytes
from ..seeding import integer_seed
from .features import Features, Preprocessor
from .onehot import OneHotLinear
from .recurrent import Memory, MemoryKind

Activation: TypeAlias = Literal["tanh", "relu", "elu"]
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh_,
    "relu": torch.relu_,
    "elu": nn.functional.elu_,
}


@contextlib.contextmanager
def seeded_initialization(seed: Seed) -> Iterator[None]:
    """Layers built inside draw their weights from `seed`, and the caller's random state is left alone.

    On one thread, since an orthogonal matrix would otherwise be rounded differently on each machine.
    """
    with torch.random.fork_rng(devices=[]), torch_threads(is_needed=False):
        torch.default_generator.manual_seed(integer_seed(seed))
        yield


def orthogonal_linear(inputs: int, outputs: int, gain: float = math.sqrt(2)) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


class InputLayer(nn.Module):
    """One linear layer over the dense features and the one-hot form of the codes, side by side."""

    def __init__(self, preprocessor: Preprocessor, width: int, extra_inputs: int = 0) -> None:
        super().__init__()
        widths = [preprocessor.dense_size + extra_inputs, *map(sum, preprocessor.code_sizes)]
        dense, *tables = nn.init.orthogonal_(torch.empty(width, sum(widths)), math.sqrt(2)).split(widths, 1)
        # Stored as (inputs, outputs): the gradient of a narrow input is several times faster that way.
        self.weight = nn.Parameter(dense.T.contiguous()) if widths[0] else None
        self.bias = nn.Parameter(torch.zeros(width))
        self.tables = nn.ModuleList(
            OneHotLinear(sizes, table.T) for sizes, table in zip(preprocessor.code_sizes, tables, strict=True)
        )

    def forward(self, features: Features) -> Tensor:
        total: Tensor = self.bias
        if self.weight is not None and features.dense is not None:
            total = torch.addmm(total, features.dense, self.weight)
        for table, codes in zip(self.tables, features.codes, strict=True):
            total = total + table(codes)
        return total


class Torso(nn.Module):
    """The hidden layers: features in, shape (batch, width) out. `extra_inputs` lengthen `dense`."""

    def __init__(
        self, preprocessor: Preprocessor, hidden: Sequence[int], activation: Activation, extra_inputs: int = 0
    ) -> None:
        super().__init__()
        inputs = preprocessor.dense_size + sum(map(sum, preprocessor.code_sizes))
        weights = training_bytes([inputs, *hidden])
        require_memory(weights, torch.device("cpu"), "A network", "algo.hidden or reward.hidden")
        self.width = hidden[-1]
        self.activation = ACTIVATIONS[activation]
        self.input = InputLayer(preprocessor, hidden[0], extra_inputs)
        self.layers = nn.ModuleList(orthogonal_linear(*pair) for pair in itertools.pairwise(hidden))

    def forward(self, features: Features) -> Tensor:
        return self.later_layers(self.activation(self.input(features)))

    def hidden_units(self, features: Features) -> list[Tensor]:
        """The outputs of every layer, after the activation."""
        units = [self.activation(self.input(features))]
        for layer in self.layers:
            units.append(self.activation(layer(units[-1])))
        return units

    def later_layers(self, hidden: Tensor) -> Tensor:
        for layer in self.layers:
            hidden = self.activation(layer(hidden))
        return hidden


class ValueNetwork(nn.Module):
    def __init__(
        self,
        preprocessor: Preprocessor,
        hidden: Sequence[int],
        activation: Activation,
        memory: MemoryKind,
        heads: int = 1,
        privileged_size: int = 0,
    ) -> None:
        super().__init__()
        self.torso = Torso(preprocessor, hidden, activation, privileged_size)
        self.memory = Memory(memory, self.torso.width)
        # Values start near 0: random ones would drown a sparse reward in the first advantages.
        self.value = orthogonal_linear(self.torso.width, heads, gain=0.01)

    def forward(
        self, features: Features, memory: Tensor | None = None, starts: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Values of shape (batch,), or (batch, heads), and the new memory. `starts` is as for `Memory`."""
        hidden, memory = self.memory(self.torso(features.for_critic()), memory, starts)
        if self.value.out_features > 1:
            return self.value(hidden), memory
        return torch.addmv(self.value.bias, hidden, self.value.weight[0]), memory
