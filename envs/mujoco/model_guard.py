"""Catching a task that writes to the model, which all environments of a batch share."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core.errors import ConfigError

_ASSETS = ("mesh_", "tex_", "skin_", "bvh_", "oct_")
"""These can take megabytes, too much to compare at every reset."""


class ModelGuard:
    def __init__(self, task_name: str, model: Any) -> None:
        self._task_name, self._model = task_name, model
        members = {name: getattr(model, name) for name in dir(model) if not name.startswith(_ASSETS)}
        self._arrays = {
            name: array for name, array in members.items() if isinstance(array, np.ndarray) and array.size
        }

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Refuse the task if the model is another after the block."""
        before, options = self._contents(), copy.copy(self._model.opt)
        yield
        after = self._contents()
        if after != before or self._model.opt != options:
            changed = (name for name, old, new in zip(self._arrays, before, after, strict=True) if old != new)
            raise ConfigError(
                f"{self._task_name} writes to model.{next(changed, 'opt')}, which would change every "
                "environment at once, in the middle of their episodes. Change the model only in setup(). "
                "Vary masses, friction and the like with `parameters`, and places with a joint or task state."
            )

    def _contents(self) -> list[bytes]:
        return [array.tobytes() for array in self._arrays.values()]
