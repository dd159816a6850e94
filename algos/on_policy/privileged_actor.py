"""The network for a task's privileged actions. It is no part of the policy, which so never has them."""

from typing import Self

import torch
from torch import Tensor, nn

from ...core.env import PRIVILEGE, Env
from ...core.nn.distributions import Gaussian, GaussianHead
from ...core.nn.features import Features
from ...core.nn.networks import Torso
from ...core.policy import Policy


def privilege_left(env: Env) -> float:
    """The greatest strength that the privileged actions have in an episode under way."""
    return env.current_fields()[PRIVILEGE].abs().max().item()


class PrivilegedActor(nn.Module):
    is_active: Tensor

    def __init__(self, policy: Policy, size: int) -> None:
        super().__init__()
        spec, self.size = policy.spec, size
        self.torso = Torso(policy.preprocessor, spec.hidden, spec.activation)
        self.head = GaussianHead(self.torso.width, size, spec.initial_log_std)
        self.register_buffer("is_active", torch.ones(()), persistent=False)

    @classmethod
    def for_env(cls, env: Env, policy: Policy) -> Self | None:
        if env.privileged_action is None:
            return None
        return cls(policy, env.privileged_action.shape[1]).to(policy.device)

    def forward(self, features: Features, real: Gaussian) -> Gaussian:
        """`real`, followed by the privileged actions.

        Once they are withdrawn their distribution is fixed, so they cancel in every probability ratio.
        """
        own = self.head(self.torso(features))
        mean = torch.cat([real.mean, self.is_active * own.mean], 1)
        return Gaussian(mean, torch.cat([real.log_std, self.is_active * own.log_std]))

    def follow_curriculum(self, env: Env) -> None:
        self.is_active.fill_(privilege_left(env) > 0)

    def hand_over(self, action: Tensor, env: Env) -> Tensor:
        """Give `env` the privileged part of `action` for its next step, and return the real part."""
        assert env.privileged_action is not None
        env.privileged_action.copy_(action[:, -self.size :])
        return action[:, : -self.size]
