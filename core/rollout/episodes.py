"""The return and the length of training episodes, estimated on the device without favouring short ones.

A mean of the episodes that have just ended is biased: environments start together, so for a while only the
short episodes have ended, and then the long ones end in a wave. Here each environment has one vote instead.
It is the mean of its episodes that both began and ended since the last estimate, or else its latest complete
episode. The episodes that an environment has completed could have come in any order, and that makes the vote
unbiased. There is no estimate until every environment can vote.
"""

import functools
import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from ..distributed import Distributed
from ..kernels.jit import cpu_kernel


class EpisodeTotals:
    """`running`, `latest` and `recent` each hold a row of returns and a row of lengths, by environment."""

    def __init__(self, num_envs: int, device: torch.device) -> None:
        self.running = torch.zeros(2, num_envs, dtype=torch.float64, device=device)
        """The episode under way."""
        self.latest = torch.full_like(self.running, math.nan)
        """The latest complete episode; NaN while there is none."""
        self.recent = torch.zeros_like(self.running)
        """The sum of the episodes that began and ended since the last `take`."""
        self.recent_count = torch.zeros_like(self.running[0])
        self.began_recently = torch.ones(num_envs, dtype=torch.bool, device=device)
        self.ended = torch.zeros(1, dtype=torch.float64, device=device)
        """How many episodes have ended since the last estimate."""

    def add(self, rewards: Tensor, ended: Tensor, lengths: Tensor | None = None) -> None:
        """All have shape (time, envs). `lengths` is what each step adds to its episode's, by default 1."""
        if rewards.device.type == "cpu":
            steps = rewards.numpy(), ended.numpy(), None if lengths is None else lengths.numpy()
            _add(*steps, *self._arrays)
        else:
            self.add_with_torch(rewards, ended, lengths)

    @functools.cached_property
    def _arrays(self) -> list[np.ndarray]:
        return [values.numpy() for values in self.state_dict().values()]

    def add_with_torch(self, rewards: Tensor, ended: Tensor, lengths: Tensor | None = None) -> None:
        lengths = torch.ones_like(rewards) if lengths is None else lengths
        # What is running enters as one more step, at the start of episode 0.
        gains = torch.cat([self.running.unsqueeze(1), torch.stack([rewards, lengths]).double()], 1)
        ends = ended.cumsum(0)
        episode, count = torch.cat([torch.zeros_like(ends[:1]), ends - ended.long()]), ends[-1]
        first_recent = (~self.began_recently).long()

        def total(steps: Tensor) -> Tensor:
            return torch.where(steps, gains, 0).sum(1)

        self.recent += total((first_recent <= episode) & (episode < count))
        self.recent_count += (count - first_recent).clamp(min=0)
        self.latest.copy_(torch.where(count > 0, total(episode == count - 1), self.latest))
        self.running.copy_(total(episode == count))
        self.began_recently |= count > 0
        self.ended += count.sum()

    def take(self, distributed: Distributed | None = None) -> dict[str, float]:
        """The present estimate, and the number of episodes since the last one; empty if there is none yet."""
        votes = torch.where(self.recent_count > 0, self.recent / self.recent_count, self.latest)
        own = torch.cat([votes.mean(1), votes[0].var(correction=0)[None], self.ended]).tolist()
        returns, lengths, variances, counts = np.transpose(distributed.gather(own) if distributed else [own])
        self.recent.zero_()
        self.recent_count.zero_()
        self.began_recently.copy_(self.running[1] == 0)
        if np.isnan(lengths).any():
            return {}
        self.ended.zero_()
        return {
            "episode_return": float(returns.mean()),
            "episode_return_std": math.sqrt(variances.mean() + returns.var()),
            "episode_length": float(lengths.mean()),
            "episodes": float(counts.sum()),
        }

    def restart(self) -> None:
        """All environments start together again, so new votes would at first come from short episodes."""
        for values in (self.running, self.recent, self.recent_count):
            values.zero_()
        self.latest.fill_(math.nan)
        self.began_recently.fill_(True)

    def state_dict(self) -> dict[str, Tensor]:
        return {name: values for name, values in vars(self).items() if isinstance(values, Tensor)}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        for name, values in self.state_dict().items():
            values.copy_(state[name])

    def load_first_format(self, running: Tensor, ended: Tensor) -> None:
        """That format has no complete episodes. Those under way get no vote, since they tend to be long."""
        self.restart()
        self.running.copy_(running.masked_fill(running[1] > 0, math.nan))
        self.began_recently.copy_(running[1] == 0)
        self.ended.copy_(ended[2])


@cpu_kernel
def _add(
    rewards: np.ndarray,
    ended: np.ndarray,
    lengths: np.ndarray | None,
    running: np.ndarray,
    latest: np.ndarray,
    recent: np.ndarray,
    recent_count: np.ndarray,
    began_recently: np.ndarray,
    count: np.ndarray,
) -> None:
    for t in range(rewards.shape[0]):
        for env in range(rewards.shape[1]):
            running[0, env] += rewards[t, env]
            running[1, env] += 1 if lengths is None else lengths[t, env]
            if ended[t, env]:
                for row in range(2):
                    latest[row, env] = running[row, env]
                    running[row, env] = 0
                    if began_recently[env]:
                        recent[row, env] += latest[row, env]
                recent_count[env] += began_recently[env]
                began_recently[env] = True
                count[0] += 1
