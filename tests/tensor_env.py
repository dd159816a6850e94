"""A batched task with an image, a text and masks, whose state can be saved and whose step can be captured."""

import numpy as np
import torch
from gymnasium import spaces

from scoutrl.core import Env, Field, Step
from scoutrl.core.spaces import Words


class Busy(Env):
    """Episodes last 5 steps and are out of phase. All that is seen follows from the sum of the actions."""

    name, backend, max_episode_steps, capturable = "Busy", "test", 5, True
    action_space = spaces.Discrete(3)
    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (12, 12, 3), np.uint8), mission=Words(4), time=spaces.Box(0, 5, (1,))
    )

    def __init__(self, device="cpu"):
        self.num_envs, self.device, self.env_kwargs = 4, torch.device(device), {}
        self.fields = {"action_mask": Field("The legal actions", (3,))}
        self.time, self.total = torch.zeros(2, 4, dtype=torch.int64, device=device)

    def reset(self, seed=None):
        self.time.copy_(self.counting(4))
        self.total.zero_()
        return self.observe()

    def step(self, actions):
        self.time += 1
        self.total += actions
        final_obs, fields, ended = self.observe(), self.current_fields(), self.time == 5
        self.time *= ~ended
        return Step(
            obs=self.observe(),
            reward=actions.float(),
            terminated=torch.zeros_like(ended),
            truncated=ended,
            final_obs=final_obs,
            fields=fields,
        )

    def observe(self):
        total = self.total.unsqueeze(1)
        return {
            "camera": (total * self.counting(432) % 256).to(torch.uint8).view(4, 12, 12, 3),
            "mission": ((total + self.counting(4)) % 7).short(),
            "time": self.time.float().unsqueeze(1),
        }

    def current_fields(self):
        return {"action_mask": (self.counting(3) != self.total.unsqueeze(1) % 3).float()}

    def counting(self, count):
        return torch.arange(count, device=self.device)

    def render(self, index=0):
        return self.observe()["camera"][index].cpu().numpy()

    def state_dict(self):
        return {"time": self.time.clone(), "total": self.total.clone()}

    def load_state_dict(self, state):
        self.time.copy_(state["time"])
        self.total.copy_(state["total"])
        return self.observe()
