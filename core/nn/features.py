"""From raw observations to network inputs. Acting and learning both go through here."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..errors import ConfigError
from ..spaces import Leaf, tensor_dtype
from ..tree import Tree, tree_from_items, tree_get, tree_items, tree_map
from .encoders import ImageEncoder, ImageEncoderKind, TextEncoder, random_shift
from .moments import Normalizer

_DENSE_CATEGORIES = 64  # up to this many, a plain one-hot vector is the cheapest encoding
_WIDE_TYPES = ("float64", "int32", "int64", "uint32", "uint64")  # these hold more digits than float32


class Features(NamedTuple):
    dense: Tensor | None
    """Float32, shape (batch, dense_size); None if the observation has only codes."""
    codes: tuple[Tensor, ...]
    """Grids and large categories, each (batch, elements), counting from 0."""
    unencoded: Tree = ()
    """The input of each learned encoder, until `Preprocessor.encode` has added its output to `dense`."""
    privileged: Tensor | None = None
    """What `CriticFields` gave. Only a residual policy reads it, for the action of its base."""

    def for_critic(self) -> "Features":
        """Encoded features, with `privileged` at the end of `dense`."""
        if self.privileged is None:
            return self
        dense = self.privileged if self.dense is None else torch.cat([self.dense, self.privileged], 1)
        return Features(dense, self.codes)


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
    """Encodes each array of an observation by its kind, for the policy and its critics alike.

    `flat` treats all but texts as plain numbers, and a `custom` encoder is given the whole observation.
    `extrapolate` is as for `Normalizer`.
    Calling it is `prepare`, which has no parameters and so can be done once for many updates, then `encode`.
    """

    def __init__(
        self,
        leaves: Sequence[Leaf],
        *,
        flat: bool = False,
        normalize: bool = True,
        extrapolate: bool = True,
        image_encoder: ImageEncoderKind = "small",
        custom: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.custom_leaves, leaves = ([], leaves) if custom is None else (list(leaves), [])
        self.vectors = [leaf for leaf in leaves if leaf.kind == "vector" or (flat and leaf.kind != "text")]
        others = [leaf for leaf in leaves if leaf not in self.vectors]
        self.images = [leaf for leaf in others if leaf.kind == "image"]
        self.texts = [leaf for leaf in others if leaf.kind == "text"]
        encoders: list[ImageEncoder | TextEncoder] = [
            *(ImageEncoder(_planes(_example(leaf), leaf).shape[1:], image_encoder) for leaf in self.images),
            *(TextEncoder(leaf.size) for leaf in self.texts),
        ]
        self.encoders = nn.ModuleList(encoders if custom is None else [custom])
        self.binaries = [leaf for leaf in others if leaf.kind == "binary"]
        self.small = [leaf for leaf in others if leaf.sizes and sum(leaf.sizes) <= _DENSE_CATEGORIES]
        self.large = [leaf for leaf in others if sum(leaf.sizes) > _DENSE_CATEGORIES]
        self.one_hots = nn.ModuleList(map(_OneHot, self.small))
        self.from_zero = nn.ModuleList(map(_FromZero, self.large))
        vector_size = sum(leaf.size for leaf in self.vectors)
        self.normalizer = (
            Normalizer(vector_size, extrapolate=extrapolate) if normalize and vector_size else None
        )
        is_wide = self.normalizer is not None and any(leaf.dtype in _WIDE_TYPES for leaf in self.vectors)
        self.precision = torch.float64 if is_wide else torch.float32
        self.dense_size = (
            vector_size
            + sum(sum(leaf.sizes) or leaf.size for leaf in self.binaries + self.small)
            + (
                sum(each.size for each in encoders)
                if custom is None
                else _output_size(custom, self.custom_leaves)
            )
        )
        self._has_only_vectors = not others
        self.code_sizes = [leaf.sizes for leaf in self.large]

    @classmethod
    def of_vectors(cls, size: int) -> "Preprocessor":
        """For a network that reads `size` numbers as they are."""
        return cls([Leaf((), "vector", (size,), "float32")], normalize=False)

    def update(self, obs: Tree) -> None:
        """Add a batch of observations to the normaliser's statistics."""
        if self.normalizer is not None:
            self.normalizer.update(self._vector(obs))

    def admit(self, obs: Tree) -> None:
        """Widen the normaliser's range to a batch of observations, and keep its other statistics."""
        if self.normalizer is not None:
            self.normalizer.admit(self._vector(obs))

    def forward(self, obs: Tree) -> Features:
        return self.encode(self.prepare(obs))

    def prepare(self, obs: Tree) -> Features:
        dense = []
        if self.vectors:
            vector = self._vector(obs)
            dense.append(vector.float() if self.normalizer is None else self.normalizer(vector))
            if self._has_only_vectors:  # this runs three times for each of SAC's updates
                return Features(dense[0], ())
        dense += [_rows(obs, leaf).float() for leaf in self.binaries]
        dense += [encode(_rows(obs, leaf)) for leaf, encode in zip(self.small, self.one_hots, strict=True)]
        codes = [shift(_rows(obs, leaf)) for leaf, shift in zip(self.large, self.from_zero, strict=True)]
        unencoded = [_planes(tree_get(obs, leaf.path), leaf) for leaf in self.images]
        unencoded += [_rows(obs, leaf) for leaf in self.texts]
        if self.custom_leaves:
            unencoded.append(
                tree_from_items((leaf.path, tree_get(obs, leaf.path)) for leaf in self.custom_leaves)
            )
        return Features(_joined(dense) if dense else None, tuple(codes), tuple(unencoded))

    def encode(self, features: Features, rows_at_once: int | None = None) -> Features:
        """Apply the learned encoders. `rows_at_once` bounds the memory that their activations take."""
        if not features.unencoded:
            return features
        dense = [] if features.dense is None else [features.dense]
        for encoder, inputs in zip(self.encoders, features.unencoded, strict=True):
            parts = [inputs] if rows_at_once is None else _split(inputs, rows_at_once)
            dense.append(torch.cat([encoder(part) for part in parts]).float())
        return features._replace(dense=_joined(dense), unencoded=())

    def shift_images(self, features: Features, share: float, generator: torch.Generator) -> Features:
        """Prepared features, with each image moved at random by up to `share` of its sides."""
        images, others = features.unencoded[: len(self.images)], features.unencoded[len(self.images) :]
        return features._replace(
            unencoded=(*(random_shift(each, share, generator) for each in images), *others)
        )

    def _vector(self, obs: Tree) -> Tensor:
        return _joined([_rows(obs, leaf).to(self.precision) for leaf in self.vectors])


def _rows(obs: Tree, leaf: Leaf) -> Tensor:
    values: Tensor = tree_get(obs, leaf.path)
    return values if len(leaf.shape) == 1 else values.reshape(-1, leaf.size)


def _planes(images: Tensor, leaf: Leaf) -> Tensor:
    """Shape (batch, channels, height, width), with stacked frames as more channels."""
    images = images.movedim(-1, -3) if leaf.channels_last else images
    return images.unsqueeze(1).flatten(1, -3)


def _example(leaf: Leaf, rows: int = 1, device: torch.device | None = None) -> Tensor:
    """Zeros, except that categories take their lowest value: an encoder may look them up in a table."""
    values = torch.tensor(leaf.starts or 0, dtype=tensor_dtype(leaf.dtype), device=device)
    return values.expand(rows, leaf.size).reshape(rows, *leaf.shape).contiguous()


def _output_size(encoder: nn.Module, leaves: Sequence[Leaf]) -> int:
    device = next((parameter.device for parameter in encoder.parameters()), None)
    example = tree_from_items((leaf.path, _example(leaf, 2, device)) for leaf in leaves)
    try:
        with torch.no_grad():
            output = encoder.eval()(example)
    except Exception as error:
        given = tree_map(lambda values: f"{values.dtype} {tuple(values.shape)}", example)
        raise ConfigError(f"The encoder failed on a batch of observations, {given}: {error}") from error
    if not isinstance(output, Tensor) or output.ndim != 2 or len(output) != 2:
        got = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise ConfigError(f"The encoder must return shape (batch, features); for a batch of 2 it gave {got}.")
    return output.shape[1]


def _split(tree: Tree, rows: int) -> list[Tree]:
    paths, columns = zip(*((path, values.split(rows)) for path, values in tree_items(tree)), strict=True)
    return [tree_from_items(zip(paths, parts, strict=True)) for parts in zip(*columns, strict=True)]


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)
