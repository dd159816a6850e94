"""Rewards that any learner can train on, alone or combined."""

from ..core.reward import Reward, RewardContext
from ..core.transition import Transition
from .bonuses.bonus import Bonus
from .bonuses.counts import EpisodicCount, GlobalCount
from .bonuses.dynamics import E3B, ICM
from .bonuses.products import RIDE, BonusProduct, Count, NovelD
from .bonuses.rnd import RND
from .combine import Product, Sum
from .scaling import Normalized, Scheduled
from .shaping import PotentialShaping
from .visits import Visits

__all__ = [
    "E3B",
    "ICM",
    "RIDE",
    "RND",
    "Bonus",
    "BonusProduct",
    "Count",
    "EpisodicCount",
    "GlobalCount",
    "Normalized",
    "NovelD",
    "PotentialShaping",
    "Product",
    "Reward",
    "RewardContext",
    "Scheduled",
    "Sum",
    "Transition",
    "Visits",
]
