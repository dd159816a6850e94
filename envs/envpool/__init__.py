"""Meta-World, DeepMind Control and more, from EnvPool's C++ simulators."""

from .catalog import supports, task_ids
from .env import make_envpool

__all__ = ["make_envpool", "supports", "task_ids"]
