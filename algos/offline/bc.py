"""Behavioural cloning."""

import math

from torch import Tensor

from ...core.actions import ActionSpec
from ...core.nn.optim import Adam
from ..off_policy import Batch
from .agent import OfflineAgent

_SAMPLING_STD = 0.1  # only for a user who asks a continuous policy to sample


class BC(OfflineAgent):
    """Behavioural cloning (Pomerleau, 1988): imitate a dataset's actions. It needs no rewards."""

    name = "bc"
    uses_rewards = False

    def build_networks(self) -> None:
        is_bounded = ActionSpec.of(self.env.action_space).bounded
        self.policy = self.make_policy(tanh_mean=is_bounded, initial_log_std=math.log(_SAMPLING_STD))
        self.optimizer = Adam(self.policy.parameters(), self.config.lr)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        distribution, _ = self.policy.distribution(batch.features, batch.mask)
        if self.policy.spec.action.continuous:
            return {"actor_loss": (distribution.mode() - batch.action).square().mean()}
        return {"actor_loss": -distribution.log_prob(batch.action).mean()}

    def update(self, batch: Batch) -> dict[str, Tensor]:
        losses = self.losses(batch)
        self.optimizer.minimize(losses["actor_loss"])
        return losses
