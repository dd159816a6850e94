"""A user's controller, written for one observation, acting on a batch."""

import copy
import inspect
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..actions import ActionSpec
from ..errors import ConfigError, TrainingError
from ..tree import Tree, tree_map


class Controller:
    """`source` is a function from an observation to an action, or a class or an object that is called so.

    One that remembers anything has a `reset` method, or is a method of an object that has one. Each row of a
    batch then gets a copy of its own.
    """

    def __init__(self, source: Callable[..., Any], action: ActionSpec) -> None:
        self.source, self._action = source, action
        self.has_state = hasattr(_owner(source), "reset")
        self._instances: list[Any] = []

    def __deepcopy__(self, memo: Any) -> Self:
        return type(self)(self.source, self._action)

    def __call__(self, obs: Tree, starts: Tensor, only: Tensor | None = None) -> Tensor:
        """The environment's actions. `starts` marks new episodes; rows outside `only` are left at 0."""
        while len(self._instances) < len(starts):
            self._instances.append(self._new_instance())
        arrays = tree_map(lambda values: values.numpy(force=True), obs)
        actions = np.zeros((len(starts), self._action.size))
        for row, is_start in enumerate(starts.tolist()):
            if only is None or only[row]:
                if is_start and self.has_state:
                    _owner(self._instances[row]).reset()
                observation = tree_map(lambda values, row=row: values[row].copy(), arrays)
                actions[row] = self._checked(self._instances[row](observation))
        clipped = actions.clip(self._action.low, self._action.high)
        return torch.from_numpy(clipped).to(starts.device)

    def _new_instance(self) -> Any:
        if isinstance(self.source, type):
            try:
                inspect.signature(self.source).bind()
            except TypeError as error:
                raise ConfigError(
                    f"base is the class {self.source.__name__}, which cannot be built without arguments "
                    f"({error}). Give an instance of it."
                ) from None
            return self.source()
        return copy.deepcopy(self.source) if self.has_state else self.source

    def _checked(self, action: Any) -> np.ndarray:
        try:
            values = np.asarray(action.numpy(force=True) if isinstance(action, Tensor) else action, float)
        except (TypeError, ValueError):
            values = None
        if action is None or values is None or values.size != self._action.size:
            raise ConfigError(
                f"base must return an action of shape {self._action.shape}, got {action!r:.80}."
            )
        if not np.isfinite(values).all():
            raise TrainingError(f"base returned an action that is not finite: {values}.")
        return values.ravel()


def _owner(controller: Any) -> Any:
    """The object that holds the controller's memory."""
    is_of_object = inspect.ismethod(controller) and not isinstance(controller.__self__, type)
    return controller.__self__ if is_of_object else controller
