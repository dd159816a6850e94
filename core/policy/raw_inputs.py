"""From what a plain Gymnasium environment returns to checked tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import ConfigError
from ..spaces import Leaf, tensor_dtype
from ..tree import Tree, path_name, tree_from_items, tree_get
from ..words import VOCABULARY_SIZE, encode_words


def observation_tensors(
    observation: Any, leaves: Sequence[Leaf], device: torch.device, *, batched: bool
) -> Tree:
    """The parts of `observation` that `leaves` name, with a batch axis even if it has none."""
    arrays = [_checked(_values(observation, leaf), leaf, batched) for leaf in leaves]
    return tree_from_items(
        (leaf.path, torch.tensor(array, dtype=tensor_dtype(leaf.dtype), device=device))
        for leaf, array in zip(leaves, arrays, strict=True)
    )


def is_batched(observation: Any, leaf: Leaf) -> bool:
    return _values(observation, leaf).ndim > len(leaf.shape)


def mask_tensor(mask: Any, sizes: Sequence[int], rows: int, device: torch.device) -> Tensor:
    """Bool, shape (rows, choices). Gymnasium's tuple of one mask for each part is joined."""
    if not sizes:
        raise ConfigError("This policy's actions are continuous, so it takes no action_mask.")
    try:
        legal = _flat_mask(mask) != 0
    except (TypeError, ValueError):
        raise ConfigError(f"action_mask must be an array of 0 and 1, got {mask!r}.") from None
    if legal.size != rows * sum(sizes):
        raise ConfigError(
            f"action_mask must have one entry for each of {sum(sizes)} choices, got {legal.shape}."
        )
    legal = legal.reshape(rows, -1)
    if not all(part.any(1).all() for part in np.split(legal, np.cumsum(sizes)[:-1], 1)):
        raise ConfigError("action_mask allows no action.")
    return torch.tensor(legal, device=device)


def _flat_mask(mask: Any) -> np.ndarray:
    if isinstance(mask, tuple | list) and mask and not np.isscalar(mask[0]):
        return np.concatenate([np.atleast_1d(_flat_mask(part)) for part in mask], -1)
    return np.asarray(mask.cpu().numpy() if isinstance(mask, Tensor) else mask, np.float32)


def _values(observation: Any, leaf: Leaf) -> np.ndarray:
    try:
        found = tree_get(observation, leaf.path)
        if leaf.kind == "text" and isinstance(found, str):
            found = encode_words(found, leaf.size)
        elif leaf.kind == "text" and isinstance(found[0], str):
            found = [encode_words(text, leaf.size) for text in found]
        return np.array(
            found.detach().cpu().numpy() if isinstance(found, Tensor) else found, dtype=np.float64
        )
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise ConfigError(
            f"The policy needs {path_name(leaf.path)}, of shape {leaf.shape}, and this "
            f"{type(observation).__name__} does not hold it. Pass one observation, without the info that "
            "reset() returns beside it."
        ) from error


def _checked(values: np.ndarray, leaf: Leaf, batched: bool) -> np.ndarray:
    name, shape = path_name(leaf.path), values.shape[1:] if batched else values.shape
    if shape != leaf.shape:
        hint = " For batches, use predict or act_batch." if shape[1:] == leaf.shape else ""
        raise ConfigError(f"{name} must have shape {leaf.shape}, got {shape}.{hint}")
    if not np.isfinite(values).all():
        raise ConfigError(f"{name} holds a value that is not finite.")
    if leaf.kind == "image" and not _whole_and_below(values, 256):
        # Pixels scaled to [0, 1] would otherwise be cast to a black image.
        raise ConfigError(f"{name} must hold whole numbers from 0 to 255, as the images of training did.")
    if leaf.kind == "text" and not _whole_and_below(values, VOCABULARY_SIZE):
        raise ConfigError(f"{name} must be a string.")
    if leaf.sizes:
        codes = values.reshape(-1, leaf.size) - leaf.starts
        if ((codes < 0) | (codes >= leaf.sizes)).any():
            raise ConfigError(f"{name} holds a value outside the space that the policy was trained on.")
    return values if batched else values[None]


def _whole_and_below(values: np.ndarray, limit: int) -> bool:
    return np.array_equal(values, values.clip(0, limit - 1).round())
