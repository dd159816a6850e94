"""Tiny Gymnasium environments whose every value is known. They import no torch, so workers start fast."""

import os
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Counter(gym.Env):
    """Counts its steps and pays 1 for each. An action of 1 ends the episode, and so does `length`."""

    observation_space = spaces.Box(0, np.inf, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, length=3, ending="terminated"):
        self.length, self.ending = length, ending
        self.array = np.zeros(1, np.float32)  # reused, like `info`, as some real environments do
        self.info = {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.array[0] = 0
        self.info.clear()
        self.info.update(count=0, label="text")
        return self.array, self.info

    def step(self, action):
        self.array += 1
        count = int(self.array[0])
        over = count >= self.length
        self.info.update(count=count, pair=np.array([count, -count]), nested={"a": 1})
        if over or action == 1:
            self.info["is_success"] = over
        terminated = action == 1 or (over and self.ending != "truncated")
        return self.array, 1, terminated, over and self.ending != "terminated", self.info


class Declaring(Counter):
    def __init__(self, state_fields):
        super().__init__()
        self.state_fields = state_fields
        self.reads = 0

    def state_field_values(self):
        self.reads += 1
        return {"doubled": 2 * self.array[0], "live": self.array, "reads": self.reads}


class Sampler(gym.Env):
    """Observes samples of any space, and insists on actions exactly as its action space holds them."""

    def __init__(self, observation_space=None, action_space=None):
        self.observation_space = spaces.Discrete(2) if observation_space is None else observation_space
        self.action_space = spaces.Discrete(2) if action_space is None else action_space

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {"seed": -1 if seed is None else seed % 1_000_003}

    def step(self, action):
        space = self.action_space
        assert action.dtype == space.dtype and action.shape == space.shape and space.contains(action)
        return self.observe(), float(np.sum(action)), self.np_random.random() < 0.3, False, {}


class Faulty(Counter):
    """Goes wrong on the action 777, which a random agent all but never takes."""

    action_space = spaces.Discrete(10**9)

    def __init__(self, fault="raise", marker=None):
        super().__init__(length=5)
        self.fault, self.marker = fault, marker

    def step(self, action):
        observation, reward, *rest = super().step(0)
        if action != 777:
            return observation, reward, *rest
        if self.fault == "raise":
            raise KeyError("no such gear")
        if self.fault == "exit":
            os._exit(3)
        if self.fault == "hang":
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
            Path(self.marker).write_text(str(child.pid))
            time.sleep(60)
        observations = {"scalar": 1.0, "long": np.zeros(2), "none": None}
        return observations.get(self.fault, observation), [1, 2] if self.fault == "reward" else reward, *rest


class Goals(gym.Env):
    """`style` says how its goal functions treat a batch: rightly, with an error, or with a wrong answer."""

    observation_space = spaces.Dict(
        {key: spaces.Box(-9, 9, (2,)) for key in ("observation", "achieved_goal", "desired_goal")}
    )
    action_space = spaces.Discrete(2)

    def __init__(self, style="batched"):
        self.style = style

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        difference = np.abs(achieved_goal - desired_goal)
        if self.style == "single":
            return -float(difference[0]) - float(difference[1])
        return -(difference[0] + difference[1]) if self.style == "misleading" else -difference.sum(-1)


class Masked(Counter):
    """Shows `masks[count]` after `count` steps, by way of `source`, and ends at the last. None shows none."""

    def __init__(self, masks, source="info", action_space=None):
        super().__init__(length=len(masks) - 1)
        self.masks, self.source = masks, source
        self.action_space = spaces.Discrete(3) if action_space is None else action_space
        if source == "observation":
            mask_space = spaces.MultiBinary(len(masks[0]))
            self.observation_space = spaces.Dict(count=self.observation_space, action_mask=mask_space)
        if source == "method":
            self.action_masks = lambda: self.masks[int(self.array[0])]

    def show(self):
        count, mask = self.array.copy(), self.masks[int(self.array[0])]
        if self.source == "observation":
            return {"count": count, "action_mask": np.array(mask, np.int8)}, {}
        return count, {"action_mask": mask} if self.source == "info" and mask is not None else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show()

    def step(self, action):
        _, *outcome, _ = super().step(0)
        observation, info = self.show()
        return observation, *outcome, info


class Talker(Counter):
    """Says `lines[count]` after `count` steps, and ends at the last."""

    observation_space = spaces.Dict(count=Counter.observation_space, heard=spaces.Tuple([spaces.Text(9)]))

    def __init__(self, lines=("go left", "", "Now STOP!")):
        super().__init__(length=len(lines) - 1)
        self.lines = lines

    def show(self):
        return {"count": self.array.copy(), "heard": (self.lines[int(self.array[0])],)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show(), {}

    def step(self, action):
        _, *outcome, _ = super().step(0)
        return self.show(), *outcome, {}
