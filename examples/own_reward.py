"""Your own reward, which asks for more than the task does: balance the pole at a chosen place.

python examples/own_reward.py [steps]
scoutrl train env=CartPole-v1 reward._target_=examples.own_reward.Park reward.place=-1
"""

import sys

import gymnasium as gym

from scoutrl.algos import PPO
from scoutrl.rewards import Reward

TASK = "CartPole-v1"


class Park(Reward):
    """Gives 1 a step while the cart rests at `place`, and less further away, beside the task's own reward."""

    fields = ("cart_position", "cart_velocity")  # `scoutrl list env=CartPole-v1` shows what there is

    def __init__(self, place=1.0, weight=3.0):
        super().__init__(weight)
        self.place = place  # kept under its own name, so the run records it

    def score(self, batch):
        state = batch.next_fields
        heading_for = state["cart_position"] + state["cart_velocity"]  # a second ahead, so it brakes in time
        return (-(heading_for - self.place).abs()).exp()


def play(policy):
    """The length of one episode, and where the cart is at its end."""
    env, steps, ended = gym.make(TASK), 0, False
    observation, _ = env.reset(seed=0)
    policy.reset()
    while not ended:
        observation, _, terminated, truncated, _ = env.step(policy.act(observation))
        steps, ended = steps + 1, terminated or truncated
    return steps, observation[0]


def main(steps: int = 100_000):
    results = {}
    for place in (-1.0, 1.0):
        agent = PPO(TASK, reward=Park(place), seed=0, device="cpu")
        agent.learn(steps)
        length, position = results[place] = play(agent.policy)
        print(f"Asked for {place:+.0f} m: at {position:+.2f} m after {length} steps")
    return results


if __name__ == "__main__":
    main(*(int(float(steps)) for steps in sys.argv[1:2]))
