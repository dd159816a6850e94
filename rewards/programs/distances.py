"""The distances of `scipy.spatial.distance`, and `torch.cdist`. Each metric works along the last axis."""

import functools
import math
from collections.abc import Callable

import numpy as np

from . import arrays, reductions
from .dtypes import FLOAT, Origin
from .formulas import Formula
from .graph import Graph
from .node import Node
from .values import Value

Metric = Callable[[Formula, Formula, Formula | None], Formula]
"""Of two vectors, and the weights of their places."""


def _total(x: Formula, w: Formula | None) -> Formula:
    return (x if w is None else w * x).reduce("sum")


def _mean(x: Formula, w: Formula | None) -> Formula:
    return x.reduce("mean") if w is None else _total(x, w / w.reduce("sum"))


def _chebyshev(u: Formula, v: Formula, w: Formula | None) -> Formula:
    return (abs(u - v) if w is None else (w > 0) * abs(u - v)).reduce("max")


def _minkowski(power: float, u: Formula, v: Formula, w: Formula | None) -> Formula:
    if power == math.inf:
        return _real(_chebyshev(u, v, w))
    total = _total(abs(_real(u - v)) ** power, w)
    if power != 2:
        return total ** (1 / power)
    g, root = total.g, total.map("sqrt").node
    # For real vectors, SciPy gives Python's own float, by which a division can raise.
    is_real = (u - v).node.is_real or w is not None
    return Formula(g, g.with_origin(root, Origin.PYTHON) if is_real else root)


def _cosine(u: Formula, v: Formula, w: Formula | None) -> Formula:
    similarity = _total(u * v, w) / (_total(u * u, w) * _total(v * v, w)).map("sqrt")
    return (1 - similarity).map("maximum", 0.0).map("minimum", 2.0)


def _correlation(u: Formula, v: Formula, w: Formula | None) -> Formula:
    u, v = (x - _mean(x, w).reshape(*x.node.shape[:-1], 1) for x in (u, v))
    return _cosine(u, v, w)


def _real(x: Formula) -> Formula:
    return Formula(x.g, x.g.real(x.node))


_METRICS: dict[str, Metric] = {
    "euclidean": functools.partial(_minkowski, 2),
    "sqeuclidean": lambda u, v, w: _total((_real(u) - _real(v)) ** 2, w),
    "cityblock": lambda u, v, w: _total(abs(u - v), w),
    "chebyshev": _chebyshev,
    "cosine": _cosine,
    "correlation": _correlation,
    "hamming": lambda u, v, w: _mean(u.map("ne", v), w),
}


def _metric(g: Graph, name: Value, ord: Value = None) -> Metric:
    if name == "minkowski":
        power = 2 if ord is None else arrays.fixed(g, ord, "p")
        if not power > 0:
            raise g.error("p must be greater than 0. Use 1 or 2.")
        return functools.partial(_minkowski, power)
    if not isinstance(name, str) or name not in _METRICS:
        raise g.error(f"this metric is not available. Use one of: {', '.join(_METRICS)}, minkowski.")
    if ord is not None:
        raise g.error(f"the metric {name} takes no p. Remove it.")
    return _METRICS[name]


def _between(name: str, g: Graph, u: Value, v: Value, w: Value = None) -> Node:
    return _of_vectors(g, _metric(g, name), u, v, w)


def _of_vectors(g: Graph, metric: Metric, u: Value, v: Value, w: Value) -> Node:
    first, second = _in_numpy(g, u), _in_numpy(g, v)
    weights = None if w is None else Formula(g, g.cast(_in_numpy(g, w).node, FLOAT))
    shapes = [each.node.shape for each in (first, second, weights) if each]
    if len(set(shapes)) > 1 or len(shapes[0]) != 1:
        listed = " and ".join(map(str, shapes))
        raise g.error(f"a distance needs vectors of one length, got {listed}. For rows of points, use cdist.")
    if weights:
        arrays.fail_if(g, (weights < 0).node, "a weight is negative. Use abs(w).")
    return metric(first, second, weights).node


def _in_numpy(g: Graph, value: Value) -> Formula:
    return Formula(g, g.with_origin(arrays.array(g, value), Origin.NUMPY))


def _pairs(g: Graph, first: Node, second: Node) -> tuple[Node, Node]:
    """The rows of two matrices, shaped so that each of one meets each of the other."""
    if len(first.shape) != 2 or len(second.shape) != 2 or first.shape[1] != second.shape[1]:
        raise g.error(
            f"two matrices with a point in each row are needed, got {first.shape} and {second.shape}. "
            "Write one point as x[None]."
        )
    return arrays.reshape(g, first, (first.shape[0], 1, first.shape[1])), second


def _cdist(g: Graph, a: Value, b: Value, metric: Value = "euclidean", *, ord: Value = None) -> Node:
    u, v = _pairs(g, *(g.cast(_in_numpy(g, each).node, FLOAT) for each in (a, b)))
    return _metric(g, metric, ord)(Formula(g, u), Formula(g, v), None).node


def _pdist(g: Graph, x: Value, metric: Value = "euclidean", *, ord: Value = None) -> Node:
    square = _cdist(g, x, x, metric, ord=ord)
    rows, columns = np.triu_indices(square.shape[0], 1)
    return arrays.take(g, arrays.flatten(g, square), 0, g.constants(rows * square.shape[0] + columns))


def torch_cdist(g: Graph, a: Value, b: Value, ord: Value = None) -> Node:
    differences = g.map("sub", *_pairs(g, arrays.array(g, a), arrays.array(g, b)))
    return reductions.vector_norm(g, differences, ord, g.constant(-1))


OF_SCIPY: dict[str, Callable[..., Value]] = {
    **{name: functools.partial(_between, name) for name in _METRICS},
    "minkowski": lambda g, u, v, ord=None, w=None: _of_vectors(g, _metric(g, "minkowski", ord), u, v, w),
    "cdist": _cdist,
    "pdist": _pdist,
}
