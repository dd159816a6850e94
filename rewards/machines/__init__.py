"""Reward machines (Toro Icarte et al., 2022), of which a list of subgoals is the simplest."""

from .env import STAGE
from .reward import Machine

__all__ = ["STAGE", "Machine"]
