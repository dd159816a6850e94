"""Running many pieces of work through the launcher that the command chose."""

from .scheduling import launch, runs_elsewhere
from .sweeps import swept_keys
from .task import Failure, attempt

__all__ = ["Failure", "attempt", "launch", "runs_elsewhere", "swept_keys"]
