"""Between tensors and the NumPy batches of backends that follow Gymnasium's spaces."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from ..core.env import ACTION_MASK, Field, Seed, Step, TrueStep
from ..core.errors import ConfigError
from ..core.seeding import instance_seeds
from ..core.spaces import Leaf, Words, tensor_dtype, words_kept
from ..core.tree import Path, Tree, tree_get
from .layout import BlockLayout


def small_seeds(seed: Seed, count: int) -> list[int]:
    """A seed for each environment that fits a 32-bit integer, which is all that many simulators take."""
    return [int(value) % 2**31 for value in instance_seeds(seed, count)]


def with_words(space: spaces.Space[Any]) -> spaces.Space[Any]:
    """`space` with each `Text` replaced by enough `Words` for its longest string."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, with_words(branch)) for key, branch in space.spaces.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([with_words(branch) for branch in space.spaces])
    return Words(words_kept(space.max_length)) if isinstance(space, spaces.Text) else space


def text_paths(space: spaces.Space[Any], leaves: Iterable[Leaf]) -> frozenset[Path]:
    return frozenset(leaf.path for leaf in leaves if isinstance(tree_get(space, leaf.path), spaces.Text))


def mask_field(size: int) -> dict[str, Field]:
    return {ACTION_MASK: Field("1 for each legal action, else 0", (size,))}


def step_layout(
    leaves: Iterable[Leaf],
    action_space: spaces.Space[Any],
    num_envs: int,
    mask_size: int = 0,
    true_steps: bool = False,
) -> BlockLayout:
    arrays: dict[Hashable, tuple[tuple[int, ...], str]] = {
        (name, leaf.path): (leaf.shape, str(tensor_dtype(leaf.dtype)).removeprefix("torch."))
        for leaf in leaves
        for name in ("obs", "final_obs")
    }
    arrays |= {"reward": ((), "float32"), "terminated": ((), "bool"), "truncated": ((), "bool")}
    arrays["action"] = (action_space.shape or (), str(action_space.dtype))
    arrays["busy"] = ((), "bool")
    if true_steps:
        arrays |= {"true_reward": ((), "float64"), "true_ended": ((), "bool"), "true_length": ((), "float64")}
    if mask_size:  # the two fields, and what the step shows
        arrays |= dict.fromkeys(("mask", "final_mask"), ((mask_size,), "float32"))
        arrays["legal"] = ((mask_size,), "bool")
    return BlockLayout(num_envs, arrays)


class StepBlock:
    """NumPy arrays to write a step into, and the one `Step` that shows them as tensors on the device."""

    def __init__(
        self,
        layout: BlockLayout,
        space: spaces.Space[Any],
        fields: Mapping[str, Tensor],
        device: torch.device,
        memory: Any = None,
    ) -> None:
        memory = np.zeros(layout.size, np.uint8) if memory is None else memory
        self.arrays = layout.views(memory)
        self._on_host = torch.frombuffer(memory, dtype=torch.uint8)
        self._on_device = self._on_host.to(device)
        self._layout, tensor = layout, self.tensor
        true_step = (tensor(f"true_{name}") for name in TrueStep._fields)
        self.step = Step(
            obs=_space_tree(space, lambda path: tensor(("obs", path))),
            final_obs=_space_tree(space, lambda path: tensor(("final_obs", path))),
            reward=tensor("reward"),
            terminated=tensor("terminated"),
            truncated=tensor("truncated"),
            fields=fields,
            action_mask=tensor("legal") if "legal" in layout.slots else None,
            beneath_wrappers=TrueStep(*true_step) if "true_reward" in layout.slots else None,
        )

    def tensor(self, key: Hashable) -> Tensor:
        slot = self._layout.slots[key]
        return self._on_device[slot.start : slot.stop].view(tensor_dtype(slot.dtype)).view(slot.shape)

    def publish(self) -> Step:
        if self.step.action_mask is not None:
            np.not_equal(self.arrays["mask"], 0, out=self.arrays["legal"])
        if self._on_device is not self._on_host:
            self._on_device.copy_(self._on_host)
        return self.step


def _space_tree(space: spaces.Space[Any], leaf: Callable[[Path], Any], path: Path = ()) -> Tree:
    """A tree shaped like `space` that holds `leaf(path)` for each of its arrays."""
    if isinstance(space, spaces.Dict):
        return {key: _space_tree(branch, leaf, (*path, key)) for key, branch in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_space_tree(branch, leaf, (*path, key)) for key, branch in enumerate(space.spaces))
    return leaf(path)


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
            if array.shape[:1] != self._shape[:1] or _long_axes(array.shape) != _long_axes(self._shape):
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


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]
