"""A linear layer over one-hot inputs that, on a CPU, never builds them."""

import itertools
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from .mlp import MLP
from .passes import Layer, Network, Table
from .workspace import Inputs


class OneHotLinear(nn.Module):
    """`one_hot(codes) @ weight`, for codes of shape (batch, len(sizes)) that count from 0."""

    offsets: Tensor
    largest: Tensor

    def __init__(self, sizes: tuple[int, ...], weight: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight.contiguous())
        self.register_buffer(
            "offsets", torch.tensor([0, *itertools.accumulate(sizes[:-1])]), persistent=False
        )
        self.register_buffer("largest", torch.tensor(sizes) - 1, persistent=False)
        self.table = Table(self.weight, sizes)
        self._mlp = MLP(Network([Layer(None, None)], self.table))

    def forward(self, codes: Tensor) -> Tensor:
        # A few codes are as quick to look up, and `torch.func` puts other tensors in the weight's place.
        is_worthwhile = len(self.offsets) > 4 and self.weight is self.table.weight
        results = (
            self._mlp([Inputs(codes=codes)], lambda *_: [self.with_torch(codes)]) if is_worthwhile else None
        )
        return results[0] if results else self.with_torch(codes)

    def with_torch(self, codes: Tensor) -> Tensor:
        rows = codes.long().clamp(min=0).minimum(self.largest) + self.offsets
        if len(self.weight) > 32 * len(self.offsets):  # so sparse that a matmul would be slower
            return nn.functional.embedding(rows, self.weight).sum(1)
        return self.weight.new_zeros(codes.shape[0], len(self.weight)).scatter_(1, rows, 1.0) @ self.weight


def only_table(layers: Iterable[nn.Module]) -> Table | None:
    """The table of a list that holds at most one `OneHotLinear`."""
    return next((each.table for each in layers if isinstance(each, OneHotLinear)), None)
