"""A rollout that a compiled environment writes itself, so that no Python need run between its steps."""

from abc import ABC, abstractmethod

from torch import Tensor

from .kernels.program import Bound
from .transition import Transition
from .tree import Tree


class InPlaceRollout(ABC):
    """Whoever acts reads `obs` and writes `rollout.action`.

    Row `t × num_envs + i` is step t of environment i.
    """

    rollout: Transition
    obs: Tree
    """Shape (steps + 1, num_envs, ...), as has `starts`. A step fills in the next of each."""
    starts: Tensor
    stage: Bound
    """On the CPU: steps a range of rows."""

    @abstractmethod
    def launch(self, step: int) -> None:
        """On a GPU: take one step in every environment."""

    @abstractmethod
    def begin(self) -> None:
        """Call this before the first step."""

    @abstractmethod
    def finish(self) -> None:
        """Call this after the last. It fills in the fields, and raises what went wrong."""
