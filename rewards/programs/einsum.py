"""Sums of products over named axes."""

import functools
import re

import numpy as np

from . import arrays
from .dtypes import Origin
from .graph import Graph
from .node import Node, Shape
from .values import Items, Value

_LABELS = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
_UNNAMED = "6543210"  # labels for the axes of `...`, which line up from the right


def einsum(g: Graph, subscripts: Value, *operands: Value, optimize: Value = None) -> Node:
    nodes = [arrays.array(g, operand) for operand in operands]
    inputs, output = _labels(g, subscripts, [node.shape for node in nodes])
    sizes: dict[str, int] = {}
    for labels, node in zip(inputs, nodes, strict=True):
        own = dict(zip(labels, node.shape, strict=True))
        for label, size in zip(labels, node.shape, strict=True):
            known = sizes.get(label, 1)
            if size != own[label] or (1 not in (known, size) and known != size):
                raise g.error(f"the axes that `{subscripts}` pairs have different lengths. Make them match.")
            sizes[label] = known if size == 1 else size
    summed = [label for label in sizes if label not in output]
    if len(nodes) == 1 and not summed:  # the result would be a view
        raise g.error("this einsum only rearranges an array. Use .T, transpose or an index.")
    order = [*summed, *output]
    g.allow_shape(tuple(sizes[label] for label in order))
    factors = [_aligned(g, node, labels, order) for node, labels in zip(nodes, inputs, strict=True)]
    product = functools.reduce(functools.partial(g.map, "mul"), factors)
    axes = Items.of(g, map(g.constant, range(len(summed))))
    total = arrays.along(g, product, axes, None, functools.partial(arrays.reduce, g, "sum"))
    return g.cast(total, product.dtype)


def trace(g: Graph, x: Value) -> Node:
    node = arrays.array(g, x)
    if len(node.shape) != 2:
        raise g.error(f"an array of shape {node.shape} has no trace. Pass a matrix.")
    diagonal = g.constants(np.arange(min(node.shape)) * (node.shape[1] + 1))
    return arrays.reduce(g, "sum", arrays.take(g, arrays.flatten(g, node), 0, diagonal))


def _labels(g: Graph, subscripts: Value, shapes: list[Shape]) -> tuple[list[str], str]:
    """One character for each axis of each operand, and of the result."""
    problem = (
        f"these subscripts do not suit arrays of shape {', '.join(map(str, shapes))}. "
        'Give each axis a letter, as in "ij,j->i". The program sees one environment, with no batch axis.'
    )
    if not isinstance(subscripts, str):
        raise g.error(problem)
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    written = left.split(",")
    if len(written) != len(shapes) or not all(map(_LABELS.fullmatch, [*written, output])):
        raise g.error(problem)
    inputs = [
        labels.replace("...", _UNNAMED[len(_UNNAMED) - (len(shape) - len(labels.replace("...", ""))) :])
        for labels, shape in zip(written, shapes, strict=True)
    ]
    every = "".join(inputs)
    if not arrow:
        output = "..." + "".join(sorted(each for each in every if each.isalpha() and every.count(each) == 1))
    output = output.replace("...", "".join(label for label in _UNNAMED if label in every))
    names_each_axis = all(len(labels) == len(shape) for labels, shape in zip(inputs, shapes, strict=True))
    if not names_each_axis or len(set(output) & set(every)) != len(output):
        raise g.error(problem)
    return inputs, output


def _aligned(g: Graph, node: Node, labels: str, order: list[str]) -> Node:
    """`node` with an axis for each label in `order`. A label that it has twice takes the diagonal."""
    places = np.zeros([1] * len(order), int)
    for label, size in zip(labels, node.shape, strict=True):
        places = places * size + np.arange(size).reshape([size if each == label else 1 for each in order])
    node = g.with_origin(node, max(node.origin, Origin.NUMPY))
    if np.array_equal(places.ravel(), np.arange(node.size)):
        return arrays.reshape(g, node, places.shape)
    return arrays.take(g, arrays.flatten(g, node), 0, g.constants(places))
