"""PPO on Taxi-v4 with its action masks, while the environment itself counts illegal actions.

python examples/action_masks.py [steps] [run_dir]
"""

import sys
from collections import Counter

import gymnasium as gym

from scoutrl.algos import PPO, evaluate

TASK = "Taxi-v4"


class Refereed(gym.Wrapper):
    """Judges each action by the mask that Taxi gave last. No wrapper is needed to use the masks."""

    def __init__(self, counts):
        super().__init__(gym.make(TASK))
        self.counts = counts

    def reset(self, **arguments):
        observation, self.info = self.env.reset(**arguments)
        return observation, self.info

    def step(self, action):
        self.counts["legal" if self.info["action_mask"][action] else "illegal"] += 1
        *results, self.info = self.env.step(action)
        return *results, self.info


def main(steps=None, run_dir=None):
    training, testing = Counter(), Counter()
    agent = PPO(lambda: Refereed(training), seed=0, run_dir=run_dir)
    agent.learn(steps and float(steps), eval_episodes=0)
    print(evaluation := evaluate(agent.policy, lambda: Refereed(testing), episodes=100))
    for phase, counts in (("Training", training), ("Evaluation", testing)):
        print(f"{phase}: {counts['illegal']} of {counts.total():,} actions were illegal")
    return evaluation, training, testing


if __name__ == "__main__":
    main(*sys.argv[1:3])
