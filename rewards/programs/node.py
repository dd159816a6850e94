"""One operation of a graph, and what is known of its result."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .bounds import Bounds
from .dtypes import BOOL, DType, Origin, Type

Shape: TypeAlias = tuple[int, ...]


@dataclass(eq=False, slots=True)
class Node:
    """A number, or the contents of an array at one moment. `shape` is for one environment."""

    id: int
    op: str
    args: tuple["Node", ...]
    params: tuple[Any, ...]
    shape: Shape
    type: Type
    line: int
    bounds: Bounds
    facts: frozenset[int]
    """As a mask: the ids of the nodes that are all true exactly where it is, negated for false ones."""
    value: np.ndarray | None = None
    """A constant's values, shape (*shape, 1). Python's integers beyond 64 bits are held as objects."""
    kept: "Node | None" = None
    """For a selection such as x[x > 0], whose length varies: which places along the first axis it has."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def origin(self) -> Origin:
        return self.type.origin

    @property
    def is_bool(self) -> bool:
        return self.type.dtype == BOOL

    @property
    def is_real(self) -> bool:
        return self.type.dtype.kind == "f"

    @property
    def known(self) -> Any:
        """Its value as a Python number, if it is one constant number, and otherwise None."""
        return None if self.value is None or self.shape else self.value.item()

    def is_within(self, largest: float) -> bool:
        return -largest <= self.bounds[0] and self.bounds[1] <= largest


@dataclass(frozen=True)
class Fault:
    """Where `mask` is true, Python would have raised. `op` is set if that operation had no finite result."""

    mask: Node
    problem: str
    line: int
    op: str | None = None
