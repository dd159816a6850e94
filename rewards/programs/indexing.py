"""Reading and replacing parts of an array, at fixed or computed places."""

import torch

from . import arrays
from .graph import Graph, Node
from .values import Items, Slice, Value, certain


def read(g: Graph, node: Node, key: Value) -> Node:
    keys = certain(g, key.entries) if isinstance(key, Items) and key.is_tuple else [key]
    spare = len(node.shape) - sum(each is not None and each is not ... for each in keys)
    if spare < 0:
        what = f"an array of shape {node.shape}" if node.shape else "one number"
        raise g.error(f"too many indices: this is {what}, for one environment. Remove an index.")
    places = [
        arrays.array(g, each) for each in keys if each not in (None, ...) and not isinstance(each, Slice)
    ]
    lists = sum(bool(each.shape) for each in places)
    if lists > 1 or (lists and len(places) > 1 and len(keys) > 2) or keys.count(...) > 1:
        raise g.error("this index is too involved. Index one axis at a time.")
    axis = 0
    for each in keys:
        before = len(node.shape)
        if each is ...:
            axis += spare
        elif each is None:
            node, axis = arrays.reshape(g, node, (*node.shape[:axis], 1, *node.shape[axis:])), axis + 1
        else:
            node = (
                _slice(g, node, axis, each)
                if isinstance(each, Slice)
                else _pick(g, node, axis, places.pop(0))
            )
            axis += 1 + len(node.shape) - before
    return node


def replaced(g: Graph, node: Node, key: Value, value: Value) -> Node:
    """A copy of `node` after `node[key] = value`."""
    new = arrays.array(g, value)
    if isinstance(key, Node) and key.is_bool and key.shape == node.shape and not new.shape:
        return g.where(key, new, node)
    places = read(g, arrays.reshape(g, arrays.counting(g, node.size), node.shape), key)
    parts = (g.real(node), places, arrays.expand(g, g.real(new), places.shape))
    result = arrays.reshape(
        g, g.apply("put", [arrays.flatten(g, each) for each in parts], (node.size,)), node.shape
    )
    return g.nonzero(result) if node.is_bool else result


def check_index(g: Graph, index: Node, length: int, lowest: int | None = None) -> None:
    """Python would raise for an index that is out of range or not whole."""
    lowest = -length if lowest is None else lowest
    inside = g.map("minimum", g.map("maximum", index, g.constant(lowest)), g.constant(length - 1))
    is_wrong = g.map("ne", g.map("floor", inside), index)
    if index.shape:
        is_wrong = arrays.reduce(g, "any", arrays.flatten(g, is_wrong))
    shown = "the index" if index.known is None else f"the index {index.known:g}"
    problem = f"{shown} is out of range for {length} values. Use a whole number from 0 to {length - 1}."
    if not length:
        raise g.error("this is empty, so it cannot be indexed. Put values in it first.")
    if is_wrong is g.true:
        raise g.error(problem)
    g.fail_where(is_wrong, problem)


def fixed_slice(g: Graph, key: Slice) -> slice:
    start, stop, step = (
        None if each is None else arrays.whole(g, each, "the length of a slice")
        for each in vars(key).values()
    )
    if step == 0:
        raise g.error("the step of a slice cannot be 0. Use 1.")
    return slice(start, stop, step)


def _pick(g: Graph, node: Node, axis: int, index: Node) -> Node:
    length = node.shape[axis]
    if index.is_bool and index.shape:
        if index.value is None or index.shape != (length,):
            raise g.error("a condition cannot pick values from an array. Use np.where(condition, values, 0).")
        index = g.constant(index.value[:, 0].nonzero())
    check_index(g, index, length)
    if index.known is not None:
        return arrays.select(g, node, axis, int(index.known) % length)
    return _take(g, node, axis, g.real(index))


def _take(g: Graph, node: Node, axis: int, index: Node) -> Node:
    front, back = node.shape[:axis], node.shape[axis + 1 :]
    taken = g.apply(
        "take", [node, arrays.flatten(g, index)], (*front, index.size, *back), axis, is_bool=node.is_bool
    )
    return arrays.reshape(g, taken, (*front, *index.shape, *back))


def _slice(g: Graph, node: Node, axis: int, key: Slice) -> Node:
    length = node.shape[axis]
    if (
        isinstance(key.start, Node)
        and isinstance(key.stop, Node)
        and key.start.value is None
        and key.step is None
    ):
        start, stop = (arrays.scalar(g, each, "the end of a slice") for each in (key.start, key.stop))
        difference = _linear(g, g.map("sub", stop, start))
        width = float(difference.pop(None, 0))
        if not any(difference.values()) and width.is_integer() and 0 < width <= length:
            index = g.map("add", start, arrays.counting(g, int(width)))
            check_index(g, index, length, lowest=0)
            return _take(g, node, axis, index)
    places = range(length)[fixed_slice(g, key)]
    if places.step == 1 or len(places) < 2:
        shape = (*node.shape[:axis], len(places), *node.shape[axis + 1 :])
        first = places[0] if places else 0
        return g.apply("narrow", [node], shape, axis, first, len(places), is_bool=node.is_bool)
    return _take(g, node, axis, g.constant(torch.tensor(places).unsqueeze(1)))


def _linear(g: Graph, node: Node) -> dict[Node | None, float]:
    """`node` as a weighted sum, with its constant under None. This finds that x[i : i + 3] has 3 values."""
    weights: dict[Node | None, float] = {}
    pending = [(node, 1.0)]
    while pending:
        g.spend()
        node, weight = pending.pop()
        if node.op in ("add", "sub"):
            pending += [(node.args[0], weight), (node.args[1], weight if node.op == "add" else -weight)]
        elif node.op == "mul" and any(arg.known is not None for arg in node.args):
            factor, other = node.args if node.args[0].known is not None else node.args[::-1]
            pending.append((other, weight * (factor.known or 0)))
        else:
            part, amount = (node, weight) if node.known is None else (None, weight * node.known)
            weights[part] = weights.get(part, 0) + amount
    return weights
