"""The settings that offline algorithms share."""

from dataclasses import dataclass
from typing import Annotated

from ...core.settings import Fraction, Positive, PositiveInt, Range
from ..off_policy.agent import BatchSettings, ValueSettings
from .data import RewardSettings


@dataclass(frozen=True, kw_only=True)
class OfflineConfig(BatchSettings):
    holdout: Annotated[float, Range(0, 0.9)] = 0.0
    """The share of the dataset that is kept out of training, to measure losses on. 0.1 without an env."""


@dataclass(frozen=True, kw_only=True)
class ActorCriticConfig(RewardSettings, ValueSettings, OfflineConfig):
    normalize_reward: bool = True
    """Divide rewards by their root mean square in the dataset, so that no setting depends on their unit."""
    layer_norm: bool = False
    """LayerNorm in the critics, which limits their values for actions unlike the data's."""


@dataclass(frozen=True, kw_only=True)
class FineTuningConfig(ActorCriticConfig):
    offline_share: Fraction = 0.5
    """Online: the share of each batch that still comes from the dataset."""
    updates_per_step: Positive = 1.0
    """Online: gradient updates for each transition collected; it may be a fraction."""
    buffer_size: PositiveInt = 1_000_000
    """Online: newly played transitions kept for replay."""
