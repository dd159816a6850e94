"""Exploration noise that is correlated in time (Eberhard et al., 2023)."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from ...core.settings import Settings

_SHORTEST_MEMORY = 0.6  # steps; with less, the highest octave would be too strong
_MEMORY_RATIO = 4
_USUAL_EPISODE = 1000


@dataclass(frozen=True, kw_only=True)
class NoiseSettings(Settings):
    noise: Literal["white", "pink"] = "white"
    """The noise on continuous actions while training. `pink` is correlated in time, so it travels further."""


class PinkNoise(nn.Module):
    """Unit Gaussian noise whose power falls as 1 / frequency, for each environment and action dimension.

    It is a sum of equally strong autoregressive parts, whose memories rise geometrically up to a share of the
    episode. Unlike the paper's Fourier transform, that needs no stored sequence and no known episode length.

    Args:
        starts: Marks the environments whose next step begins an episode. It is read anew at each call.
    """

    parts: Tensor
    decay: Tensor
    gain: Tensor

    def __init__(self, starts: Tensor, size: int, episode_steps: int | None) -> None:
        super().__init__()
        span = (episode_steps or _USUAL_EPISODE) / _SHORTEST_MEMORY
        count = max(1, int(math.log(span, _MEMORY_RATIO) + 0.5))
        memories = _SHORTEST_MEMORY * _MEMORY_RATIO ** torch.arange(float(count)).view(-1, 1, 1)
        self._starts = starts.unsqueeze(1)
        self.register_buffer("decay", (-1 / memories).exp(), persistent=False)
        self.register_buffer("gain", (1 - self.decay.square()).sqrt(), persistent=False)
        self.register_buffer("parts", torch.zeros(count, len(starts), size))

    def forward(self, generator: torch.Generator) -> Tensor:
        """The next step's noise, shape (environments, size). Each episode has a sequence of its own."""
        parts = self.parts
        fresh = torch.randn(parts.shape, generator=generator, device=parts.device)
        parts.copy_(torch.where(self._starts, fresh, self.decay * parts + self.gain * fresh))
        return parts.sum(0) / math.sqrt(len(parts))

    def uniform(self, generator: torch.Generator) -> Tensor:
        """The same, bent so that each value is uniform in [-1, 1]."""
        return (self.forward(generator) / math.sqrt(2)).erf()
