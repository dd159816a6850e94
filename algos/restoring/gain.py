"""What a trajectory has earned beyond an episode in which nothing happens."""

from typing import Any, NamedTuple

import numpy as np


def step_cost(rewards: np.ndarray) -> float:
    """What most of these steps of random play cost, where that is a constant; else 0."""
    median = float(np.median(rewards))
    return -median if median < 0 and np.mean(rewards == median) >= 0.5 else 0.0


class Gain(NamedTuple):
    """Without a step cost, a gain is a return. With one, ending early gains the cost of the steps left."""

    step_cost: float
    time_limit: int

    def of_step(self, reward: np.ndarray, terminated: np.ndarray, length: Any) -> np.ndarray:
        """`length` counts the episode's steps up to and including this one."""
        free_steps = 1 + terminated * np.maximum(self.time_limit - length, 0)
        gain: np.ndarray = reward.astype(np.float64) + self.step_cost * free_steps
        return gain
