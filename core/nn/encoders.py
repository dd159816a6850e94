"""Learned encoders for images and texts."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import torch
from torch import Tensor, nn

from ..words import VOCABULARY_SIZE

ImageEncoderKind: TypeAlias = Literal["small", "residual"]
_LARGEST_MAP = 6  # images are halved until no side is longer than this


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))

    def forward(self, maps: Tensor) -> Tensor:
        change: Tensor = self.second(self.first(maps.relu()).relu())
        return maps + change


class ImageEncoder(nn.Module):
    """From uint8 images, (batch, channels, height, width), to `size` numbers within (-1, 1).

    `small` is a stack of strided convolutions. `residual` follows each with a residual block.
    """

    size = 64

    def __init__(self, shape: Sequence[int], kind: ImageEncoderKind) -> None:
        super().__init__()
        channels, height, width = shape
        layers: list[nn.Module] = []
        while max(height, width) > _LARGEST_MAP:
            outputs = 32 if layers else 16
            layers.append(nn.Conv2d(channels, outputs, 3, stride=2, padding=1))
            nn.init.kaiming_normal_(layers[-1].weight)  # type: ignore[arg-type]
            layers += [_Residual(outputs), nn.ReLU()] if kind == "residual" else [nn.ReLU()]
            channels, height, width = outputs, (height + 1) // 2, (width + 1) // 2
        summary = nn.Linear(channels * height * width, self.size)
        self.layers = nn.Sequential(*layers, nn.Flatten(), summary, nn.LayerNorm(self.size), nn.Tanh())

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images.float() / 255)


class TextEncoder(nn.Module):
    """The sum of the words' embeddings. Each position scales its word, so that order can be learned."""

    size = 16

    def __init__(self, length: int) -> None:
        super().__init__()
        self.words = nn.Embedding(VOCABULARY_SIZE, self.size, padding_idx=0)
        self.positions = nn.Parameter(torch.full((length, self.size), 0.5))

    def forward(self, words: Tensor) -> Tensor:
        embedded: Tensor = self.words(words.long())
        return (embedded * self.positions).sum(1)


def random_shift(images: Tensor, share: float, generator: torch.Generator) -> Tensor:
    """Move each of (batch, channels, height, width) by up to `share` of its sides, repeating the edges."""
    for axis in (2, 3):
        side = images.shape[axis]
        reach = round(share * side)
        shifts = torch.randint(-reach, reach + 1, (len(images), 1), generator=generator, device=images.device)
        sources = (torch.arange(side, device=images.device) + shifts).clamp(0, side - 1)
        images = images.gather(axis, sources[:, None].unsqueeze(5 - axis).expand_as(images))
    return images
