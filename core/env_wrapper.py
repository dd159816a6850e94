"""The base of what a learner puts between an environment and its collector."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from .env import Env, Seed, Step
from .tree import Tree


class EnvWrapper(Env):
    """`env`, with the methods that a subclass overrides. Those run in Python, so no CUDA graph holds it."""

    def __init__(self, env: Env) -> None:
        vars(self).update({name: getattr(env, name) for name in Env.__annotations__})
        self.capturable = self.can_restore = False
        self.env = env

    def reset(self, seed: Seed | None = None) -> Tree:
        self.env.was_borrowed = False
        return self.env.reset(seed)

    def step(self, actions: Tensor) -> Step:
        return self.env.step(actions)

    def current_fields(self) -> Mapping[str, Tensor]:
        return self.env.current_fields()

    def render(self, index: int = 0) -> np.ndarray:
        return self.env.render(index)

    def check(self) -> None:
        self.env.check()

    def state_dict(self) -> dict[str, Any] | None:
        return self.env.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> Tree:
        return self.env.load_state_dict(state)
