"""What a reward takes to be the state: the observation, named fields, or both."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from ...core.reward import RewardContext
from ...core.spaces import observation_leaves
from ...core.transition import Transition
from ...core.tree import Tree

OBSERVATION = "obs"
"""Among a reward's `fields`, this stands for the whole observation, on every backend."""


def stored_fields(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(name for name in names if name != OBSERVATION)


class StateView:
    """Picks `names` out of transitions, as one tree with the space `space`. No names mean the observation."""

    def __init__(self, names: Sequence[str], context: RewardContext) -> None:
        self.names = tuple(dict.fromkeys(names)) or (OBSERVATION,)
        parts = [
            context.observation_space
            if name == OBSERVATION
            else spaces.Box(-np.inf, np.inf, context.fields[name].shape, np.float32)
            for name in self.names
        ]
        self.space = spaces.Dict(list(zip(self.names, parts, strict=True)))
        self.leaves = observation_leaves(self.space)

    def before(self, batch: Transition) -> Tree:
        return {name: batch.obs if name == OBSERVATION else batch.fields[name] for name in self.names}

    def after(self, batch: Transition) -> Tree:
        return {
            name: batch.next_obs if name == OBSERVATION else batch.next_fields[name] for name in self.names
        }
