"""The returns and lengths of training episodes, added up on the device."""

import numpy as np
import torch
from torch import Tensor

from .jit import cpu_kernel
from .team import Team


class EpisodeTotals:
    def __init__(self, num_envs: int, device: torch.device) -> None:
        self.running = torch.zeros(2, num_envs, dtype=torch.float64, device=device)
        """The return and the length so far of each environment's episode."""
        self.ended = torch.zeros(3, dtype=torch.float64, device=device)
        """The summed returns, the summed lengths and the number of the episodes since the last `take`."""

    def add(self, rewards: Tensor, ended: Tensor) -> None:
        """Both have shape (time, envs)."""
        if rewards.device.type == "cpu":
            _add(rewards.numpy(), ended.numpy(), self.running.numpy(), self.ended.numpy())
        else:
            self.add_with_torch(rewards, ended)

    def add_with_torch(self, rewards: Tensor, ended: Tensor) -> None:
        ends = ended.cumsum(0)
        after_last_end = (ends == ends[-1]) & ~ended
        gains = torch.stack([rewards, torch.ones_like(rewards)]).double()
        running = (gains * after_last_end).sum(1) + self.running * (ends[-1] == 0)
        self.ended[:2] += (self.running + gains.sum(1) - running).sum(1)
        self.ended[2] += ends[-1].sum()
        self.running.copy_(running)

    def take(self, team: Team | None = None) -> dict[str, float]:
        """The means over the episodes that have ended since the last call; empty if none has."""
        totals = self.ended.tolist()
        total_return, total_length, count = np.sum(team.gather(totals), 0).tolist() if team else totals
        self.ended.zero_()
        if not count:
            return {}
        return {
            "episode_return": total_return / count,
            "episode_length": total_length / count,
            "episodes": count,
        }


@cpu_kernel
def _add(rewards: np.ndarray, ended: np.ndarray, running: np.ndarray, totals: np.ndarray) -> None:
    for t in range(rewards.shape[0]):
        for env in range(rewards.shape[1]):
            running[0, env] += rewards[t, env]
            running[1, env] += 1
            if ended[t, env]:
                totals[0] += running[0, env]
                totals[1] += running[1, env]
                totals[2] += 1
                running[0, env] = running[1, env] = 0
