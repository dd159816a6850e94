"""The parts that off-policy algorithms are made of, online or offline.

An algorithm is networks, `losses(batch)` and `update(batch)`. `Updater` draws each batch from a source and
calls `update`; `OnlineLoop` steps the environments in between.
"""

from .agent import OffPolicyAgent, OffPolicyConfig
from .algorithm import Algorithm
from .batch import Batch

__all__ = ["Algorithm", "Batch", "OffPolicyAgent", "OffPolicyConfig"]
