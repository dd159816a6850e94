"""Rewards that any learner can train on, alone or combined."""

from ..core.reward import Reward, RewardContext
from ..core.transition import Transition
from .combine import Product, Sum
from .counts import EpisodicCount
from .shaping import PotentialShaping

__all__ = ["EpisodicCount", "PotentialShaping", "Product", "Reward", "RewardContext", "Sum", "Transition"]
