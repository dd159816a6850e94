"""The simulator's fields as an input that only value networks have (Pinto et al., 2018)."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from ..env import Field, require_fields
from .moments import Normalizer


class CriticFields(nn.Module):
    """Joins the fields in `names` into one vector, standardised by running statistics."""

    def __init__(self, names: Sequence[str], available: Mapping[str, Field]) -> None:
        super().__init__()
        require_fields(names, "algo.critic_fields", available, "the environment")
        self.shapes = {name: tuple(available[name].shape) for name in names}
        self.names = tuple(self.shapes)
        self.size = sum(map(math.prod, self.shapes.values()))
        self.normalizer = Normalizer(self.size)

    def update(self, fields: Mapping[str, Tensor]) -> None:
        """Add a batch to the statistics."""
        self.normalizer.update(self._vector(fields))

    def forward(self, fields: Mapping[str, Tensor]) -> Tensor:
        """Shape (batch, size)."""
        return self.normalizer(self._vector(fields))

    def _vector(self, fields: Mapping[str, Tensor]) -> Tensor:
        return torch.cat(
            [fields[name].reshape(-1, math.prod(shape)) for name, shape in self.shapes.items()], 1
        )
