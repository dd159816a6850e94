"""A control task that is seen only as an image. Run this file for the return of random actions.

python examples/pixel_task.py
"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

SIDE, DOT, SPEED, STEPS = 20, 4, 3.0, 20


class Chase(gym.Env):
    """Steer the red dot onto the green one, and stay. A step earns 1 there, falling to 0 half a side away."""

    observation_space = spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
    action_space = spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.dot, self.target = self.np_random.uniform(0, SIDE - DOT, (2, 2))
        self.time = 0
        return self.draw(), {}

    def step(self, action):
        self.dot = (self.dot + SPEED * action).clip(0, SIDE - DOT)
        self.time += 1
        closeness = max(0.0, 1 - 2 * np.hypot(*(self.dot - self.target)) / SIDE)
        return self.draw(), closeness, False, self.time == STEPS, {}

    def draw(self):
        image = np.zeros((SIDE, SIDE, 3), np.uint8)
        for channel, corner in enumerate((self.dot, self.target)):
            row, column = corner.round().astype(int)
            image[row : row + DOT, column : column + DOT, channel] = 255
        return image


def random_returns(episodes=100):
    env = Chase()
    env.action_space.seed(0)
    for seed in range(episodes):
        env.reset(seed=seed)
        yield sum(env.step(env.action_space.sample())[1] for _ in range(STEPS))


if __name__ == "__main__":
    returns = list(random_returns())
    print(f"Random actions: return {np.mean(returns):.2f} ± {np.std(returns):.2f} over 100 episodes")
