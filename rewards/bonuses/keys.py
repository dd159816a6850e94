"""Hashing states, so that they can be counted."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...core.env import Seed
from ...core.kernels.jit import cpu_kernel
from ...core.nn.moments import Normalizer
from ...core.seeding import make_generator
from ...core.spaces import Leaf
from ...core.tree import Tree, tree_get
from ..common.inputs import OBSERVATION, StateView
from .cells import CALIBRATION_STATES, Cells

_MOST_ROUNDED = 6  # on a grid of more real values than this, hardly any state would come twice
_SIGN_BITS = 16
_IMAGE_SIDE, _IMAGE_LEVELS = 12, 16


class StateKeys(nn.Module):
    """An odd int64 for each state, which states that count as the same share.

    Categories and whole numbers are kept. Images are shrunk, with fewer shades. Named fields, and up to six
    real values of an observation, are rounded to `Cells`. More are standardised, and
    reduced to the signs of random projections (SimHash; Tang et al., 2017).
    """

    multipliers: Tensor
    is_calibrated: Tensor
    projection: Tensor

    def __init__(self, view: StateView, resolution: float | None, seed: Seed) -> None:
        super().__init__()
        generator = make_generator(seed)
        self.images = [leaf for leaf in view.leaves if leaf.kind == "image"]
        reals = [leaf for leaf in view.leaves if np.dtype(leaf.dtype).kind == "f"]
        self.exact = [leaf for leaf in view.leaves if leaf not in self.images + reals]
        observed = [leaf for leaf in reals if leaf.path[0] == OBSERVATION]
        self.projected = observed if sum(leaf.size for leaf in observed) > _MOST_ROUNDED else []
        self.rounded = [leaf for leaf in reals if leaf not in self.projected]
        boxes = [tree_get(view.space, leaf.path) for leaf in self.rounded]
        low, high = (
            torch.tensor([float(value) for box in boxes for value in getattr(box, end).flat])
            for end in ("low", "high")
        )
        is_field = [leaf.path[0] != OBSERVATION for leaf in self.rounded for _ in range(leaf.size)]
        self.cells = Cells(low, high, resolution, torch.tensor(is_field, dtype=torch.bool))
        self.register_buffer("is_calibrated", torch.tensor(False))
        size = sum(leaf.size for leaf in self.exact) + len(low)
        size += sum(_shrunk(torch.zeros(1, *leaf.shape), leaf).shape[1] for leaf in self.images)
        if self.projected:
            self.normalizer, size = Normalizer(sum(leaf.size for leaf in self.projected)), size + _SIGN_BITS
            self.register_buffer(
                "projection", torch.randn(len(self.normalizer.shift), _SIGN_BITS, generator=generator)
            )
        # A random linear hash modulo 2⁶⁴; with odd multipliers, collisions are negligible.
        self.register_buffer("multipliers", 2 * torch.randint(2**62, (size,), generator=generator) + 1)

    def calibrate(self, states: Tree) -> None:
        """The statistics come from the first states only: a key that drifted would seem new for ever."""
        self.is_calibrated.fill_(True)
        if self.rounded:
            self.cells.calibrate(_joined(states, self.rounded))
        if self.projected and self.normalizer.moments.count < CALIBRATION_STATES:
            self.normalizer.update(_joined(states, self.projected))

    def forward(self, states: Tree) -> Tensor:
        codes = [tree_get(states, leaf.path).reshape(-1, leaf.size) for leaf in self.exact]
        codes += [_shrunk(tree_get(states, leaf.path), leaf) for leaf in self.images]
        if self.rounded:
            codes.append(self.cells(_joined(states, self.rounded)))
        if self.projected:
            codes.append(self.normalizer(_joined(states, self.projected)) @ self.projection > 0)
        return (hash_on_host if codes[0].is_cpu else hash_codes)(codes, self.multipliers)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        if f"{prefix}stretch" in state:  # the first release measured nothing, and its counts need its cells
            cells = self.cells.fixed_state(state.pop(f"{prefix}centre"), state.pop(f"{prefix}stretch"))
            state |= {f"{prefix}cells.{name}": values for name, values in cells.items()}
            state[f"{prefix}is_calibrated"] = torch.tensor(True)
        super()._load_from_state_dict(state, prefix, *others)


def hash_codes(codes: list[Tensor], multipliers: Tensor) -> Tensor:
    return 2 * (torch.cat([each.long() for each in codes], 1) * multipliers).sum(1) + 1


def hash_on_host(codes: list[Tensor], multipliers: Tensor) -> Tensor:
    """The same, without widening every byte to eight."""
    keys, remaining = np.ones(len(codes[0]), np.int64), multipliers.numpy()
    for each in codes:
        whole = each if each.dtype == torch.uint8 else each.long()
        _add_products(keys, np.ascontiguousarray(whole.numpy()), remaining)
        remaining = remaining[each.shape[1] :]
    return torch.from_numpy(keys)


@cpu_kernel
def _add_products(keys: np.ndarray, codes: np.ndarray, multipliers: np.ndarray) -> None:
    for row in range(len(codes)):
        total = 0
        for column in range(codes.shape[1]):
            total += np.int64(codes[row, column]) * multipliers[column]
        keys[row] += 2 * total


def _joined(states: Tree, leaves: list[Leaf]) -> Tensor:
    parts = [tree_get(states, leaf.path).reshape(-1, leaf.size) for leaf in leaves]
    return (parts[0] if len(parts) == 1 else torch.cat(parts, 1)).float()


def _shrunk(images: Tensor, leaf: Leaf) -> Tensor:
    planes = (images.movedim(-1, -3) if leaf.channels_last else images).unsqueeze(1).flatten(1, -3)
    window = [math.ceil(side / _IMAGE_SIDE) for side in planes.shape[2:]]
    means = nn.functional.avg_pool2d(planes.float(), (window[0], window[1]), ceil_mode=True)
    return (means * (_IMAGE_LEVELS / 256)).flatten(1).long()
