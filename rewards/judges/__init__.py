"""Rewards from a model that judges what the agent did: in words, or by its pictures."""

from .judge import PictureJudge
from .progress import Progress, judge_progress, value_order_correlation

__all__ = ["PictureJudge", "Progress", "judge_progress", "value_order_correlation"]
