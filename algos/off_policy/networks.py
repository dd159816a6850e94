"""The actor and the critics of a policy."""

from typing import Any

import torch
from torch import Tensor, nn

from ...core.memory import require_memory
from ...core.nn.critics import CriticEnsemble
from ...core.nn.features import Features
from ...core.nn.fused import FusedTorso
from ...core.policy import Policy

_DORMANT = 0.025  # of the layer's mean activity


class Actor(nn.Sequential):
    """A policy without its encoders, sharing its weights: from features to a distribution of actions."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy.torso, policy.head)
        head: Any = policy.head
        self._fused, self._distribution = FusedTorso(policy.torso, head.layer), head.distribution

    @property
    def runs_on_kernels(self) -> bool:
        return self._fused.runs_on_kernels

    def forward(self, features: Features, mask: Tensor | None = None) -> Any:
        return self._distribution(self._outputs(features), mask)

    def _outputs(self, features: Features) -> Tensor:
        head: Any
        torso, head = self
        return self._fused.outputs(features, torso, head.layer)


class QNetwork(Actor):
    """A discrete policy whose logits are action values: from features to shape (choices, batch)."""

    def forward(self, features: Features, mask: Tensor | None = None) -> Any:
        """Illegal actions have a value of minus infinity."""
        q = self._outputs(features).T
        return q if mask is None else q.masked_fill(~mask.T, float("-inf"))


@torch.no_grad()
def dormant_share(policy: Policy, features: Features) -> Tensor:
    """The share of the policy's hidden units that are nearly silent on a batch (Sokar et al., 2023)."""
    activities = [units.abs().mean(0) for units in policy.hidden_units(features)]
    return torch.cat([each <= _DORMANT * each.mean() for each in activities]).float().mean()


def make_critics(
    policy: Policy, config: Any, members: int = 2, actions_each: int = 1, privileged_size: int = 0
) -> CriticEnsemble:
    """Critics of the shape that `config` describes. An update values `actions_each` actions in each state."""
    activations = 4 * config.batch_size * (members * actions_each + 2) * sum(config.hidden)
    require_memory(activations, policy.device, "An update", "algo.batch_size")
    critics = CriticEnsemble(
        policy.preprocessor,
        policy.spec.action,
        config.hidden,
        config.activation,
        members=members,
        layer_norm=config.layer_norm,
        privileged_size=privileged_size,
    )
    return critics.to(policy.device)
