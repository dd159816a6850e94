"""Arithmetic on numbers and arrays, with a fault wherever Python, NumPy or torch would raise.

Python's own numbers differ from NumPy's: integers never wrap around, truth values count as 0 and 1, and a
result that is undefined raises.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from . import arrays
from .dtypes import FLOAT, INT, Origin
from .graph import Graph
from .kernels import DIVISIONS, ON_BITS, ROUNDINGS
from .limits import LARGEST_NUMBER, LARGEST_WHOLE
from .merging import merge
from .node import Node
from .values import Value, within

_ON_WHOLE_CONSTANTS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "pow", "neg", "abs")},
    **{"div": operator.truediv, "floor_divide": operator.floordiv, "remainder": operator.mod},
    **{"bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor},
    **{"left_shift": operator.lshift, "right_shift": operator.rshift, "bitwise_not": operator.invert},
}
_TINY, _BELOW_ONE = math.ulp(0), math.nextafter(1, 0)
_DOMAINS: dict[str, tuple[float, float]] = {
    **dict.fromkeys(("log", "log2", "log10"), (_TINY, math.inf)),
    **dict.fromkeys(("asin", "acos"), (-1, 1)),
    **dict.fromkeys(("exp", "expm1"), (-math.inf, 709.782712893384)),
    **dict.fromkeys(("sinh", "cosh"), (-710.4758600739439, 710.4758600739439)),
    **{"sqrt": (0, math.inf), "log1p": (-_BELOW_ONE, math.inf), "exp2": (-math.inf, math.nextafter(1024, 0))},
    **{"acosh": (1, math.inf), "atanh": (-_BELOW_ONE, _BELOW_ONE)},
}
_BY_ZERO = "this divides by zero. Add a small number to the divisor, as in x / (y + 1e-6)."
_TOO_WIDE = "this whole number needs more than 64 bits. Keep it smaller with %, or use float(...)."
_NOT_WHOLE = "this operation needs whole numbers. Use int(...)."
_SPLITTER = 2.0**27 + 1  # splits a float64 into halves whose products are exact


def operate(g: Graph, op: str, *args: Node) -> Value:
    """An operator. Its rules are Python's if all operands are Python's own numbers."""
    if any(arg.origin != Origin.PYTHON for arg in args):
        return elementwise(g, op, *args)
    if op in ON_BITS or op == "bitwise_not":
        args = tuple(arrays.as_whole(g, arg, _NOT_WHOLE) for arg in args)
    if all(isinstance(arg.known, int) for arg in args):
        return _folded(g, op, [arg.known for arg in args])
    if op in ("bitwise_and", "bitwise_or") and all(arg.is_bool for arg in args):
        return (g.both if op == "bitwise_and" else g.either)(*args)
    if op != "bitwise_xor":
        args = tuple(g.cast(arg, INT) if arg.is_bool else arg for arg in args)
    if op == "div" or op in DIVISIONS:
        g.fail_where(_is_zero(g, args[1]), _BY_ZERO, op)
    if op == "pow":
        return _power(g, *args)
    if op in ("left_shift", "right_shift"):
        g.fail_where(
            arrays.outside(g, args[1], 0, math.inf), "this shifts by a negative count. Use max(n, 0)."
        )
    return _without_overflow(g, op, *args)


def elementwise(g: Graph, op: str, *args: Node) -> Node:
    """A function of NumPy or torch."""
    if op in ON_BITS or op == "bitwise_not":
        args = tuple(arrays.as_whole(g, arg, _NOT_WHOLE) for arg in args)
    result = arrays.within_63_bits(g, g.map(op, *args))
    if op == "pow" and not result.is_real:
        problem = (
            "a whole number of NumPy or torch has no negative power. Write the base as a real number: 2.0."
        )
        arrays.fail_if(g, arrays.outside(g, args[1], 0, math.inf), problem)
    if op in DIVISIONS and not result.is_real and result.origin == Origin.TORCH:
        arrays.fail_if(g, _is_zero(g, args[1]), _BY_ZERO, op)
    return result


def of_math(g: Graph, op: str, *args: Node) -> Node:
    """A function of the module `math`."""
    if any(arg.shape for arg in args):
        return elementwise(g, op, *args)
    args = tuple(g.with_origin(arg, Origin.PYTHON) for arg in args)
    if op in ROUNDINGS:
        return arrays.converted(g, g.map(op, args[0]), INT) if args[0].is_real else to_int(g, args[0])
    if op == "gcd":
        return elementwise(g, op, *args)
    args = tuple(g.cast(arg, FLOAT) for arg in args)
    if op in _DOMAINS:
        problem = f"math.{op} has no value for this number. Limit the number with min or max."
        g.fail_where(arrays.outside(g, args[0], *_DOMAINS[op]), problem, op)
    return operate(g, op, *args) if op in ("pow", "fmod") else g.map(op, *args)


def to_int(g: Graph, node: Node) -> Node:
    """`int(node)`."""
    if node.known is not None and math.isfinite(node.known):
        return g.constant(int(node.known))
    return g.with_origin(arrays.converted(g, node, INT), Origin.PYTHON)


def rounded(g: Graph, node: Node, decimals: Node) -> Node:
    """`node` rounded to so many decimals, with ties going to the even one."""
    if not node.is_real and decimals.bounds[0] >= 0:
        return g.cast(node, INT) if node.is_bool else node
    if node.origin == Origin.PYTHON and node.known is not None and isinstance(decimals.known, int):
        return g.constant(round(node.known, max(decimals.known, -400)))
    real, is_coarse = g.real(node), g.map("lt", decimals, g.constant(0))
    scale = g.with_origin(g.map("pow", g.constant(10.0), g.map("abs", decimals)), Origin.PYTHON)
    scaled = g.where(is_coarse, g.map("div", real, scale), g.map("mul", real, scale))
    nearest = g.map("round", scaled)
    if node.origin == Origin.PYTHON and (decimals.known is None or decimals.known > 0):
        # Python rounds the exact product: 0.15 is a little less than that, although 0.15 * 10 gives 1.5.
        error = g.map("sign", _error_of_product(g, real, scale, scaled))
        is_tie = g.map("eq", g.map("abs", g.map("sub", scaled, nearest)), g.constant(0.5))
        nudged = g.map("round", g.map("add", scaled, g.map("mul", error, g.constant(0.25))))
        nearest = g.where(g.both(is_tie, g.negate(is_coarse)), nudged, nearest)
    result = g.where(is_coarse, g.map("mul", nearest, scale), g.map("div", nearest, scale))
    return arrays.converted(g, result, node.dtype)


def _folded(g: Graph, op: str, numbers: list[int]) -> Node:
    first, last = numbers[0], numbers[-1]
    grows = (op == "pow" and abs(first) > 1) or (op == "left_shift" and first)
    if grows and last > math.log2(LARGEST_NUMBER):
        raise g.too_large()
    try:
        return g.constant(_ON_WHOLE_CONSTANTS[op](*(map(int, numbers) if op == "bitwise_not" else numbers)))
    except (ZeroDivisionError, ValueError):
        raise g.error(
            _BY_ZERO if op not in ON_BITS else "this shifts by a negative count. Use 0 or more."
        ) from None


def _is_zero(g: Graph, node: Node) -> Node:
    return g.map("eq", node, g.constant(0)) if node.bounds[0] <= 0 <= node.bounds[1] else g.false


def _without_overflow(g: Graph, op: str, *args: Node) -> Node:
    result = g.map(op, *args)
    if (
        op in ("add", "sub", "mul", "pow", "left_shift")
        and not result.is_real
        and not result.is_within(LARGEST_WHOLE)
    ):
        first, second = (g.cast(arg, FLOAT) for arg in args)
        if op == "left_shift":
            op, second = "mul", g.map("exp2", second)
        estimate = g.map("abs", g.map(op, first, second))
        g.fail_where(arrays.outside(g, estimate, 0, LARGEST_WHOLE), _TOO_WIDE)
    return result


def _power(g: Graph, base: Node, exponent: Node) -> Value:
    if not base.is_real and not exponent.is_real:
        is_negative = g.mask(arrays.outside(g, exponent, 0, math.inf))
        fraction = within(g, is_negative, lambda: _power(g, g.cast(base, FLOAT), exponent))
        whole = within(g, g.negate(is_negative), lambda: _without_overflow(g, "pow", base, exponent))
        return merge(g, is_negative, fraction, whole) if fraction and whole else fraction or whole
    result = g.map("pow", base, exponent)
    if abs(result.known or 0) > LARGEST_NUMBER and all(
        0 < abs(arg.known) < math.inf for arg in (base, exponent)
    ):
        raise g.too_large()
    is_whole = not exponent.is_real or (exponent.known is not None and exponent.known.is_integer())
    if exponent.known is None or exponent.known < 0 or not (is_whole or base.bounds[0] >= 0):
        are_finite = g.both(g.map("isfinite", base), g.map("isfinite", exponent))
        problem = "this power is undefined or too large. Keep its base positive and small."
        g.fail_where(g.both(are_finite, g.negate(g.map("isfinite", result))), problem, "pow")
    return result


def _error_of_product(g: Graph, a: Node, b: Node, product: Node) -> Node:
    """What rounding took from a * b (Dekker, 1971)."""

    def halves(x: Node) -> tuple[Node, Node]:
        wide = g.map("mul", x, g.constant(_SPLITTER))
        high = g.map("sub", wide, g.map("sub", wide, x))
        return high, g.map("sub", x, high)

    error = g.map("neg", product)
    for left in halves(a):
        for right in halves(b):
            error = g.map("add", error, g.map("mul", left, right))
    return error
