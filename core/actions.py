"""The boundary between a policy's actions and an environment's."""

import math
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from .errors import ConfigError
from .spaces import categories, tensor_dtype

_UNBOUNDED = 1e30  # some environments write float32's largest value for "no bound"


@dataclass(frozen=True)
class ActionSpec:
    """An action space as plain values: bounds if it is continuous, else the choices of each part."""

    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    sizes: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()

    @classmethod
    def of(cls, space: gym.Space[Any]) -> "ActionSpec":
        shape, dtype = tuple(map(int, space.shape or ())), str(space.dtype)
        if isinstance(space, spaces.Box):
            return cls(shape, dtype, tuple(map(float, space.low.flat)), tuple(map(float, space.high.flat)))
        if isinstance(space, spaces.MultiBinary):
            return cls(shape, dtype, sizes=(2,) * math.prod(shape), starts=(0,) * math.prod(shape))
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes, starts = categories(space, "The action space")
            return cls(shape, dtype, sizes=sizes, starts=starts)
        raise ConfigError(
            f"The action space is a {type(space).__name__}, which is not supported. "
            "Use Box, Discrete, MultiDiscrete or MultiBinary."
        )

    def matches(self, other: "ActionSpec") -> bool:
        """In any dtype, and with bounds as exact as the printed ones of an imported agent."""
        if (self.shape, self.sizes, self.starts) != (other.shape, other.sizes, other.starts):
            return False
        return np.allclose(self.low + self.high, other.low + other.high, rtol=1e-6, atol=1e-8)

    @property
    def continuous(self) -> bool:
        return not self.sizes

    @property
    def bounded(self) -> bool:
        return all(abs(bound) < _UNBOUNDED for bound in self.low + self.high)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class ActionScaler(nn.Module):
    """Policies act with shape (batch, size): in [-1, 1] if bounded, and with choices counted from 0."""

    offset: Tensor
    scale: Tensor
    low: Tensor
    high: Tensor
    choices: Tensor

    def __init__(self, spec: ActionSpec) -> None:
        super().__init__()
        self.spec = spec
        self.dtype = tensor_dtype(spec.dtype)
        if not spec.continuous:
            self.register_buffer("offset", torch.tensor(spec.starts), persistent=False)
            self.register_buffer("choices", torch.tensor(spec.sizes), persistent=False)
            return
        low, high = np.array(spec.low), np.array(spec.high)
        bounded = (np.abs(low) < _UNBOUNDED) & (np.abs(high) < _UNBOUNDED)
        # A one-sided bound far from zero would clip every action, so they start from it.
        origin = np.where(low >= 1, low, np.where(high <= -1, high, 0.0))
        lowest, highest = np.where(bounded, low, origin - 1), np.where(bounded, high, origin + 1)
        precision = torch.float32 if self.dtype == torch.float32 else torch.float64
        constants = {
            "offset": (highest + lowest) / 2,
            "scale": (highest - lowest) / 2,
            "low": low,
            "high": high,
        }
        for name, values in constants.items():
            is_saved = name in ("offset", "scale") and not spec.bounded
            self.register_buffer(name, torch.tensor(values, dtype=precision), persistent=is_saved)

    def fit(self, actions: Tensor) -> None:
        """Where the space has no bounds to give a unit, take the range of these logged actions."""
        if self.spec.bounded:
            return
        lowest, highest = actions.reshape(-1, self.spec.size).to(self.offset).aminmax(dim=0)
        is_open = self._is_open()
        self.offset.copy_(torch.where(is_open, (highest + lowest) / 2, self.offset))
        self.scale.copy_(torch.where(is_open & (highest > lowest), (highest - lowest) / 2, self.scale))

    def forward(self, action: Tensor) -> Tensor:
        """The environment's action, always inside its space."""
        if self.spec.continuous:
            action = torch.addcmul(self.offset, self.scale, action).clamp(self.low, self.high)
            if not self.dtype.is_floating_point:
                action = action.round()
        else:
            action = action + self.offset
        return action.to(self.dtype).reshape(-1, *self.spec.shape)

    def invert(self, action: Tensor) -> Tensor:
        """The policy's form of actions that an environment received."""
        action = action.reshape(-1, self.spec.size) - self.offset
        if not self.spec.continuous:
            return action.long()
        return (action / self.scale.clamp(min=1e-30)).float()  # bounds may coincide

    def uniform(self, count: int, generator: torch.Generator) -> Tensor:
        """Uniformly random actions, in the policy's form."""
        shares = torch.rand(count, self.spec.size, generator=generator, device=self.offset.device)
        return 2 * shares - 1 if self.spec.continuous else (shares * self.choices).long()

    def _is_open(self) -> Tensor:
        return (self.low.abs() >= _UNBOUNDED) | (self.high.abs() >= _UNBOUNDED)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        if not self.spec.bounded:  # format 1 left unbounded actions as the network gave them
            state_dict.setdefault(f"{prefix}offset", self.offset.masked_fill(self._is_open(), 0))
            state_dict.setdefault(f"{prefix}scale", self.scale.masked_fill(self._is_open(), 1))
        super()._load_from_state_dict(state_dict, prefix, *rest)
