"""Your own Gymnasium environment, with action masks and a named field, trained with PPO.

python examples/own_environment.py [steps]
scoutrl check env=examples.own_environment:Delivery
"""

import sys

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from scoutrl.algos import PPO, evaluate

SIZE = 5
MOVES = np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])


class Delivery(gym.Env):
    """Walk to an address on a small grid. Only arriving is rewarded."""

    observation_space = spaces.Dict({key: spaces.Box(0, SIZE - 1, (2,)) for key in ("courier", "address")})
    action_space = spaces.Discrete(len(MOVES))

    def __init__(self, time_limit=12):  # env_kwargs can change it
        self.time_limit = time_limit
        self.state_fields = {"distance": "Moves still needed to reach the address"}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)  # seeds self.np_random
        cells = self.np_random.choice(SIZE * SIZE, 2, replace=False)
        self.courier, self.address = np.column_stack(np.divmod(cells, SIZE))
        self.moves = 0
        return self.observe(), {"success": False}

    def step(self, action):
        self.courier = self.courier + MOVES[action]
        self.moves += 1
        arrived = np.array_equal(self.courier, self.address)
        return self.observe(), float(arrived), arrived, self.moves >= self.time_limit, {"success": arrived}

    def observe(self):
        return {"courier": self.courier.astype(np.float32), "address": self.address.astype(np.float32)}

    def action_masks(self):
        """Moves that would leave the grid are never chosen."""
        cells = self.courier + MOVES
        return ((cells >= 0) & (cells < SIZE)).all(axis=1)

    def state_field_values(self):
        return {"distance": np.abs(self.address - self.courier).sum()}


def main(steps: int = 16_000):
    agent = PPO(Delivery, PPO.Config(lr=3e-3, gamma=0.9, rollout_steps=32), num_envs=16, seed=0)
    print("Before training:", evaluate(agent.policy, Delivery))
    agent.learn(steps)
    print("After training: ", evaluation := evaluate(agent.policy, Delivery))
    return evaluation


if __name__ == "__main__":
    main(*(int(float(steps)) for steps in sys.argv[1:2]))
