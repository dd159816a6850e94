"""Rewards that any learner can train on, alone or combined."""

from ..core.reward import Reward, RewardContext
from ..core.transition import Transition
from .bonuses.bonus import Bonus
from .bonuses.counts import EpisodicCount, GlobalCount
from .bonuses.dynamics import E3B, ICM
from .bonuses.etd import ETD
from .bonuses.products import RIDE, BonusProduct, Count, NovelD
from .bonuses.rnd import RND
from .combine import Geometric, Product, Sum
from .judges.oni import ONI
from .learned.adversarial import GAIL, SuccessClassifier
from .learned.demonstrated import PictureClassifier, Stages
from .learned.explors import Explors
from .learned.heron import Heron
from .learned.lare import DelayedReturn, LaRe
from .learned.preferences import Preferences
from .learned.saved import load_reward
from .machines import Machine
from .programs import Program, ProgramError, compile_reward
from .scaling import Normalized, Scheduled
from .shaping import PotentialShaping
from .visits import Visits

__all__ = [
    "E3B",
    "ETD",
    "GAIL",
    "ICM",
    "ONI",
    "RIDE",
    "RND",
    "Bonus",
    "BonusProduct",
    "Count",
    "DelayedReturn",
    "EpisodicCount",
    "Explors",
    "Geometric",
    "GlobalCount",
    "Heron",
    "LaRe",
    "Machine",
    "Normalized",
    "NovelD",
    "PictureClassifier",
    "PotentialShaping",
    "Preferences",
    "Product",
    "Program",
    "ProgramError",
    "Reward",
    "RewardContext",
    "Scheduled",
    "Stages",
    "SuccessClassifier",
    "Sum",
    "Transition",
    "Visits",
    "compile_reward",
    "load_reward",
]
