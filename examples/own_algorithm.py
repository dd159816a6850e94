"""Your own algorithm: REINFORCE. Logging, evaluation, checkpoints and rewards come from `Agent`.

python examples/own_algorithm.py [steps]
scoutrl train env=CartPole-v1 algo._target_=examples.own_algorithm.Reinforce num_envs=32 steps=2e5
"""

import sys
from dataclasses import dataclass

import torch

from scoutrl.algos import Agent, evaluate


class Reinforce(Agent):
    """Makes each action likelier in proportion to the return that followed it, less the average."""

    name = "reinforce"

    @dataclass(frozen=True, kw_only=True)
    class Config(Agent.Config):  # which has `hidden`, `frame_stack` and the policy's other settings
        lr: float = 5e-3
        """Adam's learning rate."""
        gamma: float = 0.98
        """The discount."""
        rollout_steps: int = 128
        """Steps of each environment between updates. Returns are cut off at the end of a rollout."""

    def build(self):
        self.policy = self.make_policy()
        self.collector = self.make_collector(self.config.rollout_steps)
        self.optimizer = torch.optim.Adam(self.policy.parameters(), self.config.lr)

    def iterate(self, progress):
        self.collector.collect(self.explore)
        self.collector.check()
        rollout, (actions, masks) = self.collector.rollout, self.collector.extras  # (time, envs, ...)
        batch = rollout.flatten()
        self.objective.absorb(rollout)
        with torch.no_grad():
            terms = self.objective.terms(batch)
            returns = sum(terms.values()).reshape(rollout.reward.shape)
            for t in reversed(range(len(returns) - 1)):
                returns[t] += self.config.gamma * returns[t + 1] * ~rollout.ended[t]
        advantages = (returns - returns.mean(1, keepdim=True)).flatten()
        distribution = self.choices(batch.obs, None if masks is None else masks.flatten(0, 1))
        loss = -(advantages * distribution.log_prob(actions.flatten(0, 1))).mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.policy.preprocessor.update(batch.obs)
        rewards = {f"reward/{name}": term.mean() for name, term in terms.items()}
        return {"policy_loss": loss, **rewards, **self.objective.update(rollout)}

    def explore(self, obs):
        """The environment's actions, and what the collector should keep beside them."""
        mask = self.env.current_action_mask()
        action = self.choices(obs, mask).sample(self.generator)
        return self.policy.to_env(action), (action, mask)

    def choices(self, obs, mask):
        distribution, _ = self.policy.distribution(self.policy.preprocessor(obs), mask)
        return distribution


def main(steps: int = 200_000):
    agent = Reinforce("CartPole-v1", num_envs=32, seed=0, device="cpu")
    print("Before training:", evaluate(agent.policy, "CartPole-v1", episodes=10))
    agent.learn(steps)
    print("After training: ", evaluation := evaluate(agent.policy, "CartPole-v1", episodes=10))
    return evaluation


if __name__ == "__main__":
    main(*(int(float(steps)) for steps in sys.argv[1:2]))
