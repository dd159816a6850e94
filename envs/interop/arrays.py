"""Copies of a batch's tensors as NumPy arrays, which their receiver may keep."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from ...core.env import Env, Step
from ...core.errors import ConfigError
from ...core.tree import Tree


def require_batch(env: object, function: str) -> None:
    if not isinstance(env, Env):
        raise ConfigError(f"{function} takes a batch from scoutrl.envs.make, got {env!r}.")


def view(values: Tensor) -> np.ndarray:
    """Valid until the next step. `force` is slow, so only a GPU's tensors get it."""
    return values.numpy() if values.is_cpu else values.numpy(force=True)


def to_array(values: Tensor) -> np.ndarray:
    return view(values).copy()


def to_arrays(space: spaces.Space[Any], obs: Tree, rows: np.ndarray | slice = slice(None)) -> Any:
    """Some rows of a batch of observations, in the dtypes of `space`."""
    if isinstance(space, spaces.Dict):
        return {key: to_arrays(branch, obs[key], rows) for key, branch in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(to_arrays(branch, obs[key], rows) for key, branch in enumerate(space.spaces))
    return view(obs)[rows].astype(space.dtype)


def step_with(env: Env, actions: Any) -> Step:
    step = env.step(torch.from_numpy(np.array(actions)).to(env.device))
    env.check()
    return step


def successes(step: Step) -> np.ndarray | None:
    """Bools, one for each environment; None where the task does not say."""
    if "success" not in step.fields:
        return None
    return np.asarray((view(step.fields["success"]).reshape(len(step.reward), -1) > 0).all(axis=1))
