"""A complete policy: from an environment's observations to its actions, and the file that holds it."""

from .policy import Policy

__all__ = ["Policy"]
