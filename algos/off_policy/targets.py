"""Target networks, and the arithmetic that the critics' targets and losses share."""

import copy
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from ...core.nn.distributions import Categorical, SquashedGaussian
from ...core.nn.optim import Adam, flatten_parameters

Network = TypeVar("Network", bound=nn.Module)

TD_ERRORS = "td_errors"
"""The entry of an update's metrics that prioritised replay reads. It is not logged."""


class Target(nn.Module, Generic[Network]):
    """A slow copy of `network`, whose parameters must be the first that `optimizer` trains."""

    def __init__(self, network: Network, optimizer: Adam) -> None:
        super().__init__()
        if any(a is not b for a, b in zip(network.parameters(), optimizer.trained, strict=False)):
            raise ValueError("A target's network must come first among its optimiser's parameters.")
        self.network: Network = copy.deepcopy(network).requires_grad_(False)
        self._weights = flatten_parameters(list(self.network.parameters()))
        self._source = optimizer.flat[: len(self._weights)]

    def forward(self, *inputs: Any) -> Any:
        return self.network.forward(*inputs)

    def move_towards(self, weights: Tensor, share: float) -> None:
        """`weights` are another network's parameters, as one vector."""
        self._weights.lerp_(weights, share)

    def follow(self, tau: Any, leader: "Target[Network] | None" = None) -> None:
        """Move a share `tau`, a number or a tensor, of the way to the trained network or to another copy."""
        self._weights.lerp_(self._source if leader is None else leader._weights, tau)


def td_losses(q: Tensor, target_q: Tensor, weight: Tensor | None = None) -> dict[str, Tensor]:
    """The mean squared error of `q`, shape (critics, batch). The other two have shape (batch,)."""
    if q.shape[1:] != target_q.shape:
        raise ValueError(f"Values have shape {tuple(q.shape)} but targets {tuple(target_q.shape)}.")
    errors = q - target_q
    squares = errors * errors if weight is None else weight * errors * errors
    return {"critic_loss": squares.mean(), "target_value": target_q.mean(), TD_ERRORS: errors.detach()}


def expectile_loss(advantage: Tensor, expectile: float) -> Tensor:
    """Squared error that weights under-estimates by `expectile`. `advantage` is Q - V, shape (batch,)."""
    return (torch.where(advantage > 0, expectile, 1 - expectile) * advantage.square()).mean()


def action_and_entropy(
    distribution: SquashedGaussian | Categorical, generator: torch.Generator
) -> tuple[Tensor | None, Tensor]:
    """A sampled action, and the entropy as it estimates it. Discrete actions need no sample, and get None."""
    if isinstance(distribution, Categorical):
        return None, distribution.entropy()
    action, log_prob = distribution.sample_with_log_prob(generator)
    return action, -log_prob


def expectation(distribution: SquashedGaussian | Categorical, q: Tensor) -> Tensor:
    """The policy's value, from `q` of every discrete action, (choices, batch), or of the sample, (batch,)."""
    return (distribution.log_probs[0].exp() * q).sum(0) if isinstance(distribution, Categorical) else q
