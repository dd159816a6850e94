"""The weight of entropy, tuned to hold a policy at its target entropy."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ...core.actions import ActionSpec
from ...core.settings import Fraction, Positive, Settings


@dataclass(frozen=True, kw_only=True)
class TemperatureSettings(Settings):
    initial_temperature: Positive = 1.0
    """The first weight of entropy. It is then tuned to hold the policy at its target entropy."""
    target_entropy: float = -1.0
    """For continuous actions: the target for each dimension, with actions scaled to [-1, 1]."""
    target_entropy_share: Fraction = 0.5
    """For discrete actions: the target, as a share of a uniform policy's entropy."""


class Temperature(nn.Module):
    """Calling it gives the temperature, without a gradient."""

    def __init__(self, settings: TemperatureSettings, action: ActionSpec) -> None:
        super().__init__()
        self.settings, self.action = settings, action
        self.log_value = nn.Parameter(torch.tensor(math.log(settings.initial_temperature)))

    def forward(self) -> Tensor:
        return self.log_value.detach().exp()

    def losses(self, entropy: Tensor, mask: Tensor | None) -> dict[str, Tensor]:
        """The temperature falls while the mean `entropy` is above its target, and rises while it is below."""
        loss = self.log_value * (entropy.detach() - self.target_entropy(mask))
        return {"temperature_loss": loss, "entropy": entropy, "temperature": self.forward()}

    def target_entropy(self, mask: Tensor | None) -> Tensor | float:
        if self.action.continuous:
            return self.settings.target_entropy * self.action.size
        # With a mask it is a share of what the legal actions allow, or it could be out of reach.
        most = math.log(self.action.sizes[0]) if mask is None else mask.sum(1).log().mean()
        return self.settings.target_entropy_share * most
