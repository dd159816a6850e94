"""The arrays that a native task's kernel works on."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import torch
from gymnasium import spaces
from torch import Tensor

from ...core.spaces import observation_leaves, tensor_dtype
from ...core.tree import Tree
from .task import Task


class Batch(NamedTuple):
    """Those in `OF_ENVIRONMENTS` have a row for each instance. The others may hold several steps of all."""

    state: Any
    rng: Any
    step_count: Any
    final_state: Any
    """Written only where an episode ends."""
    action: Any
    reward: Any
    terminated: Any
    truncated: Any
    ended: Any
    final_step_count: Any
    successors: Any
    """The state after each step, and in `restarts` after each reset. They have no columns unless wanted."""
    restarts: Any


OF_ENVIRONMENTS = Batch._fields[:4]

Leaves: TypeAlias = tuple[Any, ...]
"""Observations: an array of shape (rows, size) for each leaf of the space."""

Buffers: TypeAlias = tuple[Batch, Leaves, Leaves]
"""The batch, `obs` and `final_obs`."""


def allocate(
    task: Task, num_envs: int, device: torch.device | str, *, steps: int = 1, keeps_states: bool = False
) -> Buffers:
    def zeros(dtype: torch.dtype, *shape: int, rows: int = steps * num_envs) -> Tensor:
        return torch.zeros(rows, *shape, dtype=dtype, device=device)

    def observations() -> Leaves:
        leaves = observation_leaves(task.observation_space)
        return tuple(zeros(tensor_dtype(leaf.dtype), leaf.size) for leaf in leaves)

    discrete = isinstance(task.action_space, spaces.Discrete)
    batch = Batch(
        state=zeros(task.state_dtype, task.state_size, rows=num_envs),
        rng=zeros(torch.int64, 1, rows=num_envs),
        step_count=zeros(torch.int64, rows=num_envs),
        final_state=zeros(task.state_dtype, task.state_size, rows=num_envs),
        action=zeros(torch.int64) if discrete else zeros(torch.float32, spaces.flatdim(task.action_space)),
        reward=zeros(torch.float32),
        terminated=zeros(torch.bool),
        truncated=zeros(torch.bool),
        ended=zeros(torch.bool),
        final_step_count=zeros(torch.int64),
        successors=zeros(task.state_dtype, task.state_size * keeps_states),
        restarts=zeros(task.state_dtype, task.state_size * keeps_states),
    )
    return batch, observations(), observations()


def views(buffers: Buffers, view: Callable[[Tensor], Any]) -> Buffers:
    batch, obs, final_obs = buffers
    return Batch(*map(view, batch)), tuple(map(view, obs)), tuple(map(view, final_obs))


def shape_like(space: spaces.Space[Any], flat: Iterator[Tensor]) -> Tree:
    """Views of the kernel's flat arrays, nested and shaped like `space`."""
    if isinstance(space, spaces.Dict):
        return {key: shape_like(branch, flat) for key, branch in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(shape_like(branch, flat) for branch in space.spaces)
    return next(flat).view(-1, *(space.shape or ()))
