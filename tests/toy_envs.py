"""Tiny tasks whose right answers are known."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from scoutrl.core.spaces import GridCodes


class Constant(gym.Env):
    """Reward 1 at every step, and an end after `length` of them: a time limit, a termination or both."""

    observation_space = spaces.Box(-1, 1, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, length=5, terminate=False, truncate=True):
        self.length, self.terminate, self.truncate = length, terminate, truncate

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        ended = self.time >= self.length
        return self.observe(), 1.0, ended and self.terminate, ended and self.truncate, {}

    def observe(self):
        return np.zeros(1, np.float32)


class Counter(Constant):
    """The observation is the step number."""

    observation_space = spaces.Box(0, 100, (1,), np.float32)

    def observe(self):
        return np.array([self.time], np.float32)


class Corridor(Counter):
    """Reward 1 for getting 40 cells to the right within 60 steps, which chance never does."""

    observation_space = spaces.Box(-1.5, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        self.cell = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.time, self.cell = self.time + 1, self.cell + 2 * action - 1
        return self.observe(), float(self.cell == 40), self.cell == 40, self.time == 60, {}

    def observe(self):
        return np.array([self.cell / 40], np.float32)


class GoesBad(Constant):
    """After `healthy_steps`, one of its results is no longer finite."""

    def __init__(self, what="observation", healthy_steps=40):
        super().__init__()
        self.what, self.steps_left = what, healthy_steps

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.steps_left -= 1
        if self.steps_left < 0 and self.what == "exception":
            raise OSError("the motor is on fire")
        if self.steps_left < 0:
            obs, reward = (obs * np.nan, reward) if self.what == "observation" else (obs, np.inf)
        return obs, reward, *rest


class Film(Constant):
    """A picture whose brightness is the step number, counting from 1."""

    observation_space = spaces.Box(0, 255, (8, 10, 3), np.uint8)

    def observe(self):
        return np.full((8, 10, 3), self.time + 1, np.uint8)


class Forbidden(gym.Env):
    """Higher actions pay more, but which are legal is random and unseen. An illegal one is an error."""

    def __init__(self, source="info", sizes=(4,)):
        self.source, self.sizes = source, sizes
        self.action_space = spaces.Discrete(*sizes) if len(sizes) == 1 else spaces.MultiDiscrete(sizes)
        parts = {"action_mask": spaces.MultiBinary(sum(sizes))} if source == "observation" else {}
        self.observation_space = spaces.Dict(time=spaces.Discrete(4), **parts)
        if source == "method":
            self.action_masks = lambda: np.concatenate(self.masks)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe()

    def step(self, action):
        assert all(mask[choice] for mask, choice in zip(self.masks, np.ravel(action), strict=True)), "illegal"
        is_best = np.array_equal(np.ravel(action), [mask.nonzero()[0][-1] for mask in self.masks])
        self.time += 1
        observation, info = self.observe()
        return observation, is_best / 3, self.time == 3, False, info

    def observe(self):
        self.masks = tuple(np.int8(self.np_random.permutation(size) < 2) for size in self.sizes)
        if self.source == "observation":
            return {"time": self.time, "action_mask": np.concatenate(self.masks)}, {}
        mask = self.masks if len(self.sizes) > 1 else self.masks[0]
        return {"time": self.time}, {"action_mask": mask} if self.source == "info" else {}


def picture(cue):
    """Height, width, channels: a bright band at the top or at the bottom."""
    pixels = np.zeros((12, 16, 3), np.uint8)
    pixels[8 * cue : 8 * cue + 4] = 255
    return pixels


def image_space(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


OBSERVATIONS = {
    "box": (spaces.Box(990, 1010, (2,), np.float32), lambda cue: np.array([1000 + cue, 1000], np.float32)),
    "scalar": (spaces.Box(0, 1, (), np.float64), lambda cue: np.array(float(cue))),
    "discrete": (spaces.Discrete(3, start=5), lambda cue: 5 + 2 * cue),
    "large_discrete": (spaces.Discrete(500, start=-3), lambda cue: 496 * cue),
    "multi_discrete": (spaces.MultiDiscrete([2, 4], start=[0, -2]), lambda cue: np.array([1, cue - 2])),
    "multi_binary": (spaces.MultiBinary(3), lambda cue: np.array([0, cue, 1], np.int8)),
    "nested": (
        spaces.Dict(
            a=spaces.Dict(b=spaces.Box(-1, 1, (2,), np.float32)),
            c=spaces.Tuple((spaces.Discrete(3), spaces.Box(-1, 1, (1, 2), np.float32))),
        ),
        lambda cue: {"a": {"b": np.zeros(2, np.float32)}, "c": (cue, np.ones((1, 2), np.float32))},
    ),
    "one_key": (
        spaces.Dict(x=spaces.Box(990, 1010, (2,), np.float32)),
        lambda cue: {"x": np.array([1000 + cue, 1000], np.float32)},
    ),
    "image": (image_space(12, 16, 3), picture),
    "channels_first": (image_space(3, 12, 16), lambda cue: picture(cue).transpose(2, 0, 1).copy()),
    "grey": (image_space(12, 16), lambda cue: picture(cue)[..., 0].copy()),
    "cue_in_image": (
        spaces.Dict(camera=image_space(12, 16, 3), speed=spaces.Box(-1, 1, (1,), np.float32)),
        lambda cue: {"camera": picture(cue), "speed": np.zeros(1, np.float32)},
    ),
    "cue_beside_image": (
        spaces.Dict(camera=image_space(12, 16, 3), speed=spaces.Box(-1, 1, (1,), np.float32)),
        lambda cue: {"camera": picture(0), "speed": np.float32([2 * cue - 1])},
    ),
    "grid": (GridCodes(3, 3), lambda cue: np.full((3, 3, 3), cue, np.uint8)),
    # The two missions have the same words.
    "mission": (
        spaces.Dict(mission=spaces.Text(20), room=spaces.Discrete(2)),
        lambda cue: {"mission": ("red, not blue", "blue, not red")[cue], "room": 0},
    ),
    "sequence": (spaces.Sequence(spaces.Discrete(2)), lambda cue: (cue,)),
}
ACTIONS = {
    "box": (spaces.Box(2, 5, (1,), np.float32), ([2.5], [4.5])),
    "matrix": (spaces.Box(-1, 1, (2, 1), np.float64), ([[0.5], [-0.5]], [[-0.5], [0.5]])),
    "discrete": (spaces.Discrete(3, start=-1), (-1, 1)),
    "multi_discrete": (spaces.MultiDiscrete([2, 3], start=[1, -1]), ([1, 1], [2, -1])),
    "multi_binary": (spaces.MultiBinary(2), ([0, 1], [1, 0])),
    "unbounded": (spaces.Box(-np.inf, np.inf, (1,), np.float32), ([-0.5], [0.5])),
    "masked": (spaces.Discrete(3), (0, 2)),
    "tuple": (spaces.Tuple([spaces.Discrete(2)]), ((0,), (1,))),
}


class Match(gym.Env):
    """One step: see one of two cues, and answer with the action that belongs to it. The best return is 1."""

    def __init__(self, observations="box", actions="discrete"):
        self.observation_space, self.encode = OBSERVATIONS[observations]
        self.action_space, self.answers = ACTIONS[actions]
        self.info = {"action_mask": np.int8([1, 0, 1])} if actions == "masked" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return self.encode(self.cue), self.info

    def step(self, action):
        assert self.action_space.contains(action), action
        assert not self.info or self.info["action_mask"][action], action
        error = np.abs(np.asarray(action) - self.answers[self.cue]).mean()
        return self.encode(self.cue), float(1 - error), True, False, self.info


class BitFlip(gym.Env):
    """Flip one bit a step until all ten equal the goal's, which chance almost never achieves."""

    BITS = 10
    action_space = spaces.Discrete(BITS)
    observation_space = spaces.Dict(
        dict.fromkeys(
            ["observation", "achieved_goal", "desired_goal"], spaces.Box(-1, 1, (BITS,), np.float32)
        )
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.choice(np.float32([-1, 1]), (2, self.BITS))
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.bits[action] *= -1
        self.time += 1
        success = bool(self.compute_terminated(self.bits, self.goal, {}))
        return self.observe(), float(success), success, self.time == self.BITS, {"success": success}

    def observe(self):
        return {"observation": 0 * self.bits, "achieved_goal": self.bits.copy(), "desired_goal": self.goal}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.compute_terminated(achieved_goal, desired_goal, info).astype(np.float32)

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1)


class HiddenWage(gym.Env):
    """Each episode has one step, which pays the wage that was drawn for it. Only `info` shows that."""

    observation_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, terminate, action_space=None):
        self.terminate, self.action_space = terminate, action_space or gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wage = float(self.np_random.integers(2))
        return np.zeros(1, np.float32), {"wage": self.wage}

    def step(self, action):
        return np.zeros(1, np.float32), self.wage, self.terminate, not self.terminate, {"wage": self.wage}
