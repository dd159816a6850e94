"""Replay for off-policy learners: uniform or prioritised, with n-step returns and hindsight goals."""

from .buffer import Replay
from .hindsight import Hindsight
from .sample import Sample

__all__ = ["Hindsight", "Replay", "Sample"]
