"""Behavioural cloning."""

import math

from torch import Tensor

from ...core.actions import ActionSpec
from ...core.memory import require_memory
from ...core.optim import Adam
from ...core.settings import Settings
from ..presets import Preset
from .agent import Batch, OfflineAgent
from .presets import offline_preset

_SAMPLING_STD = 0.1  # only for a user who asks a continuous policy to sample


class BC(OfflineAgent):
    """Behavioural cloning (Pomerleau, 1988): imitate a dataset's actions. It needs no rewards."""

    name = "bc"
    uses_rewards = False

    @classmethod
    def preset(cls, env_name: str, on_gpu: bool, config: Settings) -> Preset:
        return offline_preset("bc", cls.Config, env_name)

    def build_networks(self) -> None:
        config, action = self.config, ActionSpec.of(self.env.action_space)
        require_memory(
            8 * config.batch_size * sum(config.hidden), self.device, "An update", "algo.batch_size"
        )
        self.policy = self.make_policy(tanh_mean=action.bounded, initial_log_std=math.log(_SAMPLING_STD))
        self.optimizer = Adam(self.policy.parameters(), config.lr)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        distribution, _ = self.policy.distribution(batch.features, batch.mask)
        if self.policy.spec.action.continuous:
            return {"actor_loss": (distribution.mode() - batch.action).square().mean()}
        return {"actor_loss": -distribution.log_prob(batch.action).mean()}

    def update(self, batch: Batch, with_actor: bool) -> dict[str, Tensor]:
        losses = self.losses(batch)
        self.optimizer.minimize(losses["actor_loss"])
        return losses
