"""Between tensors and the NumPy batches of backends that follow Gymnasium's spaces."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from gymnasium import spaces
from torch import Tensor

from ..core.env import Field
from ..core.errors import ConfigError
from ..core.spaces import Leaf
from ..core.tree import Path, Tree, path_name


def space_tree(space: spaces.Space[Any], leaf: Callable[[Path], Any], path: Path = ()) -> Tree:
    """A tree shaped like `space` that holds `leaf(path)` for each of its arrays."""
    if isinstance(space, spaces.Dict):
        return {key: space_tree(branch, leaf, (*path, key)) for key, branch in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(space_tree(branch, leaf, (*path, key)) for key, branch in enumerate(space.spaces))
    return leaf(path)


def observation_fields(leaves: Iterable[Leaf]) -> dict[str, tuple[Path, Field]]:
    """A field for each array of an observation: `obs`, `goal`, `arm_angle` (nested), `obs_0` (in a tuple)."""
    fields: dict[str, tuple[Path, Field]] = {}
    for leaf in leaves:
        parts = leaf.path if leaf.path and isinstance(leaf.path[0], str) else ("obs", *leaf.path)
        description = path_name(leaf.path) if leaf.path else "The observation"
        fields.setdefault("_".join(map(str, parts)), (leaf.path, Field(description, leaf.shape)))
    return fields


class ActionConverter:
    """Turns a tensor of actions into an array with the dtype and shape of the space."""

    def __init__(self, space: spaces.Space[Any], num_envs: int) -> None:
        if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            raise ConfigError(
                f"The action space is a {type(space).__name__}, which is not supported. Use Box, Discrete, "
                "MultiDiscrete or MultiBinary, or convert it with a Gymnasium ActionWrapper."
            )
        self._space = space
        self._shape = (num_envs, *(space.shape or ()))
        self._dtype = np.dtype(space.dtype)

    def __call__(self, actions: Tensor) -> np.ndarray:
        array = actions.numpy(force=True)
        if array.shape != self._shape:
            if (
                array.shape[:1] != self._shape[:1]
                or array.squeeze().shape != np.empty(self._shape).squeeze().shape
            ):
                raise ConfigError(f"actions must have shape {self._shape}, got {array.shape}.")
            array = array.reshape(self._shape)
        if array.dtype == self._dtype:
            return array
        if array.dtype.kind == "f" and self._dtype.kind != "f":
            return np.rint(array).astype(self._dtype)
        converted = array.astype(self._dtype)
        if array.dtype == np.float32 and isinstance(self._space, spaces.Box):
            # A float64 bound such as 0.1 lies outside the space once it has been through float32.
            with np.errstate(over="ignore"):
                for bound in (self._space.low, self._space.high):
                    np.copyto(converted, bound, where=array == bound.astype(np.float32))
        return converted
