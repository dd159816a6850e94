"""The graph of tensor operations that a translation builds, simplified as it grows."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from . import bounds, dtypes, limits
from .dtypes import BOOL, FLOAT, INT, DType, Origin, Type
from .host_kernels import HOST_KERNELS
from .kernels import COMPARISONS, ELEMENTWISE, LOGICAL, REAL_VALUED, ROUNDINGS, TESTS
from .limits import LimitError, ProgramError
from .node import Fault, Node, Shape

# These are shared within a line only, so that a value that is not finite is traced to the right one.
_CAN_FAIL = {"div", "pow", "sqrt", "log", "log2", "log10", "log1p", "exp", "asin", "acos", "remainder"}
_ON_TRUTH_VALUES = {
    **dict.fromkeys(("add", "maximum", "fmax", "bitwise_or"), "logical_or"),
    **dict.fromkeys(("mul", "minimum", "fmin", "bitwise_and"), "logical_and"),
    **{"bitwise_xor": "logical_xor", "bitwise_not": "logical_not"},
}
_MOST_FACTS = 32
_MASK = Type(BOOL, Origin.PYTHON)
VARYING_LENGTH = (
    "the length of this array depends on the state, so it works only in arithmetic, a loop, or a function "
    "such as sum, mean or max. Keep its size fixed, as in np.where(condition, values, 0)."
)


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

    def fail_where(self, mask: Node, problem: str, op: str | None = None) -> None:
        mask = self.both(self.active, mask)
        if mask is self.true:
            raise self.error(problem)
        if mask is not self.false:
            self.faults.append(Fault(mask, problem, self.line, op))

    def constant(self, number: float) -> Node:
        """One of Python's numbers."""
        dtype = BOOL if isinstance(number, bool) else INT if isinstance(number, int) else FLOAT
        is_huge = dtype == INT and not -(2**63) <= number < 2**63
        if is_huge and abs(number) > limits.LARGEST_NUMBER:
            raise self.too_large()
        return self._fixed(np.array([number], object if is_huge else dtype), Type(dtype, Origin.PYTHON))

    def constants(self, values: np.ndarray) -> Node:
        return self._fixed(values[..., None], Type(values.dtype, Origin.NUMPY))

    def input(self, source: str, name: str, shape: Shape, dtype: DType = FLOAT) -> Node:
        kind = Type(dtype, Origin.NUMPY if shape else Origin.PYTHON)
        return self._nodes.get((source, name)) or self._add(
            (source, name), "input", (), (source, name), shape, kind
        )

    def apply(
        self, op: str, args: Sequence[Node], shape: Shape, *params: Any, dtype: DType | None = None
    ) -> Node:
        """By default, the result has the dtype of the first argument."""
        self.allow_shape(shape)
        self.spend()
        origin = max(*(arg.origin for arg in args), Origin.NUMPY if shape else Origin.PYTHON)
        kind = Type(args[0].dtype if dtype is None else dtype, origin)
        kept = self._common_selection(op, args, shape)
        args = [self._bare(arg) for arg in args]
        if any(arg.value is not None and arg.value.dtype == object for arg in args) and op != "cast":
            raise self._too_wide()
        if all(arg.value is not None for arg in args):
            with np.errstate(all="ignore"):
                result = self._fixed(HOST_KERNELS[op](*(arg.value for arg in args), *params), kind)
        else:
            key = (op, tuple(arg.id for arg in args), params, self.line if op in _CAN_FAIL else 0)
            bare = Type(kind.dtype, Origin.NUMPY if shape else Origin.PYTHON)
            result = self._nodes.get(key) or self._add(key, op, tuple(args), params, shape, bare)
        return self._alias(result, origin, kept)

    def map(self, op: str, *args: Node) -> Node:
        """An operation on each element, with the broadcasting and the types of NumPy or torch."""
        shape, origin = self.common_shape(*args), max(arg.origin for arg in args)
        dtype = self.common_dtype(*args)
        if dtype == BOOL:
            op = _ON_TRUTH_VALUES.get(op, op)
        if op in LOGICAL:
            return self.apply(op, [self.nonzero(arg) for arg in args], shape)
        if dtype.kind != "f":
            if op in ROUNDINGS or (op == "abs" and dtype == BOOL):
                return args[0]
            if op in REAL_VALUED:
                dtype = dtypes.default(FLOAT, origin) if op == "div" else dtypes.as_real(dtype, origin)
            elif op in COMPARISONS and any(arg.known is not None and abs(arg.known) > 2**63 for arg in args):
                dtype = FLOAT
            elif dtype == BOOL or op in COMPARISONS:
                dtype = INT
        args = tuple(self.with_origin(self.cast(arg, dtype), origin) for arg in args)
        if op in ("add", "mul") and args[0].known == (op == "mul"):
            return args[1]
        if op in ("add", "sub", "mul", "div", "pow") and args[1].known == (op not in ("add", "sub")):
            return args[0]
        if op == "pow" and args[1].known == 2:
            return self.map("mul", args[0], args[0])
        return self.apply(op, args, shape, dtype=BOOL if op in COMPARISONS or op in TESTS else dtype)

    def common_shape(self, *args: Node) -> Shape:
        shapes = [arg.shape for arg in args if arg.shape]
        try:
            return np.broadcast_shapes(*shapes) if shapes else ()
        except ValueError:
            listed = " and ".join(map(str, shapes))
            raise self.error(
                f"the shapes {listed} do not match. Slice the longer array, as in x[:2]."
            ) from None

    def common_dtype(self, *args: Node) -> DType:
        return dtypes.promoted(tuple(dict.fromkeys((arg.type, bool(arg.shape)) for arg in args)))

    def cast(self, node: Node, dtype: DType) -> Node:
        is_huge = node.value is not None and node.value.dtype == object
        if is_huge and dtype.kind in "iu":
            raise self._too_wide()
        if node.dtype == dtype:
            return node
        result = self.apply("cast", [node], node.shape, dtype, dtype=dtype)
        return (
            result
            if dtype in (BOOL, INT, FLOAT)
            else self.with_origin(result, max(node.origin, Origin.NUMPY))
        )

    def whole(self, node: Node, largest: float) -> Node:
        """Truncate a real value, which the caller knows to be within `largest`, or has checked to be."""
        result = self.apply("cast", [node], node.shape, INT, largest, dtype=INT)
        if result.value is None:
            low, high = bounds.of_result("trunc", [node.bounds], FLOAT, 0, False)
            result.bounds = self._bare(result).bounds = max(low, -largest), min(high, largest)
        return result

    def real(self, node: Node) -> Node:
        return node if node.is_real else self.cast(node, dtypes.default(FLOAT, node.origin))

    def with_origin(self, node: Node, origin: Origin) -> Node:
        """The same values under another library's rules. Python has neither arrays nor narrow dtypes."""
        if origin == Origin.PYTHON:
            if node.shape:
                origin = Origin.NUMPY
            elif node.dtype not in (BOOL, INT, FLOAT):
                node = self.cast(node, FLOAT if node.is_real else INT)
        return node if node.origin == origin else self._alias(node, origin, node.kept)

    def selection(self, node: Node, kept: Node | None) -> Node:
        """Those places along the first axis where `kept` is true; with None, all that there is room for."""
        return self._alias(node, node.origin, kept and self._bare(kept))

    def nonzero(self, node: Node) -> Node:
        if node.op == "cast" and node.args[0].is_bool:
            return node.args[0]
        return self.cast(node, BOOL)

    def mask(self, node: Node) -> Node:
        """The truth of one number, as the node that the rules below know it by."""
        return node if node.type == _MASK else self.with_origin(self.nonzero(node), Origin.PYTHON)

    def where(self, mask: Node, yes: Node, no: Node) -> Node:
        dtype, origin = self.common_dtype(yes, no), max(yes.origin, no.origin)
        yes, no = (self.with_origin(self.cast(each, dtype), origin) for each in (yes, no))
        if not mask.shape:
            mask = self.mask(mask)
        if yes.shape == no.shape and not mask.shape:
            if mask is self.true or yes is no:
                return yes
            if mask is self.false:
                return no
            if dtype == BOOL and not yes.shape and (simpler := self._logic(mask, yes, no)):
                return self.with_origin(simpler, origin)
        if mask.op == "logical_not":
            mask, yes, no = mask.args[0], no, yes
        return self.apply("where", [mask, yes, no], self.common_shape(mask, yes, no), dtype=dtype)

    def negate(self, mask: Node) -> Node:
        mask = self.mask(mask)
        if mask.op == "logical_not":
            return mask.args[0]
        result = self.map("logical_not", mask)
        if result.value is None:
            result.facts = frozenset([-mask.id])
        return result

    def both(self, a: Node, b: Node) -> Node:
        a, b = self.mask(a), self.mask(b)
        for one, other in ((a, b), (b, a)):
            if one.op == "logical_or" and other.op == "logical_not" and other.args[0] in one.args:
                return self.both(one.args[one.args[0] is other.args[0]], other)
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
        a, b = self.mask(a), self.mask(b)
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

    def _logic(self, mask: Node, yes: Node, no: Node) -> Node | None:
        yes, no = self.mask(yes), self.mask(no)
        if no is mask or no is self.false:
            return self.both(mask, yes)
        if yes is mask or yes is self.true:
            return self.either(mask, no)
        if yes is self.false:
            return self.both(self.negate(mask), no)
        return None

    def _common_selection(self, op: str, args: Sequence[Node], shape: Shape) -> Node | None:
        kept = next((arg.kept for arg in args if arg.kept), None)
        fits = (arg.kept is (kept if len(arg.shape) == len(shape) else None) for arg in args)
        if kept and (op not in ELEMENTWISE or not all(fits)):
            raise self.error(VARYING_LENGTH)
        return kept

    def _too_wide(self) -> ProgramError:
        return self.error("this whole number needs more than 64 bits. Use a smaller one, or float(...).")

    def _bare(self, node: Node) -> Node:
        return node.args[0] if node.op == "alias" else node

    def _alias(self, node: Node, origin: Origin, kept: Node | None) -> Node:
        """An alias computes nothing: it only carries what the operations themselves need not know."""
        node, kind = self._bare(node), Type(node.dtype, origin)
        if kept is None and node.origin == origin:
            return node
        if kept is None and node.value is not None:
            return self._fixed(node.value, kind)
        key = ("alias", node.id, origin, kept)
        if key not in self._nodes:
            self._add(key, "alias", (node,), (), node.shape, kind).kept = kept
        return self._nodes[key]

    def _fixed(self, values: np.ndarray, kind: Type) -> Node:
        key: Hashable = (kind, values.shape, values.tobytes())
        if values.ndim == 1:
            key = (kind, repr(number := values.item()), 0 if math.isfinite(number) else self.line)
        if key not in self._nodes:
            node = self._add(key, "constant", (), (), values.shape[:-1], kind)
            node.value = values
            if values.size and (low := float(values.min())) <= (high := float(values.max())):
                node.bounds = low, high
        return self._nodes[key]

    def _add(
        self,
        key: Hashable,
        op: str,
        args: tuple[Node, ...],
        params: tuple[Any, ...],
        shape: Shape,
        kind: Type,
    ) -> Node:
        number, span = len(self._nodes) + 1, bounds.of_dtype(kind.dtype)
        if args:
            length, is_square = (*args[0].shape, 1)[0], op == "mul" and args[0] is args[1]
            span = bounds.of_result(op, [arg.bounds for arg in args], kind.dtype, length, is_square)
        node = Node(number, op, args, params, shape, kind, self.line, span, frozenset([number]))
        self._nodes[key] = node
        self._values += 0 if op in ("input", "alias") else node.size
        if self._values > limits.MOST_VALUES:
            raise LimitError(
                f"the program computes more than the limit of {limits.MOST_VALUES:,} values in a step. "
                "Use smaller arrays or shorter loops.",
                self.line,
            )
        return node
