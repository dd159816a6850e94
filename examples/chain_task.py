"""A chain with a small reward near its start and the real one further away, on the other side.

scoutrl train env=examples.chain_task:Chain reward=explors num_envs=32 steps=3e5 algo.final_lr_fraction=1 \
  algo.rollout_steps=40 algo.minibatch_size=640 algo.epochs=4 algo.lr=2e-4 algo.entropy_weight=0.2
"""

import gymnasium as gym

LEFT, RIGHT, DISTRACTOR = 40, 20, -15
STEPS, SLIP = 40, 0.05


class Chain(gym.Env):
    """Action 1 moves right and 0 left, unless it slips. Only the goal is a success."""

    observation_space = gym.spaces.Discrete(LEFT + RIGHT + 1, start=-LEFT)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.time = 0
        return self.place, {"success": 0.0}

    def step(self, action):
        move = (1 if action else -1) * (-1 if self.np_random.random() < SLIP else 1)
        self.place, self.time = max(self.place + move, -LEFT), self.time + 1
        arrived = self.place == RIGHT
        reward = 1.0 if arrived else 0.01 * (self.place == DISTRACTOR)
        return self.place, reward, arrived, self.time == STEPS, {"success": float(arrived)}
