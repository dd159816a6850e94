"""Reading and replacing parts of an array's contents, at fixed or computed places."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from . import arrays
from .dtypes import INT, Origin
from .graph import VARYING_LENGTH, Graph
from .node import Node, Shape
from .values import Items, Slice, Value, certain


class Index:
    """What stands in square brackets. It is checked once, and then serves any contents of that shape."""

    def __init__(self, g: Graph, shape: Shape, key: Value) -> None:
        self.g, self.shape = g, shape
        self.basic: list[Any] | None = []
        """A fixed index that gives the same strides. None if NumPy would copy the part."""
        self._steps: list[Callable[[Node], Node]] = []
        self._axis = 0
        self._selected: tuple[int, Node] | None = None
        given = certain(g, key.entries) if isinstance(key, Items) and key.is_tuple else [key]
        keys = [
            each if each in (None, ...) or isinstance(each, Slice) else arrays.array(g, each)
            for each in given
        ]
        spare = len(shape) - sum(_axes_used(each) for each in keys)
        if spare < 0:
            what = f"an array of shape {shape}" if shape else "one number"
            raise g.error(f"too many indices: this is {what}, for one environment. Remove an index.")
        keys = self._joined(keys)
        places = [each for each in keys if isinstance(each, Node)]
        lists = sum(bool(each.shape) for each in places)
        if lists > 1 or (lists and len(places) > 1 and len(keys) > 2) or keys.count(...) > 1:
            raise g.error("this index is too involved. Index one axis at a time.")
        for each in keys:
            if each is ...:
                self._axis += spare
                self._note(...)
            elif each is None:
                self._regroup(0, (1,))
                self._axis += 1
                self._note(None)
            elif isinstance(each, Slice):
                self._slice(each)
            elif each.kept and not each.is_bool:
                self._pick_some(each)
            elif each.is_bool:
                self._filter(each)
            else:
                self._pick(checked(g, each, self.shape[self._axis]))

    def read(self, node: Node) -> Node:
        if node.kept or (self._selected and self._selected[0]):
            raise self.g.error(VARYING_LENGTH)
        return self.g.selection(self._all(node), self._selected and self._selected[1])

    def replaced(self, node: Node, new: Node) -> Node:
        """A copy of `node` after `node[key] = new`."""
        g = self.g
        new = g.with_origin(arrays.converted(g, new, node.dtype), node.origin)
        while len(new.shape) > len(self.shape) and new.shape[0] == 1:
            new = arrays.reshape(g, new, new.shape[1:])
        if self._selected:
            axis, mask = self._selected
            axes = len(self.shape) - axis
            is_alike = new.kept is mask and not axis and len(new.shape) == axes
            if not is_alike and (new.kept or math.prod(new.shape[: max(len(new.shape) - axes + 1, 0)]) > 1):
                raise g.error(VARYING_LENGTH)
            new = g.where(arrays.spread(g, mask, axes), g.selection(new, None), self._all(node))
        if node.kept or new.kept:
            raise g.error(VARYING_LENGTH)
        if not self._steps:
            return arrays.expand(g, new, node.shape)
        return arrays.put(g, node, self._all(arrays.counting(g, *node.shape)), new)

    def _all(self, node: Node) -> Node:
        return functools.reduce(lambda part, step: step(part), self._steps, node)

    def _note(self, key: Any) -> None:
        if self.basic is not None:
            self.basic.append(key)

    def _resize(self, axes: int, sizes: Shape) -> None:
        self.shape = (*self.shape[: self._axis], *sizes, *self.shape[self._axis + axes :])

    def _regroup(self, axes: int, sizes: Shape) -> None:
        self._resize(axes, sizes)
        self._steps.append(functools.partial(arrays.reshape, self.g, shape=self.shape))

    def _joined(self, keys: list[Any]) -> list[Any]:
        """Computed places on all axes become one place, so that a cell of a grid is found in one step."""
        g = self.g
        if len(keys) < 2 or not all(isinstance(each, Node) and not each.is_bool for each in keys):
            return keys
        is_element = len(keys) == len(self.shape) and any(each.known is None for each in keys)
        if not is_element and not any(each.shape for each in keys):
            return keys
        place = g.constant(0)
        for each, length in zip(keys, self.shape, strict=False):
            own = g.map("remainder", checked(g, each, length), g.constant(length))
            place = g.map("add", g.map("mul", place, g.constant(length)), own)
        self._regroup(len(keys), (math.prod(self.shape[: len(keys)]),))
        self.basic = None
        return [place]

    def _pick(self, index: Node) -> None:
        g, axis = self.g, self._axis
        if index.known is None:
            self._steps.append(functools.partial(arrays.take, g, axis=axis, index=index))
        else:
            self._steps.append(
                functools.partial(arrays.select, g, axis=axis, index=index.known % self.shape[axis])
            )
        self._resize(1, index.shape)
        self._axis += len(index.shape)
        self._note(0)
        if index.shape:
            self.basic = None

    def _pick_some(self, index: Node) -> None:
        """An index from np.flatnonzero stands for the condition that it came from."""
        places = self.g.selection(index, None).value
        if places is None or not index.kept or places.ravel().tolist() != list(range(self.shape[self._axis])):
            raise self.g.error(VARYING_LENGTH)
        self._filter(index.kept)

    def _filter(self, mask: Node) -> None:
        g, axes = self.g, len(mask.shape)
        if not axes:
            raise g.error("a condition is no index of an array. Use int(condition).")
        if mask.shape != self.shape[self._axis : self._axis + axes] or mask.kept:
            raise g.error(
                f"a condition of shape {mask.shape} does not fit this array. Give it the array's shape."
            )
        if axes > 1:
            self._regroup(axes, (mask.size,))
        self.basic = None
        if mask.value is None:
            self._keep(arrays.flatten(g, mask))
        else:
            self._pick(g.constants(np.flatnonzero(mask.value)))

    def _keep(self, mask: Node) -> None:
        if self._selected:
            raise self.g.error(VARYING_LENGTH)
        self._selected = self._axis, self.g.with_origin(mask, Origin.NUMPY)
        self._axis += 1

    def _slice(self, key: Slice) -> None:
        g, axis, length = self.g, self._axis, self.shape[self._axis]
        start, stop = (end and arrays.scalar(g, end, "the end of a slice") for end in (key.start, key.stop))
        if key.step is None and any(end and end.known is None for end in (start, stop)):
            self._computed_slice(start, stop, length)
            return
        self._note(bounds := fixed_slice(g, key))
        places = range(length)[bounds]
        self._resize(1, (len(places),))
        self._axis += 1
        if places.step != 1 and len(places) > 1:
            self._steps.append(
                functools.partial(arrays.take, g, axis=axis, index=g.constants(np.array(places)))
            )
        elif len(places) < length:
            first, shape = places[0] if places else 0, self.shape
            self._steps.append(lambda node: g.apply("narrow", [node], shape, axis, first, len(places)))

    def _computed_slice(self, start: Node | None, stop: Node | None, length: int) -> None:
        g, problem = self.g, "the end of this slice is not a whole number. Use int(...)."
        if start and stop:
            difference = _linear(g, g.map("sub", stop, start))
            width = float(difference.pop(None, 0))
            if not any(difference.values()) and width.is_integer() and 0 < width <= length:
                first = g.cast(arrays.as_whole(g, start, problem), INT)
                is_cut = arrays.outside(g, first, -length, length - int(width))
                crosses_zero = g.both(arrays.outside(g, first, 0, math.inf), g.map("ge", stop, g.constant(0)))
                g.fail_where(
                    g.either(is_cut, crosses_zero),
                    f"this slice is out of range for {length} values. Limit its start with min and max.",
                )
                index = g.map("add", first, arrays.counting(g, int(width)))
                self._steps.append(functools.partial(arrays.take, g, axis=self._axis, index=index))
                self._resize(1, index.shape)
                self._axis += 1
                self._note(slice(int(width)))
                return
        inside = g.true
        for end, op in ((start, "ge"), (stop, "lt")):
            if end:
                end = arrays.as_whole(g, end, problem)
                place = g.where(
                    arrays.outside(g, end, 0, math.inf), g.map("add", end, g.constant(length)), end
                )
                inside = g.map("logical_and", inside, g.map(op, arrays.counting(g, length), place))
        self._keep(inside)
        self._note(slice(None))


def read(g: Graph, node: Node, key: Value) -> Node:
    return Index(g, node.shape, key).read(node)


def checked(g: Graph, index: Node, length: int) -> Node:
    """`index` as a whole number. Python would raise for one that is out of range or has a fraction."""
    if not length:
        raise g.error("this is empty, so it cannot be indexed. Put values in it first.")
    if index.kept:
        raise g.error(VARYING_LENGTH)
    shown = "the index" if index.known is None else f"the index {index.known:g}"
    problem = f"{shown} is out of range for {length} values. Use a whole number from 0 to {length - 1}."
    if index.known is not None and index.known not in range(-length, length):
        raise g.error(problem)
    arrays.fail_if(g, arrays.outside(g, index, -length, length - 1), problem)
    if index.is_real:
        arrays.fail_if(g, g.map("ne", g.map("floor", index), index), problem)
    return g.with_origin(g.cast(index, INT), Origin.PYTHON)


def fixed_slice(g: Graph, key: Slice) -> slice:
    start, stop, step = (
        None if each is None else arrays.whole(g, each, "the length of a slice")
        for each in vars(key).values()
    )
    if step == 0:
        raise g.error("the step of a slice cannot be 0. Use 1.")
    return slice(start, stop, step)


def _axes_used(key: Any) -> int:
    if key in (None, ...):
        return 0
    return max(len(key.shape), 1) if isinstance(key, Node) and key.is_bool else 1


def _linear(g: Graph, node: Node) -> dict[Node | None, float]:
    """`node` as a weighted sum, with its constant under None. This finds that x[i : i + 3] has 3 values."""
    weights: dict[Node | None, float] = {}
    pending = [(node, 1.0)]
    while pending:
        g.spend()
        node, weight = pending.pop()
        if node.op == "alias":
            pending.append((node.args[0], weight))
        elif node.op in ("add", "sub"):
            pending += [(node.args[0], weight), (node.args[1], weight if node.op == "add" else -weight)]
        elif node.op == "mul" and any(arg.known is not None for arg in node.args):
            factor, other = node.args if node.args[0].known is not None else node.args[::-1]
            pending.append((other, weight * (factor.known or 0)))
        else:
            part, amount = (node, weight) if node.known is None else (None, weight * node.known)
            weights[part] = weights.get(part, 0) + amount
    return weights
