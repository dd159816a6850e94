"""The graph of tensor operations that a translation builds, simplified as it grows."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from . import limits
from .kernels import COMPARISONS, KERNELS, LOGICAL, TESTS
from .limits import LimitError, ProgramError

Shape: TypeAlias = tuple[int, ...]

# These are shared within a line only, so that a value that is not finite is traced to the right one.
_CAN_FAIL = {"div", "pow", "sqrt", "log", "log2", "log10", "log1p", "exp", "asin", "acos", "remainder"}
_MOST_FACTS = 32


@dataclass(eq=False, slots=True)
class Node:
    """A number or an array. `shape` is for one environment."""

    id: int
    op: str
    args: tuple["Node", ...]
    params: tuple[Any, ...]
    shape: Shape
    is_bool: bool
    line: int
    facts: frozenset[int]
    """As a mask: the ids of the nodes that are all true exactly where it is, negated for false ones."""
    value: Tensor | None = None
    """A constant's values, shape (*shape, 1), in Python's own precision."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def known(self) -> float | None:
        """Its value, if it is one constant number."""
        return None if self.value is None or self.shape else float(self.value)


@dataclass(frozen=True)
class Fault:
    """Where `mask` is true, Python would have raised."""

    mask: Node
    problem: str
    line: int


class Graph:
    """`active` masks the environments that reach the code being translated, which is at `line`."""

    def __init__(self, work: int = 0) -> None:
        self.work, self.line, self.is_in_step = work, 0, False
        self.faults: list[Fault] = []
        self._nodes: dict[Hashable, Node] = {}
        self._values = 0
        self.true, self.false = self.constant(True), self.constant(False)
        self.true.facts = frozenset()
        self._by_facts = {self.true.facts: self.true}
        self.active = self.true

    def error(self, problem: str) -> ProgramError:
        return ProgramError(problem, self.line)

    def spend(self, work: int = 1) -> None:
        self.work += work
        if self.work > limits.MOST_WORK:
            raise LimitError(
                f"the program is over the limit of {limits.MOST_WORK:,} steps of work, counting every "
                "turn of its loops. Use fewer or shorter loops.",
                self.line,
            )

    def allow_items(self, count: float) -> None:
        if count > limits.MOST_ITEMS:
            raise LimitError(
                f"{count:,.0f} items are over the limit of {limits.MOST_ITEMS:,} for a loop or a list. "
                "Use fewer.",
                self.line,
            )

    def allow_shape(self, shape: Shape) -> None:
        if len(shape) > limits.MOST_AXES or math.prod(max(n, 1) for n in shape) > limits.MOST_ARRAY_VALUES:
            raise LimitError(
                f"this array is over the limit of {limits.MOST_ARRAY_VALUES:,} values and {limits.MOST_AXES} "
                "axes. Use a smaller one.",
                self.line,
            )

    def too_large(self) -> LimitError:
        return LimitError(
            f"this number is over the limit of {limits.LARGEST_NUMBER}. Use a smaller one.", self.line
        )

    def fail_where(self, mask: Node, problem: str) -> None:
        mask = self.both(self.active, mask)
        if mask is self.true:
            raise self.error(problem)
        if mask is not self.false:
            self.faults.append(Fault(mask, problem, self.line))

    def constant(self, value: float | Tensor) -> Node:
        """From a number, or from a tensor with a batch of 1."""
        if isinstance(value, Tensor) and value.ndim > 1:
            is_bool, shape = value.dtype == torch.bool, tuple(value.shape[:-1])
            node = self._add(len(self._nodes), "constant", (), (), shape, is_bool)
            node.value = value if is_bool else value.double()
            return node
        number = value.item() if isinstance(value, Tensor) else value
        is_bool = isinstance(number, bool)
        key = (is_bool, float(number).hex(), 0 if math.isfinite(number) else self.line)
        if key not in self._nodes:
            node = self._add(key, "constant", (), (), (), is_bool)
            node.value = torch.tensor(
                [number if is_bool else float(number)], dtype=torch.bool if is_bool else torch.double
            )
        return self._nodes[key]

    def input(self, source: str, name: str, shape: Shape) -> Node:
        return self._nodes.get((source, name)) or self._add(
            (source, name), "input", (), (source, name), shape, False
        )

    def apply(self, op: str, args: Sequence[Node], shape: Shape, *params: Any, is_bool: bool = False) -> Node:
        self.allow_shape(shape)
        self.spend()
        if all(arg.value is not None for arg in args):
            return self.constant(KERNELS[op](*(arg.value for arg in args), *params))
        key = (op, tuple(arg.id for arg in args), params, self.line if op in _CAN_FAIL else 0)
        return self._nodes.get(key) or self._add(key, op, tuple(args), params, shape, is_bool)

    def map(self, op: str, *args: Node) -> Node:
        """An operation on each element, with broadcasting."""
        if op in LOGICAL:
            return self.apply(op, [self.nonzero(arg) for arg in args], self.common_shape(*args), is_bool=True)
        args, is_bool = tuple(self.real(arg) for arg in args), op in COMPARISONS or op in TESTS
        if op in ("add", "mul") and args[0].known == float(op == "mul"):
            return args[1]
        if op in ("add", "sub", "mul", "div", "pow") and args[1].known == float(op not in ("add", "sub")):
            return args[0]
        if op == "pow" and args[0].value is None and args[1].known == 2:
            return self.map("mul", args[0], args[0])
        result = self.apply(op, args, self.common_shape(*args), is_bool=is_bool)
        is_finite_power = op == "pow" and all(0 < abs(arg.known or 0) < math.inf for arg in args)
        if is_finite_power and abs(result.known or 0) > limits.LARGEST_NUMBER:
            raise self.too_large()
        return result

    def common_shape(self, *args: Node) -> Shape:
        shapes = [arg.shape for arg in args if arg.shape]
        try:
            return np.broadcast_shapes(*shapes) if shapes else ()
        except ValueError:
            listed = " and ".join(map(str, shapes))
            raise self.error(
                f"the shapes {listed} do not match. Slice the longer array, as in x[:2]."
            ) from None

    def real(self, node: Node) -> Node:
        return self.apply("float", [node], node.shape) if node.is_bool else node

    def nonzero(self, node: Node) -> Node:
        if node.op == "float":
            return node.args[0]
        return node if node.is_bool else self.map("ne", node, self.constant(0))

    def where(self, mask: Node, yes: Node, no: Node) -> Node:
        if yes.shape == no.shape and not mask.shape:
            if mask is self.true or yes is no:
                return yes
            if mask is self.false:
                return no
            if yes.is_bool and no.is_bool and not yes.shape:
                if yes is self.false and no is self.true:
                    return self.negate(mask)
                if no is mask or no is self.false:
                    return self.both(mask, yes)
                if yes is mask or yes is self.true:
                    return self.either(mask, no)
        if mask.op == "logical_not":
            mask, yes, no = mask.args[0], no, yes
        is_bool = yes.is_bool and no.is_bool
        args = [mask, yes, no] if is_bool else [mask, self.real(yes), self.real(no)]
        return self.apply("where", args, self.common_shape(*args), is_bool=is_bool)

    def negate(self, mask: Node) -> Node:
        if mask.op == "logical_not":
            return mask.args[0]
        result = self.map("logical_not", mask)
        if result.value is None:
            result.facts = frozenset([-mask.id])
        return result

    def both(self, a: Node, b: Node) -> Node:
        facts = a.facts | b.facts
        if (
            self.false in (a, b)
            or -a.id in facts
            or -b.id in facts
            or any(-fact in facts for fact in b.facts)
        ):
            return self.false
        if self.implies(a, b):
            return a
        if self.implies(b, a):
            return b
        if facts not in self._by_facts:
            result = self.map("logical_and", a, b)
            if len(facts) > _MOST_FACTS:
                return result
            result.facts, self._by_facts[facts] = facts, result
            self._by_facts.setdefault(a.facts, a)
        return self._by_facts[facts]

    def either(self, a: Node, b: Node) -> Node:
        if self.implies(a, b):
            return b
        if self.implies(b, a):
            return a
        if (-a.id in b.facts and len(b.facts) == 1) or (-b.id in a.facts and len(a.facts) == 1):
            return self.true
        differing = a.facts ^ b.facts
        if len(differing) == 2 and sum(differing) == 0 and a.facts & b.facts in self._by_facts:
            return self._by_facts[a.facts & b.facts]
        return self.map("logical_or", a, b)

    def implies(self, a: Node, b: Node) -> bool:
        """True only if `b` is sure to hold wherever `a` does."""
        return a is self.false or b.facts <= a.facts

    def _add(
        self,
        key: Hashable,
        op: str,
        args: tuple[Node, ...],
        params: tuple[Any, ...],
        shape: Shape,
        is_bool: bool,
    ) -> Node:
        number = len(self._nodes) + 1
        node = self._nodes[key] = Node(
            number, op, args, params, shape, is_bool, self.line, frozenset([number])
        )
        self._values += 0 if op == "input" else node.size
        if self._values > limits.MOST_VALUES:
            raise LimitError(
                f"the program computes more than the limit of {limits.MOST_VALUES:,} values in a step. "
                "Use smaller arrays or shorter loops.",
                self.line,
            )
        return node
