"""Exact distances between rewards that are tables, indexed by state, action and successor."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ...core.errors import ConfigError
from .norms import centred, epic_between, starc_between, unit

_ROUND_OFF = 1e-10


def starc_distance(first: ArrayLike, second: ArrayLike, transitions: ArrayLike, gamma: float) -> float:
    """STARC (Skalse et al., 2024), from 0 if the rewards order all policies alike, to 2 if oppositely.

    `transitions[s, a]` holds the probabilities of the successors; whatever they lack of 1 ends the episode.
    Rewards are canonicalised by the values of the uniform policy, and compared in the L2 norm.
    """
    *rewards, probabilities = _tables(gamma, first, second, transitions)
    if (probabilities < 0).any() or (probabilities.sum(2) > 1 + 1e-6).any():
        raise ConfigError("Each row of transitions must hold probabilities that add up to at most 1.")
    system = torch.eye(len(probabilities), dtype=torch.float64) - gamma * probabilities.mean(1)

    def canonical(reward: Tensor) -> Tensor:
        expected = (probabilities * reward).sum(2)
        values = torch.linalg.solve(system, expected.mean(1))
        advantages = expected + gamma * probabilities @ values - values[:, None]
        return unit(
            advantages, torch.ones_like(expected), _ROUND_OFF * float(reward.abs().max()) / (1 - gamma)
        )

    return starc_between(*map(canonical, rewards))


def epic_distance(first: ArrayLike, second: ArrayLike, gamma: float) -> float:
    """EPIC (Gleave et al., 2021), from 0 to 1, with states, actions and successors all uniform."""

    def canonical(reward: Tensor) -> Tensor:
        means, weights = reward.mean((1, 2)), torch.ones_like(reward)
        shaped = centred(reward + gamma * means - means[:, None, None], weights)
        return unit(shaped, weights, _ROUND_OFF * float(reward.abs().max()))

    return epic_between(*map(canonical, _tables(gamma, first, second)))


def _tables(gamma: float, *arrays: ArrayLike) -> list[Tensor]:
    tables = [torch.as_tensor(each, dtype=torch.float64) for each in arrays]
    shape = tables[0].shape
    if len(shape) != 3 or shape[0] != shape[2] or any(each.shape != shape for each in tables):
        shapes = ", ".join(str(tuple(each.shape)) for each in tables)
        raise ConfigError(f"Tables must share the shape (states, actions, states); got {shapes}.")
    if not 0 <= gamma < 1 or not all(each.isfinite().all() for each in tables):
        raise ConfigError("The tables must be finite, and gamma at least 0 and below 1.")
    return tables
