"""The functions of NumPy and torch that work along an axis."""

import functools
import math
from collections.abc import Callable

from . import arrays, containers, indexing
from . import python_functions as python
from .graph import Graph, Node
from .values import Items, Slice, Value


def _sum(g: Graph, node: Node) -> Node:
    return arrays.reduce(g, "sum", node)


def _mean(g: Graph, node: Node) -> Node:
    return g.map("div", _sum(g, node), g.constant(node.shape[0]))


def _median(g: Graph, node: Node, is_lower: bool = False) -> Node:
    count, ordered = node.shape[0], g.apply("sort", [g.real(node)], node.shape, 0)
    low, high = (indexing.read(g, ordered, g.constant(at)) for at in ((count - 1) // 2, count // 2))
    return low if is_lower else g.map("div", g.map("add", low, high), g.constant(2))


def _reduction(
    first_axis: str | Callable[[Graph, Node], Node], of_list: Callable[[Graph, Value], Node] | None = None
) -> Callable[..., Node]:
    """`of_list` serves lists whose length depends on a condition, which cannot become arrays."""

    def function(g: Graph, x: Value, axis: Value = None, *, keepdims: Value = None) -> Node:
        is_ragged = isinstance(x, Items) and any(mask is not g.true for mask, _ in containers.entries(g, x))
        if of_list and is_ragged and axis is None:
            return arrays.scalar(g, of_list(g, x), "each item of this list")
        node = arrays.array(g, x)
        if first_axis in ("amax", "amin") and axis is not None and not node.shape:
            raise g.error(
                "the second argument here is an axis. To compare two numbers, use max(a, b) or min(a, b)."
            )
        if isinstance(first_axis, str):
            return arrays.along(g, node, axis, keepdims, functools.partial(arrays.reduce, g, first_axis))
        return arrays.along(g, node, axis, keepdims, functools.partial(first_axis, g))

    return function


def _spread(is_root: bool, usual_ddof: int) -> Callable[..., Node]:
    def function(
        g: Graph,
        x: Value,
        axis: Value = None,
        *,
        ddof: Value = None,
        unbiased: Value = None,
        keepdims: Value = None,
    ) -> Node:
        given = unbiased if ddof is None else ddof
        lost = usual_ddof if given is None else arrays.fixed(g, given, "ddof")

        def variance(node: Node) -> Node:
            deviation = g.map("sub", node, _mean(g, node))
            return g.map("div", _sum(g, g.map("mul", deviation, deviation)), g.constant(node.shape[0] - lost))

        result = arrays.along(g, arrays.array(g, x), axis, keepdims, variance)
        return g.map("sqrt", result) if is_root else result

    return function


def norm(g: Graph, x: Value, ord: Value = None, axis: Value = None, keepdims: Value = None) -> Node:
    node, power = arrays.array(g, x), 2.0 if ord in (None, "fro") else arrays.fixed(g, ord, "ord")
    if len(node.shape) > 1 and ord not in (None, "fro") and not isinstance(axis, Node):
        raise g.error("norms of matrices are not available. Flatten the array, or give one axis.")

    def of(node: Node) -> Node:
        if power == 2:
            return g.map("sqrt", _sum(g, g.map("mul", node, node)))
        if power == 0:
            return _sum(g, g.nonzero(node))
        if math.isinf(power):
            return arrays.reduce(g, "amax" if power > 0 else "amin", g.map("abs", node))
        return g.map(
            "pow", _sum(g, g.map("pow", g.map("abs", node), g.constant(power))), g.constant(1 / power)
        )

    return arrays.along(g, node, axis, keepdims, of)


def _average(g: Graph, x: Value, axis: Value = None, weights: Value = None) -> Node:
    if weights is None:
        return REDUCTIONS["mean"](g, x, axis)
    node, shares = arrays.array(g, x), arrays.array(g, weights)
    if node.shape != shares.shape:
        raise g.error(f"the weights must have shape {node.shape}, got {shares.shape}. Make them match.")
    return g.map("div", *(REDUCTIONS["sum"](g, each, axis) for each in (g.map("mul", node, shares), shares)))


def _scan(op: str, flattens: bool = False) -> Callable[..., Node]:
    def function(g: Graph, x: Value, axis: Value = None) -> Node:
        node = g.real(arrays.array(g, x))
        if not node.shape or (flattens and axis is None):
            node = arrays.flatten(g, node)
        at = len(node.shape) - 1 if axis is None else arrays.axis_of(g, node.shape, axis)
        return g.apply(op, [node], node.shape, at)

    return function


def _diff(g: Graph, x: Value, *, axis: Value = None) -> Node:
    node = arrays.array(g, x)
    skipped = [Slice(None, None, None)] * arrays.axis_of(g, node.shape, axis or g.constant(-1))
    ends = (Slice(g.constant(1), None, None), Slice(None, g.constant(-1), None))
    return g.map("sub", *(indexing.read(g, node, Items.of(g, [*skipped, end], True)) for end in ends))


def _softmax(g: Graph, x: Value, axis: Value = None) -> Node:
    node = arrays.array(g, x)
    powers = g.map("exp", g.map("sub", node, REDUCTIONS["amax"](g, node, axis, keepdims=g.true)))
    return g.map("div", powers, REDUCTIONS["sum"](g, powers, axis, keepdims=g.true))


def _torch_extreme(name: str) -> Callable[..., Node]:
    def function(g: Graph, x: Value, other: Value = None) -> Node:
        if other is None:
            return REDUCTIONS[name](g, x)
        a, b = arrays.array(g, x), arrays.array(g, other)
        if a.shape and b.known is not None:
            raise g.error(
                f"torch.{name} with a fixed number is ambiguous. Use torch.{name}imum or torch.a{name}."
            )
        return g.map(f"{name}imum", a, b)

    return function


REDUCTIONS: dict[str, Callable[..., Node]] = {
    **dict.fromkeys(("sum", "fsum"), _reduction("sum", python.total)),
    **dict.fromkeys(("max", "amax"), _reduction("amax", python.extreme(True))),
    **dict.fromkeys(("min", "amin"), _reduction("amin", python.extreme(False))),
    **{name: _reduction(name) for name in ("prod", "argmax", "argmin")},
    "any": _reduction("any", python.quantifier(True)),
    "all": _reduction("all", python.quantifier(False)),
    "mean": _reduction(_mean, lambda g, x: g.map("div", python.total(g, x), python.length(g, x))),
    "median": _reduction(_median),
    "count_nonzero": _reduction(lambda g, node: _sum(g, g.nonzero(node))),
    "ptp": _reduction(lambda g, node: g.map("sub", *(arrays.reduce(g, op, node) for op in ("amax", "amin")))),
    "std": _spread(True, 0),
    "var": _spread(False, 0),
    "norm": norm,
    "vector_norm": norm,
    "average": _average,
    "cumsum": _scan("cumsum", flattens=True),
    "argsort": _scan("argsort"),
    "diff": _diff,
    "softmax": _softmax,
}
NUMPY_ONLY = {"sort": _scan("sort")}
TORCH_ONLY: dict[str, Callable[..., Node]] = {
    "std": _spread(True, 1),
    "var": _spread(False, 1),
    "median": _reduction(functools.partial(_median, is_lower=True)),
    "max": _torch_extreme("max"),
    "min": _torch_extreme("min"),
}
