"""Arrays as objects: the operations that give a view of one, and those that change one in place."""

import functools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from . import arrays, dtypes
from .dtypes import Origin
from .graph import VARYING_LENGTH, Graph
from .indexing import Index
from .merging import replace
from .node import Node, Shape
from .values import Array, Items, Slice, Value, Window, certain, held

_MAY_BE_A_VIEW = (
    "this array and a reshaped one may or may not share their values, so neither can be changed. "
    "Call .copy() before reshaping."
)


def view(g: Graph, whole: Array, window: Window, layout: np.ndarray | None) -> Array:
    part = Array(g, window.read(whole.contents))
    part.window, part.layout = window, layout
    part.follow(g, [(g.true, whole)], lambda: window.read(whole.contents))
    return part


def as_array(g: Graph, value: Value) -> Array:
    return value if isinstance(value, Array) else Array(g, arrays.array(g, value))


def read(g: Graph, owner: Array, key: Value) -> Value:
    """`owner[key]`."""
    index = Index(g, owner.shape, key)
    is_tensor = owner.contents.origin == Origin.TORCH
    if not index.shape and not is_tensor and ... not in (index.basic or ()):
        return index.read(owner.contents)
    if not index.shape or index.basic is not None:
        layout = (
            None if owner.layout is None or index.basic is None else np.asarray(owner.layout[(*index.basic,)])
        )
        return view(g, owner, Window(index.read, index.replaced), layout)
    copy = Array(g, index.read(owner.contents))
    if len(copy.shape) > 1:
        copy.layout = None
    return copy


def write(g: Graph, owner: Array, key: Value, value: Value) -> None:
    """`owner[key] = value`."""
    new = arrays.array(g, value, functools.partial(arrays.converted, g, dtype=owner.contents.dtype))
    replace(g, owner, Index(g, owner.shape, key).replaced(owner.contents, new))


def update(g: Graph, owner: Array, result: Node) -> Array:
    """Store the result of an operation in place, as `+=` does."""
    old = owner.contents
    if dtypes.category(result.dtype) > dtypes.category(old.dtype):
        raise g.error(
            f"an array of {old.dtype} cannot take {result.dtype} values in place. Create it with dtype=float."
        )
    if result.kept is not old.kept:
        raise g.error(VARYING_LENGTH)
    replace(g, owner, g.with_origin(arrays.expand(g, g.cast(result, old.dtype), old.shape), old.origin))
    return owner


def fill(g: Graph, owner: Array, value: Value) -> Array:
    write(g, owner, ..., value)
    return owner


def copied(g: Graph, node: Value, *models: Value) -> Value:
    """A new array. NumPy orders it in memory like those that it was computed from."""
    return with_layout_of(held(g, node), models)


def with_layout_of(result: Value, models: Iterable[Value]) -> Value:
    if isinstance(result, Array) and len(result.shape) > 1 and any(map(_may_be_transposed, models)):
        result.layout = None
    return result


def under(g: Graph, whole: Array, origin: Origin) -> Array:
    """The same values as an array of another library, as from `torch.from_numpy`."""
    own = whole.contents.origin
    if own == origin:
        return whole
    window = Window(lambda node: g.with_origin(node, origin), lambda _, new: g.with_origin(new, own))
    return view(g, whole, window, whole.layout)


def reshaped(g: Graph, value: Value, shape: Shape) -> Array:
    whole = as_array(g, value)
    if whole.contents.kept and shape != whole.shape:
        raise g.error(VARYING_LENGTH)
    window = Window(
        lambda node: arrays.reshape(g, node, shape), lambda _, new: arrays.reshape(g, new, whole.shape)
    )
    if whole.layout is None:
        if [n for n in shape if n != 1] != [n for n in whole.shape if n != 1]:
            _forbid_changes(whole)
        return view(g, whole, window, None)
    layout = whole.layout.reshape(shape)
    if np.may_share_memory(layout, whole.layout):
        return view(g, whole, window, layout)
    return Array(g, window.read(whole.contents))


def permuted(g: Graph, value: Value, order: Sequence[int]) -> Array:
    whole, back = as_array(g, value), np.argsort(order).tolist()
    window = Window(lambda node: arrays.permute(g, node, order), lambda _, new: arrays.permute(g, new, back))
    return view(g, whole, window, None if whole.layout is None else whole.layout.transpose(order))


def reshape(g: Graph, x: Value, *shape: Value) -> Array:
    whole, sizes = as_array(g, x), arrays.sizes(g, shape)
    size = whole.contents.size
    if sizes.count(-1) == 1 and (rest := -math.prod(sizes)) > 0:
        sizes = tuple(size // rest if each == -1 else each for each in sizes)
    if math.prod(sizes) != size or any(each < 0 for each in sizes):
        raise g.error(f"an array of shape {whole.shape} cannot take that shape. Keep its {size} values.")
    g.allow_shape(sizes)
    return reshaped(g, whole, sizes)


def ravel(g: Graph, x: Value) -> Array:
    """A view if the values lie next to each other, and otherwise a copy."""
    whole = as_array(g, x)
    if whole.layout is None:
        _forbid_changes(whole)
    elif not whole.layout.flags.c_contiguous:
        return Array(g, arrays.flatten(g, whole.contents))
    return reshaped(g, whole, (whole.contents.size,))


def flatten(g: Graph, x: Value) -> Array:
    whole = as_array(g, x)
    if whole.contents.origin == Origin.TORCH:
        return reshaped(g, whole, (whole.contents.size,))
    return Array(g, arrays.flatten(g, whole.contents))


def squeeze(g: Graph, x: Value, axis: Value = None) -> Array:
    whole = as_array(g, x)
    only = None if axis is None else arrays.axis_of(g, whole.shape, axis)
    return reshaped(
        g, whole, tuple(n for at, n in enumerate(whole.shape) if n != 1 or only not in (None, at))
    )


def unsqueeze(g: Graph, x: Value, axis: Value) -> Array:
    whole = as_array(g, x)
    at = arrays.axis_of(g, whole.shape, axis, extra=1)
    g.allow_shape(shape := (*whole.shape[:at], 1, *whole.shape[at:]))
    return reshaped(g, whole, shape)


def permute(g: Graph, x: Value, *axes: Value) -> Array:
    whole = as_array(g, x)
    given = certain(g, axes[0].entries) if len(axes) == 1 and isinstance(axes[0], Items) else axes
    every = list(range(len(whole.shape)))
    order = [arrays.axis_of(g, whole.shape, each) for each in given] or every[::-1]
    if sorted(order) != every:
        raise g.error(f"an array of shape {whole.shape} has no such order of axes. Name each axis once.")
    return permuted(g, whole, order)


def swap_axes(g: Graph, x: Value, first: Value, second: Value) -> Array:
    whole = as_array(g, x)
    a, b = (arrays.axis_of(g, whole.shape, each) for each in (first, second))
    return permuted(g, whole, [{a: b, b: a}.get(axis, axis) for axis in range(len(whole.shape))])


def transpose(g: Graph, x: Value, *axes: Value) -> Array:
    """Two axes are swapped in torch, and are the new order in NumPy."""
    whole = as_array(g, x)
    if whole.contents.origin == Origin.TORCH and len(axes) == 2:
        return swap_axes(g, whole, *axes)
    return permute(g, whole, *axes)


def flip(g: Graph, x: Value, axis: Value = None) -> Value:
    whole = as_array(g, x)
    given = certain(g, axis.entries) if isinstance(axis, Items) else [axis]
    chosen = range(len(whole.shape)) if axis is None else [arrays.axis_of(g, whole.shape, n) for n in given]
    keys = [Slice(None, None, g.constant(-1 if at in chosen else 1)) for at in range(len(whole.shape))]
    part = read(g, whole, Items.of(g, keys, is_tuple=True))
    return Array(g, part.contents) if whole.contents.origin == Origin.TORCH else part


def _may_be_transposed(value: Value) -> bool:
    if not isinstance(value, Array) or len(value.shape) < 2:
        return False
    if value.layout is None:
        return True
    strides = [abs(stride) for stride, n in zip(value.layout.strides, value.shape, strict=True) if n > 1]
    return strides != sorted(strides, reverse=True)


def _forbid_changes(array: Array) -> None:
    for root in array.roots:
        root.lock = root.lock or _MAY_BE_A_VIEW
