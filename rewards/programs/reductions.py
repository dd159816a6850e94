"""The functions of NumPy and torch that work along an axis."""

import functools
import math
from collections.abc import Callable

from . import arrays, creation, dtypes, indexing
from .dtypes import BOOL, INT, Origin
from .graph import VARYING_LENGTH, Graph
from .node import Node
from .values import Items, Slice, Value, held

_SUMMED_IN_PAIRS = 8
"""From this length NumPy stops adding one by one, which can decide a test such as `h.mean() >= 0.1`."""


def _sum(g: Graph, node: Node) -> Node:
    is_long_vector = len(node.shape) == 1 and node.size >= _SUMMED_IN_PAIRS and not node.kept
    if is_long_vector and node.is_real and node.origin == Origin.NUMPY:
        return g.apply("pairwise_sum", [node], (), 0)
    return arrays.reduce(g, "sum", node)


def _mean(g: Graph, node: Node) -> Node:
    return g.map("div", _sum(g, g.real(node)), arrays.length(g, node))


def _ordered(g: Graph, op: str, node: Node, axis: int = 0) -> Node:
    """`sort` or `argsort`."""
    numbers = g.cast(node, INT) if node.is_bool else node
    result = g.apply(op, [numbers], node.shape, axis, dtype=INT if op == "argsort" else None)
    return result if op == "argsort" else g.cast(result, node.dtype)


def _median(g: Graph, node: Node, is_lower: bool = False) -> Node:
    count, ordered = node.shape[0], _ordered(g, "sort", node)
    low, high, last = (indexing.read(g, ordered, g.constant(at)) for at in ((count - 1) // 2, count // 2, -1))
    middle = low if is_lower else g.map("div", g.map("add", g.real(low), g.real(high)), g.constant(2))
    return g.where(g.map("isnan", last), last, middle) if node.is_real else middle


def _quantile(whole: int) -> Callable[..., Node]:
    """With linear interpolation. `whole` is the `q` of the largest value."""

    def function(g: Graph, x: Value, q: Value, axis: Value = None, *, keepdims: Value = None) -> Node:
        node, levels = g.real(arrays.array(g, x)), arrays.array(g, q)
        if not node.size or len(levels.shape) > 1:
            raise g.error("this needs some values, and one number or a list as q. Test the length first.")
        if node.origin == Origin.TORCH:
            levels = g.cast(levels, node.dtype)
        problem = f"q must be from 0 to {whole}. Limit it with np.clip."
        arrays.fail_if(g, arrays.outside(g, levels, 0, whole), problem)
        shares = g.map("div", levels, g.constant(whole))
        g.allow_items(shares.size)
        listed = [arrays.select(g, shares, 0, at) for at in range(shares.size)] if shares.shape else [shares]
        results = [arrays.along(g, node, axis, keepdims, functools.partial(_at_share, g, n)) for n in listed]
        return arrays.stack(g, results) if shares.shape else results[0]

    return function


def _at_share(g: Graph, share: Node, node: Node) -> Node:
    """The value that lies `share` of the way through the sorted first axis."""
    ordered, last = _ordered(g, "sort", node), node.shape[0] - 1
    place = g.map("mul", share, g.constant(last))
    below = g.whole(g.map("floor", place), last)
    above = g.map("minimum", g.map("add", below, g.constant(1)), g.constant(last))
    low, high, largest = (arrays.take(g, ordered, 0, at) for at in (below, above, g.constant(last)))
    between = lerp(g, low, high, g.map("sub", place, g.map("floor", place)))
    return g.where(g.map("isnan", largest), largest, between)


def lerp(g: Graph, start: Value, end: Value, weight: Value) -> Node:
    """Measured from the nearer end, as NumPy and torch do, so that both ends are exact."""
    low, high, share = (arrays.array(g, each) for each in (start, end, weight))
    gap = g.map("sub", high, low)
    from_low = g.map("add", low, g.map("mul", gap, share))
    from_high = g.map("sub", high, g.map("mul", gap, g.map("sub", g.constant(1), share)))
    return g.where(g.map("lt", share, g.constant(0.5)), from_low, from_high)


def _reduction(first_axis: str | Callable[[Graph, Node], Node]) -> Callable[..., Node]:
    def function(
        g: Graph, x: Value, axis: Value = None, *, keepdims: Value = None, dtype: Value = None
    ) -> Node:
        node = arrays.array(g, x)
        if first_axis in ("amax", "amin") and axis is not None and not node.shape:
            raise g.error(
                "the second argument here is an axis. To compare two numbers, use max(a, b) or min(a, b)."
            )
        if dtype is not None:
            node = arrays.converted(g, node, creation.dtype_of(g, dtype))
        if isinstance(first_axis, str):
            result = arrays.along(g, node, axis, keepdims, functools.partial(arrays.reduce, g, first_axis))
        else:
            result = arrays.along(g, node, axis, keepdims, functools.partial(first_axis, g))
        return result if dtype is None else arrays.converted(g, result, node.dtype)

    return function


def _variance(is_root: bool, origin: Origin) -> Callable[..., Node]:
    def function(
        g: Graph,
        x: Value,
        axis: Value = None,
        *,
        ddof: Value = None,
        unbiased: Value = None,
        keepdims: Value = None,
    ) -> Node:
        if origin == Origin.TORCH and isinstance(axis, Node) and axis.is_bool:  # as in x.std(False)
            axis, unbiased = None, axis
        given = unbiased if ddof is None else ddof
        lost = g.constant(int(origin == Origin.TORCH) if given is None else arrays.fixed(g, given, "ddof"))

        def variance(node: Node) -> Node:
            deviation = g.map("sub", node, _mean(g, node))
            freedom = g.map("maximum", g.map("sub", arrays.length(g, node), lost), g.constant(0))
            return g.map("div", _sum(g, g.map("mul", deviation, deviation)), freedom)

        result = arrays.along(g, arrays.array(g, x), axis, keepdims, variance)
        return g.map("sqrt", result) if is_root else result

    return function


def vector_norm(g: Graph, x: Value, ord: Value = None, axis: Value = None, keepdims: Value = None) -> Node:
    power = 2.0 if ord in (None, "fro") else arrays.fixed(g, ord, "ord")

    def of(node: Node) -> Node:
        if power == 2:
            return g.map("sqrt", _sum(g, g.map("mul", node, node)))
        if power == 0:
            return g.cast(_sum(g, g.nonzero(node)), node.dtype)
        if math.isinf(power):
            return arrays.reduce(g, "amax" if power > 0 else "amin", g.map("abs", node))
        return g.map(
            "pow", _sum(g, g.map("pow", g.map("abs", node), g.constant(power))), g.constant(1 / power)
        )

    return arrays.along(g, g.real(arrays.array(g, x)), axis, keepdims, of)


def _norm(g: Graph, x: Value, ord: Value = None, axis: Value = None, keepdims: Value = None) -> Node:
    node = arrays.array(g, x)
    if len(node.shape) > 1 and ord not in (None, "fro") and not isinstance(axis, Node):
        raise g.error("norms of matrices are not available. Flatten the array, or give one axis.")
    return vector_norm(g, node, ord, axis, keepdims)


def _average(g: Graph, x: Value, axis: Value = None, weights: Value = None) -> Node:
    if weights is None:
        return SHARED["mean"](g, x, axis)
    node, shares = arrays.array(g, x), g.real(arrays.array(g, weights))
    if node.shape != shares.shape:
        raise g.error(f"the weights must have shape {node.shape}, got {shares.shape}. Make them match.")
    return g.map("div", *(SHARED["sum"](g, each, axis) for each in (g.map("mul", node, shares), shares)))


def _cumulative(op: str) -> Callable[..., Node]:
    def function(g: Graph, x: Value, axis: Value = None) -> Node:
        node = arrays.array(g, x)
        node = g.cast(node, dtypes.of_total(node.type))
        if not node.shape or axis is None:
            node = arrays.flatten(g, node)
        at = 0 if axis is None else arrays.axis_of(g, node.shape, axis)
        return arrays.within_63_bits(g, g.apply(op, [node], node.shape, at))

    return function


def _sorting(op: str) -> Callable[..., Node]:
    def function(g: Graph, x: Value, axis: Value = ..., *, descending: Value = None) -> Node:
        node = arrays.array(g, x)
        if not node.shape or axis is None:
            node = arrays.flatten(g, node)
        at = len(node.shape) - 1 if axis in (None, ...) else arrays.axis_of(g, node.shape, axis)
        if descending is None or not arrays.fixed(g, descending, "descending"):
            return _ordered(g, op, node, at)
        backwards = g.map("sub", g.constant(node.shape[at] - 1), arrays.counting(g, node.shape[at]))
        result = arrays.take(g, _ordered(g, op, arrays.take(g, node, at, backwards), at), at, backwards)
        return result if op == "sort" else g.map("sub", g.constant(node.shape[at] - 1), result)

    return function


def _diff(g: Graph, x: Value, *, axis: Value = None) -> Node:
    node = arrays.array(g, x)
    skipped = [Slice(None, None, None)] * arrays.axis_of(g, node.shape, axis or g.constant(-1))
    ends = (Slice(g.constant(1), None, None), Slice(None, g.constant(-1), None))
    later, earlier = (indexing.read(g, node, Items.of(g, [*skipped, end], True)) for end in ends)
    return arrays.within_63_bits(g, g.map("logical_xor" if node.dtype == BOOL else "sub", later, earlier))


def _shifted(g: Graph, x: Value, axis: Value) -> tuple[Node, Node]:
    """`x` less its largest value, which keeps `exp` finite, and that value."""
    node = g.real(arrays.array(g, x))
    largest = SHARED["amax"](g, node, axis, keepdims=g.true)
    return g.map("sub", node, largest), largest


def _softmax(g: Graph, x: Value, axis: Value = None) -> Node:
    if axis is None and len(arrays.array(g, x).shape) > 1:
        raise g.error("softmax needs to know along which axis. Add dim=-1.")
    powers = g.map("exp", _shifted(g, x, axis)[0])
    return g.map("div", powers, SHARED["sum"](g, powers, axis, keepdims=g.true))


def _log_sum_exp(g: Graph, x: Value, axis: Value) -> Node:
    shifted, largest = _shifted(g, x, axis)
    total = g.map("log", SHARED["sum"](g, g.map("exp", shifted), axis))
    return g.map("add", total, arrays.reshape(g, largest, total.shape))


def _with_indices(g: Graph, values: Node, indices: Node) -> Items:
    pair = Items.of(g, [held(g, g.with_origin(each, Origin.TORCH)) for each in (values, indices)], True)
    pair.names = ("values", "indices")
    return pair


def _torch_extreme(name: str) -> Callable[..., Value]:
    def function(
        g: Graph, x: Value, other: Value = None, *, axis: Value = None, keepdims: Value = None
    ) -> Value:
        node = arrays.array(g, x)
        is_axis = isinstance(other, Node) and other.origin == Origin.PYTHON and isinstance(other.known, int)
        if is_axis and node.shape:
            other, axis = None, other
        if other is not None:
            return g.map(f"{name}imum", node, arrays.array(g, other))
        if axis is None:
            return SHARED[name](g, node)
        return _with_indices(
            g, *(SHARED[op](g, node, axis, keepdims=keepdims) for op in (name, f"arg{name}"))
        )

    return function


def _torch_median(g: Graph, x: Value, axis: Value = None, *, keepdims: Value = None) -> Value:
    def place(g: Graph, node: Node) -> Node:
        return indexing.read(g, _ordered(g, "argsort", node), g.constant((node.shape[0] - 1) // 2))

    values = _reduction(functools.partial(_median, is_lower=True))(g, x, axis, keepdims=keepdims)
    return (
        values if axis is None else _with_indices(g, values, _reduction(place)(g, x, axis, keepdims=keepdims))
    )


def _torch_sort(g: Graph, x: Value, axis: Value = ..., descending: Value = None) -> Items:
    return _with_indices(g, *(_sorting(op)(g, x, axis, descending=descending) for op in ("sort", "argsort")))


def _without_nan(name: str) -> Callable[..., Node]:
    def function(g: Graph, x: Value) -> Node:
        node = arrays.flatten(g, arrays.array(g, x))
        if node.kept:
            raise g.error(VARYING_LENGTH)
        return SHARED[name](g, g.selection(node, g.map("eq", node, node)))

    return function


SHARED: dict[str, Callable[..., Node]] = {
    **dict.fromkeys(("max", "amax"), _reduction("amax")),
    **dict.fromkeys(("min", "amin"), _reduction("amin")),
    "sum": _reduction(_sum),
    **{name: _reduction(name) for name in ("prod", "argmax", "argmin", "any", "all")},
    **{name: _cumulative(name) for name in ("cumsum", "cumprod")},
    **{f"nan{name}": _without_nan(name) for name in ("sum", "mean", "max", "min")},
    "mean": _reduction(_mean),
    "count_nonzero": _reduction(lambda g, node: _sum(g, g.nonzero(node))),
    "ptp": _reduction(lambda g, node: g.map("sub", *(arrays.reduce(g, op, node) for op in ("amax", "amin")))),
    "quantile": _quantile(1),
    "norm": _norm,
    "vector_norm": vector_norm,
    "average": _average,
    "argsort": _sorting("argsort"),
    "diff": _diff,
    "softmax": _softmax,
    "logsumexp": _log_sum_exp,
}
OF_NUMPY: dict[str, Callable[..., Value]] = {
    "std": _variance(True, Origin.NUMPY),
    "var": _variance(False, Origin.NUMPY),
    "median": _reduction(_median),
    "percentile": _quantile(100),
    "sort": _sorting("sort"),
}
OF_TORCH: dict[str, Callable[..., Value]] = {
    "std": _variance(True, Origin.TORCH),
    "var": _variance(False, Origin.TORCH),
    "median": _torch_median,
    "sort": _torch_sort,
    "max": _torch_extreme("max"),
    "min": _torch_extreme("min"),
    "norm": vector_norm,
}
