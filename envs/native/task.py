"""The description of a native task: three plain functions over the arrays of one instance."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from ...core.env import Field

Array: TypeAlias = np.ndarray

FOLDER = Path(__file__).parent
"""Where the built-in tasks are, and the code that runs every task."""


@dataclass(frozen=True)
class StateField:
    """A named field, and the torch operations that read it from states of shape (num_envs, state_size)."""

    description: str
    read: Callable[[Tensor], Tensor]
    """Must keep to static shapes and stay on the device, so that a CUDA graph can hold it."""
    shape: tuple[int, ...] = ()

    @property
    def field(self) -> Field:
        return Field(self.description, self.shape)


@dataclass(frozen=True, kw_only=True)
class Task:
    """What `NativeEnv` compiles for the CPU and for CUDA.

    `reset`, `step` and `observe`, and all that they call, are marked `numba.extending.register_jitable`.
    They cannot allocate, so scratch space is part of the state. Their `rng` is for the functions in `.rng`.
    """

    name: str
    reset: Callable[[Array, Any, Array], None]
    """`reset(state, params, rng)` overwrites the state with the start of an episode."""
    step: Callable[[Array, Any, int, Any, Array], tuple[float, bool]]
    """`step(state, action, step_count, params, rng)` advances the state and returns (reward, terminated).

    A Discrete action is an integer inside its space; a Box action is a flat float32 array, not clipped.
    `step_count` is 1 on the first step of an episode.
    """
    observe: Callable[[Array, Any, tuple[Array, ...]], None]
    """`observe(state, params, obs)` fills one flat array for each leaf of the space, in the space's order."""
    observation_space: gym.Space[Any]
    action_space: gym.spaces.Discrete | gym.spaces.Box
    state_size: int
    state_dtype: torch.dtype = torch.float64
    params: tuple[Any, ...] = ()
    """Numbers shared by all instances, best as a NamedTuple. Other values need no recompiling."""
    max_episode_steps: int | None = None
    fields: Mapping[str, StateField] = field(default_factory=dict)
    render: Callable[[Array], Array] | None = None
    """`render(state)` draws one instance, in ordinary Python."""
    render_batch: Callable[[Array, int], Array] | None = None
    """`render_batch(states, size)` draws many at once, as uint8 of shape (len(states), size, size, 3)."""
    render_fps: float = 30.0
    sources: tuple[Path, ...] = ()
    """Further files or folders of Python whose changes must void cached kernels."""

    @property
    def is_built_in(self) -> bool:
        functions = self.reset, self.step, self.observe
        return all(str(function.__module__).startswith(f"{__package__}.") for function in functions)
