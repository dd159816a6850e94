"""Repeating an array, or each of its values. The counts are fixed, so each result is one look-up."""

import numpy as np

from . import arrays
from .graph import VARYING_LENGTH, Graph
from .node import Node, Shape
from .values import Value


def tile(g: Graph, x: Value, reps: Value) -> Node:
    node, counts = arrays.array(g, x), _counts(g, reps)
    axes = max(len(node.shape), len(counts))
    sizes, counts = ((1,) * (axes - len(each)) + each for each in (node.shape, counts))
    g.allow_shape(tuple(max(size, 1) * count for size, count in zip(sizes, counts, strict=True)))
    places = np.tile(np.arange(node.size).reshape(sizes), counts)
    return arrays.take(g, arrays.flatten(g, node), 0, g.constants(places))


def repeat(g: Graph, x: Value, repeats: Value, axis: Value = None) -> Node:
    """NumPy's `repeat`, which torch calls `repeat_interleave`."""
    node, counts = arrays.array(g, x), _counts(g, repeats)
    if axis is None or not node.shape:
        node = arrays.flatten(g, node)
    at = 0 if axis is None else arrays.axis_of(g, node.shape, axis)
    length = node.shape[at]
    if len(counts) not in (1, length):
        raise g.error(f"{len(counts)} counts do not suit {length} values. Give one count, or one for each.")
    g.allow_shape((counts[0] * max(length, 1) if len(counts) == 1 else sum(counts),))
    return arrays.take(g, node, at, g.constants(np.repeat(np.arange(length), np.array(counts, int))))


def _counts(g: Graph, given: Value) -> Shape:
    node = arrays.flatten(g, arrays.array(g, given))
    if node.kept:
        raise g.error(VARYING_LENGTH)
    g.allow_items(node.size)
    counts = tuple(
        arrays.whole(g, arrays.select(g, node, 0, at), "the number of repeats") for at in range(node.size)
    )
    if any(count < 0 for count in counts):
        raise g.error("the number of repeats cannot be negative. Use 0 or more.")
    return counts
