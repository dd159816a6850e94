"""From raw observations to network inputs. Acting and learning both go through here."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .moments import Normalizer
from .spaces import Leaf
from .tree import Tree, tree_get

_DENSE_CATEGORIES = 64  # up to this many, a plain one-hot vector is the cheapest encoding


class Features(NamedTuple):
    dense: Tensor | None
    """Float32, shape (batch, dense_size); None if the observation has only codes."""
    codes: tuple[Tensor, ...]
    """Grids and large categories, each (batch, elements), counting from 0."""


class _OneHot(nn.Module):
    element: Tensor
    value: Tensor

    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        pairs = [
            (element, start + choice)
            for element, (size, start) in enumerate(zip(leaf.sizes, leaf.starts, strict=True))
            for choice in range(size)
        ]
        self.register_buffer("element", torch.tensor([pair[0] for pair in pairs]), persistent=False)
        self.register_buffer("value", torch.tensor([pair[1] for pair in pairs]), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        return ((values if values.shape[1] == 1 else values[:, self.element]) == self.value).float()


class _FromZero(nn.Module):
    starts: Tensor

    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        self.shifted = any(leaf.starts)
        self.register_buffer("starts", torch.tensor(leaf.starts), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        return values - self.starts if self.shifted else values


class Preprocessor(nn.Module):
    """Encodes each array of an observation by its kind, or with `flat` treats them all as plain numbers."""

    def __init__(self, leaves: Sequence[Leaf], *, flat: bool = False, normalize: bool = True) -> None:
        super().__init__()
        self.vectors = [leaf for leaf in leaves if flat or leaf.kind == "vector"]
        others = [leaf for leaf in leaves if leaf not in self.vectors]
        self.binaries = [leaf for leaf in others if leaf.kind == "binary"]
        self.small = [leaf for leaf in others if leaf.sizes and sum(leaf.sizes) <= _DENSE_CATEGORIES]
        self.large = [leaf for leaf in others if sum(leaf.sizes) > _DENSE_CATEGORIES]
        self.one_hots = nn.ModuleList(map(_OneHot, self.small))
        self.from_zero = nn.ModuleList(map(_FromZero, self.large))
        vector_size = sum(leaf.size for leaf in self.vectors)
        self.normalizer = Normalizer(vector_size) if normalize and vector_size else None
        self.dense_size = vector_size + sum(
            sum(leaf.sizes) or leaf.size for leaf in self.binaries + self.small
        )
        self.code_sizes = [leaf.sizes for leaf in self.large]

    def update(self, obs: Tree) -> None:
        """Add a batch of observations to the normaliser's statistics."""
        if self.normalizer is not None:
            self.normalizer.update(self._vector(obs))

    def forward(self, obs: Tree) -> Features:
        dense = []
        if self.vectors:
            vector = self._vector(obs)
            dense.append(vector if self.normalizer is None else self.normalizer(vector))
        dense += [_rows(obs, leaf).float() for leaf in self.binaries]
        dense += [encode(_rows(obs, leaf)) for leaf, encode in zip(self.small, self.one_hots, strict=True)]
        codes = [shift(_rows(obs, leaf)) for leaf, shift in zip(self.large, self.from_zero, strict=True)]
        return Features(_joined(dense) if dense else None, tuple(codes))

    def _vector(self, obs: Tree) -> Tensor:
        return _joined([_rows(obs, leaf).float() for leaf in self.vectors])


def _rows(obs: Tree, leaf: Leaf) -> Tensor:
    values: Tensor = tree_get(obs, leaf.path)
    return values if len(leaf.shape) == 1 else values.reshape(-1, leaf.size)


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)
