"""Our batches in the clothes of other libraries, each imported when it is first needed."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gymnasium.vector import AutoresetMode

    from ...core.env import Env
    from .gymnasium import GymnasiumVectorEnv
    from .sb3 import SB3VecEnv


def to_sb3(env: Env, *, flatten: bool = False) -> SB3VecEnv:
    """A batch from `make` as a Stable-Baselines3 `VecEnv`, which reports episodes as its `Monitor` does.

    `flatten` gives `MlpPolicy` one float32 vector: the raw values of the observation's arrays, in order.
    """
    from .sb3 import SB3VecEnv

    return SB3VecEnv(env, flatten)


def to_gymnasium(env: Env, *, autoreset_mode: str | AutoresetMode = "SameStep") -> GymnasiumVectorEnv:
    """A batch from `make` as a Gymnasium `VectorEnv`, in the autoreset mode SameStep or Disabled."""
    from .gymnasium import GymnasiumVectorEnv

    return GymnasiumVectorEnv(env, autoreset_mode)
