"""Showing a policy the latest few images at once."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import torch
from gymnasium import spaces
from torch import Tensor

from ..errors import ConfigError
from ..spaces import Leaf
from ..tree import Path, Tree, tree_get, tree_replaced


class FrameStack:
    """Gives each image a new first axis of `depth` frames, oldest first, black before the episode."""

    def __init__(self, leaves: Sequence[Leaf], depth: int) -> None:
        self.depth = depth
        self.images = [leaf for leaf in leaves if leaf.kind == "image" and depth > 1]
        if depth > 1 and not self.images:
            raise ConfigError(
                "algo.frame_stack stacks images, and there are none. PPO has algo.memory instead."
            )

    def blank(self, envs: int, device: torch.device) -> tuple[Tensor, ...]:
        shapes = [(envs, self.depth, *leaf.shape) for leaf in self.images]
        return tuple(torch.zeros(shape, dtype=torch.uint8, device=device) for shape in shapes)

    def stacks(self, stacked_obs: Tree) -> tuple[Tensor, ...]:
        return tuple(tree_get(stacked_obs, leaf.path) for leaf in self.images)

    def push(self, stacks: Sequence[Tensor], obs: Tree, starts: Tensor | None = None) -> Tree:
        """`obs` with each image on the end of its stack. Rows in `starts` forget their older frames."""
        for leaf, stack in zip(self.images, stacks, strict=True):
            older = (
                stack[:, 1:] if starts is None else stack[:, 1:] * ~starts.view(-1, *[1] * (stack.ndim - 1))
            )
            obs = tree_replaced(obs, leaf.path, torch.cat([older, tree_get(obs, leaf.path).unsqueeze(1)], 1))
        return obs

    def space(self, space: gym.Space[Any], path: Path = ()) -> gym.Space[Any]:
        """The space of stacked observations."""
        if isinstance(space, spaces.Dict):
            return spaces.Dict([(key, self.space(branch, (*path, key))) for key, branch in space.items()])
        if isinstance(space, spaces.Tuple):
            return spaces.Tuple(self.space(branch, (*path, index)) for index, branch in enumerate(space))
        is_stacked = any(leaf.path == path for leaf in self.images)
        return gym.vector.utils.batch_space(space, self.depth) if is_stacked else space
