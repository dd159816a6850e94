"""A task that only a policy with memory can solve.

scoutrl train env=examples.memory_task:Cue algo.memory=gru steps=5e4
scoutrl train env=examples.memory_task:Cue steps=5e4
"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Cue(gym.Env):
    """One of two cues shows only at first. Naming it `delay` steps later earns 1; a guess gets 0.5."""

    observation_space = spaces.Box(-1, 1, (2,), np.float32)  # the cue, and whether to answer now
    action_space = spaces.Discrete(2)

    def __init__(self, delay=10):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return np.float32([2 * self.cue - 1, 0]), {"success": False}

    def step(self, action):
        answered = self.time == self.delay
        correct = bool(answered and action == self.cue)
        self.time += 1
        return np.float32([0, self.time == self.delay]), float(correct), answered, False, {"success": correct}
