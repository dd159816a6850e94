"""Telling whether a reward is right: distances between rewards, and what each term contributes."""

from .comparison import Comparison, compare_rewards
from .tabular import epic_distance, starc_distance

__all__ = ["Comparison", "compare_rewards", "epic_distance", "starc_distance"]
