"""Crafter, a Minecraft-like survival game, as a Gymnasium environment. Only `env` needs the extra."""

from .score import ACHIEVEMENTS, crafter_score

__all__ = ["ACHIEVEMENTS", "crafter_score"]
