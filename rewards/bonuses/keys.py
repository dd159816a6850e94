"""Hashing states, so that they can be counted."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from ...core.env import Seed
from ...core.seeding import make_generator
from ...core.spaces import Leaf
from ...core.tree import Tree, tree_get
from ..inputs import StateView

_MOST_ROUNDED = 6  # on a grid of more real values than this, hardly any state would come twice
_SIGN_BITS = 16
_IMAGE_SIDE, _IMAGE_LEVELS = 12, 16


class StateKeys(nn.Module):
    """An odd int64 for each state, which states that count as the same share.

    Categories and whole numbers are kept. Images are shrunk, with fewer shades. Up to six real values are
    rounded to `resolution`, as a share of their range if they have one; more are reduced to the signs of
    random projections (SimHash; Tang et al., 2017).
    """

    multipliers: Tensor
    centre: Tensor
    stretch: Tensor
    projection: Tensor

    def __init__(self, view: StateView, resolution: float, seed: Seed) -> None:
        super().__init__()
        generator = make_generator(seed)
        self.images = [leaf for leaf in view.leaves if leaf.kind == "image"]
        self.reals = [leaf for leaf in view.leaves if np.dtype(leaf.dtype).kind == "f"]
        self.exact = [leaf for leaf in view.leaves if leaf not in self.images + self.reals]
        boxes = [tree_get(view.space, leaf.path) for leaf in self.reals]
        low, high = (
            torch.tensor([float(value) for box in boxes for value in getattr(box, end).flat])
            for end in ("low", "high")
        )
        bounded = (high > low) & (high - low < 1e30)
        self.register_buffer("centre", torch.where(bounded, (low + high) / 2, 0))
        self.register_buffer("stretch", 1 / (resolution * torch.where(bounded, high - low, 1)))
        self.projects = len(low) > _MOST_ROUNDED
        self.register_buffer("projection", torch.randn(len(low), _SIGN_BITS, generator=generator))
        size = sum(leaf.size for leaf in self.exact) + (_SIGN_BITS if self.projects else len(low))
        size += sum(_shrunk(torch.zeros(1, *leaf.shape), leaf).shape[1] for leaf in self.images)
        # A random linear hash modulo 2⁶⁴; with odd multipliers, collisions are negligible.
        self.register_buffer("multipliers", 2 * torch.randint(2**62, (size,), generator=generator) + 1)

    def forward(self, states: Tree) -> Tensor:
        codes = [tree_get(states, leaf.path).reshape(-1, leaf.size) for leaf in self.exact]
        codes += [_shrunk(tree_get(states, leaf.path), leaf) for leaf in self.images]
        if self.reals:
            reals = torch.cat([tree_get(states, leaf.path).reshape(-1, leaf.size) for leaf in self.reals], 1)
            reals = (reals.float() - self.centre) * self.stretch
            codes.append(reals @ self.projection > 0 if self.projects else reals.round())
        return 2 * (torch.cat([each.long() for each in codes], 1) * self.multipliers).sum(1) + 1


def _shrunk(images: Tensor, leaf: Leaf) -> Tensor:
    planes = (images.movedim(-1, -3) if leaf.channels_last else images).unsqueeze(1).flatten(1, -3)
    window = [math.ceil(side / _IMAGE_SIDE) for side in planes.shape[2:]]
    means = nn.functional.avg_pool2d(planes.float(), (window[0], window[1]), ceil_mode=True)
    return (means * (_IMAGE_LEVELS / 256)).flatten(1).long()
