# scoutrl train env=MountainCar-v0 reward._target_=examples.own_bonus.Surprise algo.intrinsic_head=true
import torch

from scoutrl.rewards import Bonus


class Surprise(Bonus):
    def bind(self, context):
        super().bind(context)
        [size] = context.observation_space.shape
        self.cell, self.head = torch.nn.GRUCell(size, 32), torch.nn.Linear(32, size)
        self.optimizer = torch.optim.Adam(self.parameters(), lr=3e-3)
        self.register_buffer("memory", torch.zeros(context.num_envs, 32))

    def observe(self, step):  # what it returns, the memory before this step, comes back as `batch.note`
        before, self.memory = self.memory, self.cell(step.obs, self.memory) * ~step.ended[:, None]
        return before

    def forget_episodes(self):
        self.memory.zero_()

    def novelty(self, batch):  # the error in predicting the next observation from the episode so far
        return (self.head(self.cell(batch.obs, batch.note)) - batch.next_obs).square().mean(1)

    def update(self, rollout):
        self.optimizer.zero_grad()
        (loss := self.novelty(rollout.flatten()).mean()).backward()
        self.optimizer.step()
        return {"surprise/loss": loss.detach()}
