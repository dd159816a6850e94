"""The batched core: the environment protocol, spaces, networks, rollouts and run directories."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from .errors import ConfigError, ScoutError, StorageError, TrainingError

if TYPE_CHECKING:
    from .env import Env, Field, FieldValues, Step

# Where torch keeps its threads, they would spin for milliseconds after each operation, also on a core that
# another run needs. GNU OpenMP reads this once, when torch is first imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")

__all__ = [
    "ConfigError",
    "Env",
    "Field",
    "FieldValues",
    "ScoutError",
    "Step",
    "StorageError",
    "TrainingError",
]


def __getattr__(name: str) -> Any:
    # On demand, because worker processes and `scoutrl --help` need the errors but not a second of torch.
    if name in __all__:
        return getattr(importlib.import_module(".env", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
