"""The batched core: the environment protocol, spaces, networks, rollouts and run directories."""

from .env import Env, Field, FieldValues, Step
from .errors import ConfigError, ScoutError, StorageError, TrainingError

__all__ = ["ConfigError", "Env", "Field", "FieldValues", "ScoutError", "Step", "StorageError", "TrainingError"]
