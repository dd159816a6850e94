"""Infix arithmetic on nodes, so that a long formula reads as it does on paper."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from . import arrays, reductions
from .graph import Graph
from .node import Node

Operand: TypeAlias = "Formula | float"


def _operator(op: str) -> Callable[["Formula", Operand], "Formula"]:
    return lambda self, other: self.map(op, other)


def _reflected(op: str) -> Callable[["Formula", float], "Formula"]:
    return lambda self, number: Formula(self.g, self.g.constant(number)).map(op, self)


@dataclass(frozen=True, eq=False)
class Formula:
    """A node, with NumPy's rules: nothing here is a fault."""

    g: Graph
    node: Node

    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("sub"), _reflected("sub")
    __mul__, __rmul__ = _operator("mul"), _reflected("mul")
    __truediv__, __pow__ = _operator("div"), _operator("pow")
    __lt__, __le__, __gt__ = _operator("lt"), _operator("le"), _operator("gt")
    __and__, __or__ = _operator("logical_and"), _operator("logical_or")

    def __neg__(self) -> "Formula":
        return self.map("neg")

    def __abs__(self) -> "Formula":
        return self.map("abs")

    def __matmul__(self, other: "Formula") -> "Formula":
        return Formula(self.g, arrays.matmul(self.g, self.node, other.node))

    def __getitem__(self, places: int | Sequence[int]) -> "Formula":
        """Along the first axis."""
        g = self.g
        if isinstance(places, int):
            return Formula(g, arrays.select(g, self.node, 0, places))
        return Formula(g, arrays.take(g, self.node, 0, g.constants(np.array(places))))

    def __iter__(self) -> Iterator["Formula"]:
        return (self[at] for at in range(self.node.shape[0]))

    def map(self, op: str, *others: Operand) -> "Formula":
        return Formula(self.g, self.g.map(op, self.node, *map(self._node_of, others)))

    def choose(self, yes: Operand, no: Operand) -> "Formula":
        """`yes` where this is true, and `no` elsewhere."""
        return Formula(self.g, self.g.where(self.node, self._node_of(yes), self._node_of(no)))

    def reduce(self, name: str) -> "Formula":
        """Along the last axis."""
        return Formula(self.g, reductions.SHARED[name](self.g, self.node, self.g.constant(-1)))

    def norm(self) -> "Formula":
        """Along the last axis."""
        return (self * self).reduce("sum").map("sqrt")

    def reshape(self, *shape: int) -> "Formula":
        return Formula(self.g, arrays.reshape(self.g, self.node, shape))

    def transposed(self) -> "Formula":
        return Formula(self.g, arrays.permute(self.g, self.node, (1, 0)))

    def _node_of(self, operand: Operand) -> Node:
        return operand.node if isinstance(operand, Formula) else self.g.constant(operand)


def stacked(*parts: Formula) -> Formula:
    g = parts[0].g
    return Formula(g, arrays.stack(g, [part.node for part in parts]))
