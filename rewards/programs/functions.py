"""The functions of `math`, NumPy and torch that compute a new value from the contents of their arguments."""

import ast
import functools
import math
from collections.abc import Callable

import numpy as np

from . import arithmetic, arrays, distances, dtypes, einsum, iteration, kernels, reductions, tiling
from . import python_functions as python
from .arrays import array
from .dtypes import FLOAT, FLOAT32, Origin
from .graph import VARYING_LENGTH, Graph
from .node import Node
from .values import Items, Value, held

_SYNONYMS = {
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    **{"absolute": "abs", "negative": "neg", "fix": "trunc", "invert": "bitwise_not"},
    **{"degrees": "rad2deg", "radians": "deg2rad", "power": "pow", "mod": "remainder"},
    **{"subtract": "sub", "multiply": "mul", "divide": "div", "true_divide": "div"},
    **{"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge", "not_equal": "ne"},
    **{"clamp_min": "maximum", "clamp_max": "minimum"},
}
_OF_ONE = (*kernels.UNARY, *kernels.TESTS, "logical_not")
_OF_TWO = (*kernels.BINARY, *kernels.COMPARISONS, "logical_and", "logical_or", "logical_xor")


def _elementwise(apply: Callable[..., Node]) -> dict[str, Callable[..., Node]]:
    def of_one(op: str) -> Callable[..., Node]:
        return lambda g, x: apply(g, op, array(g, x))

    def of_two(op: str) -> Callable[..., Node]:
        return lambda g, x, y: apply(g, op, array(g, x), array(g, y))

    def log(g: Graph, x: Value, base: Value = None) -> Node:
        result = apply(g, "log", array(g, x))
        return result if base is None else array(g, arithmetic.operate(g, "div", result, log(g, base)))

    named = {op: of_one(op) for op in _OF_ONE} | {op: of_two(op) for op in _OF_TWO}
    return named | {name: named[op] for name, op in _SYNONYMS.items()} | {"log": log}


def _in_numpy(g: Graph, op: str, *args: Node) -> Node:
    if all(arg.origin == Origin.PYTHON for arg in args):
        args = tuple(g.with_origin(arg, Origin.NUMPY) for arg in args)
    return arithmetic.elementwise(g, op, *args)


def _round(g: Graph, x: Value, decimals: Value = None) -> Node:
    node = array(g, x)
    node = g.with_origin(node, max(node.origin, Origin.NUMPY))
    if decimals is None:
        return g.map("round", node)
    return arithmetic.rounded(g, node, arrays.scalar(g, decimals, "the number of decimals"))


def _reciprocal(g: Graph, x: Value) -> Node:
    node = array(g, x)
    result = g.map("div", g.constant(1), node)
    return result if node.origin == Origin.TORCH else arrays.converted(g, result, node.dtype)


def _places(g: Graph, x: Value) -> Node:
    """Where the flattened `x` is not 0."""
    mask = arrays.flatten(g, g.nonzero(array(g, x)))
    if mask.kept:
        raise g.error(VARYING_LENGTH)
    return g.selection(arrays.counting(g, mask.size), mask)


def _nonzero(g: Graph, x: Value) -> Items:
    if len(array(g, x).shape) != 1:
        raise g.error("only the places in a vector can be listed. Index with the condition, as in x[x > 0].")
    return Items.of(g, [held(g, _places(g, x))], is_tuple=True)


def _where(g: Graph, condition: Value, x: Value = None, y: Value = None) -> Value:
    if x is None and y is None:
        return _nonzero(g, condition)
    mask, yes, no = g.nonzero(array(g, condition)), array(g, x), array(g, y)
    result = g.where(mask, yes, no)
    if mask.origin == Origin.TORCH and result.is_real and yes.origin == no.origin == Origin.PYTHON:
        return g.cast(result, FLOAT32)
    return result


def _select(g: Graph, condlist: Value, choicelist: Value, default: Value = None) -> Node:
    conditions, choices = iteration.elements(g, condlist), iteration.elements(g, choicelist)
    if len(conditions) != len(choices):
        raise g.error("np.select needs two lists of the same length. Make them match.")
    result = array(g, default or g.constant(0))
    for condition, choice in reversed(list(zip(conditions, choices, strict=True))):
        result = _where(g, condition, choice, result)
    return result


def _stack(g: Graph, parts: Value, axis: Value = None) -> Node:
    node = array(g, parts)
    return (
        node
        if axis is None or not node.shape
        else arrays.move_axis(g, node, 0, arrays.axis_of(g, node.shape, axis))
    )


def _concatenate(g: Graph, parts: Value, axis: Value = ...) -> Node:
    nodes = [array(g, part) for part in iteration.elements(g, parts)]
    if axis is None:
        return arrays.concatenate(g, [arrays.flatten(g, node) for node in nodes])
    if axis is ... or not nodes or not all(node.shape for node in nodes):
        return arrays.concatenate(g, nodes)
    moved = [arrays.move_axis(g, node, arrays.axis_of(g, node.shape, axis), 0) for node in nodes]
    return arrays.move_axis(g, arrays.concatenate(g, moved), 0, arrays.axis_of(g, nodes[0].shape, axis))


def _hstack(g: Graph, parts: Value) -> Node:
    is_flat = all(len(array(g, part).shape) < 2 for part in iteration.elements(g, parts))
    return _concatenate(g, parts, None if is_flat else g.constant(1))


def _vstack(g: Graph, parts: Value) -> Node:
    nodes = [array(g, part) for part in iteration.elements(g, parts)]
    return arrays.concatenate(
        g, [n if len(n.shape) > 1 else arrays.reshape(g, n, (1, n.size)) for n in nodes]
    )


def _append(g: Graph, x: Value, values: Value, axis: Value = None) -> Node:
    return _concatenate(g, Items.of(g, [x, values]), axis)


def _roll(g: Graph, x: Value, shift: Value, axis: Value = None) -> Node:
    node = array(g, x)
    if isinstance(shift, Items) or isinstance(axis, Items):
        shifts, axes = (iteration.elements(g, n) if isinstance(n, Items) else [n] for n in (shift, axis))
        count = max(len(shifts), len(axes))
        if not {len(shifts), len(axes)} <= {1, count}:
            raise g.error("the numbers of shifts and axes differ. Give one shift for each axis.")
        for at in range(count):
            node = _roll_once(g, node, shifts[at % len(shifts)], axes[at % len(axes)])
        return node
    return _roll_once(g, node, shift, axis)


def _roll_once(g: Graph, node: Node, shift: Value, axis: Value) -> Node:
    line, at = (arrays.flatten(g, node), 0) if axis is None else (node, arrays.axis_of(g, node.shape, axis))
    count = arrays.as_whole(
        g, arrays.scalar(g, shift, "the shift"), "the shift has a fraction. Use int(...)."
    )
    if not node.size or not node.shape:
        return node
    index = g.map("sub", arrays.counting(g, line.shape[at]), g.cast(count, dtypes.INT))
    return arrays.reshape(g, arrays.take(g, line, at, index), node.shape)


def _clip(g: Graph, x: Value, min: Value = None, max: Value = None) -> Node:
    node = array(g, x)
    node = g.with_origin(node, node.origin or Origin.NUMPY)
    if min is not None:
        node = g.map("maximum", node, array(g, min))
    return node if max is None else g.map("minimum", node, array(g, max))


def _closeness(relative: float, absolute: float) -> Callable[..., Node]:
    def function(g: Graph, a: Value, b: Value, rtol: Value = None, atol: Value = None) -> Node:
        x, y = g.real(array(g, a)), g.real(array(g, b))
        slack = g.map("mul", array(g, rtol or g.constant(relative)), g.map("abs", y))
        slack = g.map("add", slack, array(g, atol or g.constant(absolute)))
        is_near = g.map(
            "logical_and", g.map("le", g.map("abs", g.map("sub", x, y)), slack), g.map("isfinite", y)
        )
        return g.map("logical_or", is_near, g.map("eq", x, y))

    return function


def _math_is_close(g: Graph, a: Value, b: Value, *, rel_tol: Value = None, abs_tol: Value = None) -> Node:
    larger = g.map("maximum", g.map("abs", array(g, a)), g.map("abs", array(g, b)))
    slack = g.map("mul", array(g, rel_tol or g.constant(1e-9)), larger)
    is_close = _closeness(0, 0)(g, a, b, None, g.map("maximum", slack, array(g, abs_tol or g.constant(0))))
    is_close = g.map(
        "logical_and", is_close, g.map("eq", g.map("isinf", array(g, a)), g.map("isinf", array(g, b)))
    )
    return g.with_origin(is_close, Origin.PYTHON)


def _array_equal(g: Graph, a: Value, b: Value) -> Node:
    if a is None or b is None:
        return g.false
    x, y = array(g, a), array(g, b)
    if x.kept or y.kept:
        raise g.error(VARYING_LENGTH)
    return g.mask(reductions.SHARED["all"](g, g.map("eq", x, y))) if x.shape == y.shape else g.false


def _all_close(g: Graph, a: Value, b: Value, rtol: Value = None, atol: Value = None) -> Node:
    return g.mask(reductions.SHARED["all"](g, _closeness(1e-5, 1e-8)(g, a, b, rtol, atol)))


def _nan_to_num(
    g: Graph, x: Value, *, copy: Value = None, nan: Value = None, posinf: Value = None, neginf: Value = None
) -> Node:
    if copy is not None and not arrays.fixed(g, copy, "copy"):
        raise g.error("nan_to_num cannot work in place. Remove copy=False, and assign the result.")
    node = array(g, x)
    if not node.is_real:
        return node
    largest = float(np.finfo(node.dtype).max)
    ends = g.where(
        g.map("gt", node, g.constant(0)),
        g.cast(array(g, posinf or g.constant(largest)), node.dtype),
        g.cast(array(g, neginf or g.constant(-largest)), node.dtype),
    )
    return g.where(
        g.map("isnan", node), array(g, nan or g.constant(0)), g.where(g.map("isinf", node), ends, node)
    )


def _cross(g: Graph, a: Value, b: Value, *, axis: Value = None) -> Node:
    u, v = array(g, a), array(g, b)
    if axis is not None:
        arrays.axis_of(g, u.shape, axis)  # a vector has only one, so it is merely checked
    if u.shape != v.shape or u.shape not in ((2,), (3,)):
        raise g.error(
            f"a cross product needs two vectors of 3 values, got {u.shape} and {v.shape}. Slice them."
        )

    def part(i: int, j: int) -> Node:
        products = (
            g.map("mul", arrays.select(g, u, 0, m), arrays.select(g, v, 0, n)) for m, n in ((i, j), (j, i))
        )
        return g.map("sub", *products)

    return part(0, 1) if u.size == 2 else arrays.stack(g, [part(1, 2), part(2, 0), part(0, 1)])


def _interp(g: Graph, x: Value, xp: Value, fp: Value) -> Node:
    node = g.cast(array(g, x), FLOAT)
    knots, heights = (
        [g.cast(arrays.scalar(g, v, "a point"), FLOAT) for v in iteration.elements(g, each)]
        for each in (xp, fp)
    )
    if len(knots) != len(heights) or not knots:
        raise g.error("np.interp needs two lists of the same length. Make them match.")
    result = arrays.expand(g, heights[0], node.shape)
    for left, right, low, high in zip(knots, knots[1:], heights, heights[1:], strict=False):
        slope = g.map("div", g.map("sub", high, low), g.map("sub", right, left))
        between = g.map("add", low, g.map("mul", slope, g.map("sub", node, left)))
        result = g.where(g.map("ge", node, right), high, g.where(g.map("gt", node, left), between, result))
    return g.where(g.map("isnan", node), node, result)


def _cosine_similarity(g: Graph, a: Value, b: Value, axis: Value = None, eps: Value = None) -> Node:
    if axis is None and len(array(g, a).shape) > 1:
        axis = g.constant(1)
    first, second = (
        _normalize(g, each, None, axis or g.constant(-1), eps or g.constant(1e-8)) for each in (a, b)
    )
    return reductions.SHARED["sum"](g, g.map("mul", first, second), axis)


def _normalize(g: Graph, x: Value, ord: Value = None, axis: Value = None, eps: Value = None) -> Node:
    if axis is None and len(array(g, x).shape) > 1:
        axis = g.constant(1)
    length = reductions.vector_norm(g, x, ord, axis, g.true)
    return g.map("div", array(g, x), g.map("maximum", length, array(g, eps or g.constant(1e-12))))


def _outer(g: Graph, a: Value, b: Value) -> Node:
    column, row = array(g, a), arrays.flatten(g, array(g, b))
    return g.map("mul", arrays.reshape(g, column, (column.size, 1)), row)


def _inner(g: Graph, a: Value, b: Value) -> Node:
    other = array(g, b)
    return arrays.matmul(g, array(g, a), arrays.permute(g, other, range(len(other.shape))[::-1]))


def _cube_root(g: Graph, x: Value) -> Node:
    node = g.real(array(g, x))
    root = g.map("copysign", g.map("pow", g.map("abs", node), g.constant(1 / 3)), node)
    whole = g.map("round", root)  # the power above gives 3.9999999999999996 for 64
    return g.where(g.map("eq", g.map("mul", whole, g.map("mul", whole, whole)), node), whole, root)


def _distance(g: Graph, a: Value, b: Value, ord: Value = None) -> Node:
    return reductions.vector_norm(g, g.map("sub", g.real(array(g, a)), g.real(array(g, b))), ord)


def _math_remainder(g: Graph, x: Value, y: Value) -> Node:
    a, b = g.real(array(g, x)), g.real(array(g, y))
    quotient = array(g, arithmetic.operate(g, "div", a, b))
    return g.map("sub", a, g.map("mul", b, g.map("round", quotient)))


def _exact_sum(g: Graph, values: Value) -> Node:
    """Each addition's rounding error is kept and added at the end (Neumaier, 1974)."""
    total = error = g.constant(0.0)
    for mask, value in iteration.entries(g, values):
        node = g.where(mask, g.cast(arrays.scalar(g, value, "each item"), FLOAT), g.constant(0.0))
        new = g.map("add", total, node)
        taken = g.map("sub", new, total)
        lost = g.map("add", g.map("sub", total, g.map("sub", new, taken)), g.map("sub", node, taken))
        total, error = new, g.map("add", error, lost)
    return g.where(g.map("isfinite", total), g.map("add", total, error), total)


def _as_float(function: Callable[..., Node]) -> Callable[..., Node]:
    """The functions of `math` give Python's own numbers."""

    @functools.wraps(function)
    def wrapped(g: Graph, *args: Value, **named: Value) -> Node:
        return g.with_origin(g.cast(function(g, *args, **named), FLOAT), Origin.PYTHON)

    return wrapped


def _heaviside(g: Graph, x: Value, at_zero: Value) -> Node:
    node = g.real(array(g, x))
    return g.where(g.map("eq", node, g.constant(0)), array(g, at_zero), g.map("relu", g.map("sign", node)))


def _is_in(g: Graph, x: Value, among: Value) -> Node:
    node = array(g, x)
    column = arrays.spread(g, arrays.flatten(g, array(g, among)), 1 + len(node.shape))
    return arrays.reduce(g, "any", g.map("eq", column, node))


def _with_alpha(op: str) -> Callable[..., Node]:
    """Torch's `add` and `sub`, which can scale their second argument."""

    def function(g: Graph, x: Value, y: Value, *, alpha: Value = None) -> Node:
        other = array(g, y) if alpha is None else g.map("mul", array(g, y), array(g, alpha))
        return _in_numpy(g, op, array(g, x), other)

    return function


def _float_abs(g: Graph, x: Value) -> Node:
    return g.map("abs", g.real(array(g, x)))


_SHARED: dict[str, Callable[..., Value]] = {
    **_elementwise(_in_numpy),
    **reductions.SHARED,
    "heaviside": _heaviside,
    "isin": _is_in,
    **dict.fromkeys(("clip", "clamp"), _clip),
    **dict.fromkeys(("round", "around"), _round),
    **dict.fromkeys(("concatenate", "concat", "cat"), _concatenate),
    **dict.fromkeys(("dot", "matmul"), lambda g, a, b: arrays.matmul(g, array(g, a), array(g, b))),
    **{"inner": _inner, "outer": _outer, "cross": _cross, "dist": _distance, "interp": _interp},
    **{"stack": _stack, "hstack": _hstack, "vstack": _vstack, "append": _append, "roll": _roll},
    **{"where": _where, "nan_to_num": _nan_to_num, "reciprocal": _reciprocal, "cbrt": _cube_root},
    **{"tile": tiling.tile, "einsum": einsum.einsum, "trace": einsum.trace},
    "fabs": _float_abs,
    "rint": lambda g, x: g.map("round", g.real(array(g, x))),
    "square": lambda g, x: _in_numpy(g, "pow", array(g, x), g.constant(2)),
    "softplus": lambda g, x: g.map("logaddexp", array(g, x), g.constant(0)),
    "cosine_similarity": _cosine_similarity,
    "isclose": _closeness(1e-5, 1e-8),
}
OF_NUMPY: dict[str, Callable[..., Value]] = {
    **_SHARED,
    **reductions.OF_NUMPY,
    "equal": _SHARED["eq"],
    "select": _select,
    "nonzero": _nonzero,
    "flatnonzero": _places,
    "repeat": tiling.repeat,
}
OF_TORCH: dict[str, Callable[..., Value]] = {
    **_SHARED,
    **reductions.OF_TORCH,
    **{op: _with_alpha(op) for op in ("add", "sub")},
    "normalize": _normalize,
    "lerp": reductions.lerp,
    "cdist": distances.torch_cdist,
    "repeat_interleave": tiling.repeat,
    "masked_fill": lambda g, x, mask, value: _where(
        g, mask, arrays.converted(g, array(g, value), array(g, x).dtype), x
    ),
}
GIVING_BOOL: dict[str, Callable[..., Value]] = {"array_equal": _array_equal, "allclose": _all_close}
"""These give Python's own True or False."""
OF_MATH: dict[str, Callable[..., Value]] = {
    **{name: each for name, each in _elementwise(arithmetic.of_math).items() if hasattr(math, name)},
    "fabs": _as_float(_float_abs),
    "cbrt": _as_float(_cube_root),
    "dist": _as_float(_distance),
    "fsum": _as_float(_exact_sum),
    "hypot": _as_float(lambda g, *values: reductions.vector_norm(g, Items.of(g, values))),
    "remainder": _as_float(_math_remainder),
    "isclose": _math_is_close,
    "prod": lambda g, values, *, start=None: python.folded(g, ast.Mult(), values, start or g.constant(1)),
}
