"""Estimators over rollouts. Every argument has shape (time, envs) unless it says otherwise."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..kernels.jit import cpu_kernel
from ..nn.moments import RunningMoments


@cpu_kernel
def _scan(terms: np.ndarray, decay: np.ndarray, carry: np.ndarray, reverse: bool, sums: np.ndarray) -> None:
    steps, envs = terms.shape
    for count in range(steps):
        t = steps - 1 - count if reverse else count
        for env in range(envs):
            sums[t, env] = terms[t, env] + decay[t, env] * carry[env]
        carry = sums[t]


def discounted_sums(terms: Tensor, decay: Tensor, carry: Tensor, *, reverse: bool) -> Tensor:
    """sums[t] = terms[t] + decay[t] * sums[t - 1], or sums[t + 1] in reverse; `carry`, (envs,), starts it."""
    sums = torch.empty_like(terms)
    if terms.device.type == "cpu":
        _scan(terms.numpy(), decay.numpy(), carry.numpy(), reverse, sums.numpy())
        return sums
    for t in reversed(range(len(terms))) if reverse else range(len(terms)):
        carry = torch.addcmul(terms[t], decay[t], carry, out=sums[t])
    return sums


def generalized_advantages(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    *,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    gae_lambda: float,
) -> Tensor:
    """GAE. `next_values` belong to the true successors, so a time limit bootstraps and a termination not."""
    if not rewards.shape == values.shape == next_values.shape == terminated.shape:
        raise ValueError(f"Rewards have shape {tuple(rewards.shape)} but values {tuple(values.shape)}.")
    errors = rewards + gamma * next_values * ~terminated - values
    decay = gamma * gae_lambda * ~(terminated | truncated)
    return discounted_sums(errors, decay, torch.zeros_like(errors[0]), reverse=True)


class RewardScaler(nn.Module):
    """Divides rewards by the running discounted return's standard deviation. It neither centres nor clips."""

    carry: Tensor
    least_variance: Tensor

    def __init__(self, num_envs: int, gamma: float) -> None:
        super().__init__()
        self.gamma = gamma
        self.moments = RunningMoments()
        self.register_buffer("carry", torch.zeros(num_envs))
        self.register_buffer("least_variance", torch.tensor(1e-40, dtype=torch.float64))

    def forward(self, rewards: Tensor, ended: Tensor) -> Tensor:
        continuing = ~ended
        decay = self.gamma * torch.cat([torch.ones_like(continuing[:1]), continuing[:-1]])
        returns = discounted_sums(rewards, decay, self.carry, reverse=False)
        self.carry.copy_(returns[-1] * continuing[-1])
        self.moments.update(returns.flatten())
        return rewards * self.factor()

    def factor(self) -> Tensor:
        # The mean's share keeps a return that never varies from being scaled up without limit.
        variance = self.moments.variance + 1e-4 * self.moments.mean.square()
        return (variance + self.least_variance).rsqrt().float()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        # Checkpoints without it were trained with this one, and their values are in its units.
        state_dict.setdefault(f"{prefix}least_variance", torch.tensor(1e-8, dtype=torch.float64))
        super()._load_from_state_dict(state_dict, prefix, *rest)
