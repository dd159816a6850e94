"""A task that is learned in a moment, and a model that says what it is told to."""

import gymnasium as gym
import numpy as np

from scoutrl.rewards.llm import Reply


class Slider(gym.Env):
    """A point on a line, for ten steps. Its own reward is the speed to the right."""

    observation_space = gym.spaces.Box(-2, 2, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))
    state_fields = {"x": "Position; right is positive (m)", "speed": "Speed (m/s)"}  # noqa: RUF012

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.speed, self.time = self.np_random.uniform(-0.1, 0.1), 0.0, 0
        return np.float32([self.x]), {}

    def step(self, action):
        self.speed, self.time = float(action[0]), self.time + 1
        self.x += 0.1 * self.speed
        return np.float32([self.x]), self.speed, False, self.time == 10, {}

    def state_field_values(self):
        return {"x": self.x, "speed": self.speed}


class Scripted:
    def __init__(self, *replies):
        self.replies, self.asked = list(replies), []

    def complete(self, messages, *, seed=0):
        self.asked.append(list(messages))
        reply = self.replies.pop(0)
        if isinstance(reply, BaseException):
            raise reply
        return reply if isinstance(reply, Reply) else Reply(reply, False, 100, 10)

    def settings(self):
        return {"name": "scripted"}


def program(expression, function="reward"):
    return f"Here it is.\n```python\ndef {function}(s, prev):\n    return {expression}\n```\nGood luck."
