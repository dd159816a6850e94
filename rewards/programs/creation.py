"""Making new arrays, and converting between dtypes and libraries. Each function serves NumPy and torch."""

import functools
import math
from collections.abc import Callable

import numpy as np

from . import arrays, dtypes, iteration, views
from .dtypes import BOOL, FLOAT, FLOAT32, INT, DType, Origin, Type
from .graph import Graph
from .merging import each, gathered
from .node import Node
from .values import Array, Builtin, Choice, Items, Stream, Value, plain

_NICKNAMES = {"bool_": "bool", "half": "float16", "double": "float64", "short": "int16", "long": "int64"}
DTYPES: dict[Origin, dict[str, DType]] = {
    origin: {name: np.dtype(full) for name, full in ({n: n for n in dtypes.NAMES} | _NICKNAMES | own).items()}
    for origin, own in (
        (Origin.NUMPY, {"float": "float64", "int": "int64", "int_": "int64", "single": "float32"}),
        (Origin.TORCH, {"float": "float32", "int": "int32"}),
    )
}


def dtype_of(g: Graph, value: Value) -> DType:
    found = value.dtype if isinstance(value, Builtin) else DTYPES[Origin.NUMPY].get(value)
    if found is None:
        raise g.error("this is not a type of number. Use float, int or bool.")
    return found


def array(origin: Origin, g: Graph, x: Value, dtype: Value = None, *, copy: Value = ...) -> Value:
    if copy is not ... and not _asks_for_copy(g, copy):
        return shared(origin, g, x, dtype)
    if isinstance(x, Stream):
        x = Items(g, iteration.entries(g, x))
    if dtype is not None:
        return views.with_layout_of(cast(origin, dtype_of(g, dtype), g, x), [x])
    node = arrays.array(g, x, functools.partial(_as_in_torch, g) if origin == Origin.TORCH else None)
    # In np.array([max(x, 0), 0]), it depends on the state whether the numbers are whole.
    forms, rest = [], g.true
    for narrow in (BOOL, INT, FLOAT32):
        if narrow != node.dtype and _holds(origin, node.dtype, narrow):
            mask = g.both(rest, _fits(origin, g, x, narrow))
            if g.both(g.active, mask) is not g.false:
                forms.append(
                    (mask, _new(origin, g, arrays.array(g, x, functools.partial(g.cast, dtype=narrow))))
                )
                rest = g.both(rest, g.negate(mask))
    return gathered(g, [*forms, (rest, views.with_layout_of(_new(origin, g, node), [x]))])


def cast(origin: Origin, dtype: DType, g: Graph, x: Value) -> Array:
    return _new(
        origin, g, g.cast(arrays.array(g, x, functools.partial(arrays.converted, g, dtype=dtype)), dtype)
    )


def shared(origin: Origin, g: Graph, x: Value, dtype: Value = None, *, copy: Value = None) -> Value:
    """`np.asarray`, which copies only if it must or is asked to."""
    can_share = isinstance(x, Array) and (dtype is None or dtype_of(g, dtype) == x.contents.dtype)
    if can_share and not _asks_for_copy(g, copy):
        return views.under(g, x, origin)
    return array(origin, g, x, dtype)


def to(g: Graph, x: Value, *targets: Value, dtype: Value = None, copy: Value = None) -> Value:
    """A tensor's `.to`, which takes a device, a dtype or both."""
    for target in targets:
        if isinstance(target, Builtin):
            dtype = target
        elif not isinstance(target, str) or target in DTYPES[Origin.NUMPY]:
            raise g.error("`.to` takes a dtype or a device. Write it like x.to(torch.float32).")
    return shared(Origin.TORCH, g, views.as_array(g, x), dtype, copy=copy)


def _asks_for_copy(g: Graph, copy: Value) -> bool:
    return copy is not None and bool(arrays.fixed(g, copy, "copy"))


def _filled(origin: Origin, g: Graph, shape: Value, fill_value: Value, dtype: Value = None) -> Value:
    sizes = arrays.sizes(g, (shape,))
    if any(size < 0 for size in sizes):
        raise g.error("the size of an array cannot be negative. Use a positive one.")
    value = each(g, lambda option: array(origin, g, option, dtype), fill_value)
    return each(g, lambda option: Array(g, arrays.expand(g, option.contents, sizes)), value)


def _all_of(number: float, origin: Origin, g: Graph, *shape: Value, dtype: Value = None) -> Value:
    if shape and isinstance(shape[-1], Builtin | str):
        shape, dtype = shape[:-1], shape[-1]
    sizes = Items.of(g, map(g.constant, arrays.sizes(g, shape)))
    return _filled(origin, g, sizes, g.constant(number), dtype)


def _filled_like(origin: Origin, g: Graph, x: Value, fill_value: Value, dtype: Value = None) -> Value:
    def like(model: Array) -> Value:
        node = model.contents
        value = cast(origin, node.dtype if dtype is None else dtype_of(g, dtype), g, fill_value).contents
        return views.with_layout_of(
            Array(g, g.selection(arrays.expand(g, value, node.shape), node.kept)), [model]
        )

    return each(g, like, each(g, lambda option: shared(Origin.NUMPY, g, option), x))


def _arange(
    origin: Origin, g: Graph, start: Value, stop: Value = None, step: Value = None, dtype: Value = None
) -> Value:
    given = (g.constant(0), start) if stop is None else (start, stop)
    first, last, stride = (
        arrays.fixed(g, each, "the bound of a range") for each in (*given, step or g.constant(1))
    )
    if not stride or not math.isfinite(count := (last - first) / stride):
        raise g.error("this range never ends. Give it finite bounds and a step other than 0.")
    if origin == Origin.NUMPY:
        stride = (first + stride) - first  # as NumPy rounds it
    steps = g.map("mul", arrays.counting(g, max(math.ceil(count), 0)), g.constant(stride))
    is_real = any(isinstance(each, float) for each in (first, last, stride))
    usual = dtypes.default(FLOAT if is_real else INT, origin)
    return cast(
        origin, usual if dtype is None else dtype_of(g, dtype), g, g.map("add", g.constant(first), steps)
    )


def _linspace(origin: Origin, g: Graph, start: Value, stop: Value, num: Value = None) -> Value:
    count = 50 if num is None else max(arrays.whole(g, num, "the size of an array"), 0)
    first, last = (g.cast(arrays.scalar(g, each, "the end of a range"), FLOAT) for each in (start, stop))
    places, step = (
        arrays.counting(g, count),
        g.map("div", g.map("sub", last, first), g.constant(max(count - 1, 1))),
    )
    values = g.map("add", g.map("mul", g.real(places), step), first)
    values = g.where(g.map("eq", places, g.constant(max(count - 1, 1))), last, values)
    return cast(origin, dtypes.default(FLOAT, origin), g, values)


def _eye(origin: Origin, g: Graph, n: Value, *, dtype: Value = None) -> Value:
    count = max(arrays.whole(g, n, "the size of an array"), 0)
    ones = g.map("eq", arrays.counting(g, count), arrays.counting(g, count, 1))
    return cast(origin, dtypes.default(FLOAT, origin) if dtype is None else dtype_of(g, dtype), g, ones)


def _new(origin: Origin, g: Graph, node: Node) -> Array:
    return Array(g, g.with_origin(node, origin))


def _as_in_torch(g: Graph, node: Node) -> Node:
    is_python_float = node.origin == Origin.PYTHON and node.is_real
    return g.with_origin(g.cast(node, FLOAT32) if is_python_float else node, Origin.TORCH)


def _holds(origin: Origin, wide: DType, narrow: DType) -> bool:
    return dtypes.promoted(((Type(wide, origin), True), (Type(narrow, origin), True))) == wide


def _fits(origin: Origin, g: Graph, value: Value, dtype: DType) -> Node:
    """Where no number in `value` asks for a wider dtype."""
    g.spend()
    if isinstance(value, Choice):
        masks = [g.both(mask, _fits(origin, g, option, dtype)) for mask, option in value.options]
        return functools.reduce(g.either, masks)
    if isinstance(value, Items) and value.entries:
        masks = [g.either(g.negate(mask), _fits(origin, g, item, dtype)) for mask, item in value.entries]
        return functools.reduce(g.both, masks)
    if not isinstance(node := plain(value), Node):
        return g.false
    return g.constant(
        _holds(origin, dtype, (_as_in_torch(g, node) if origin == Origin.TORCH else node).dtype)
    )


def functions(origin: Origin) -> dict[str, Callable[..., Value]]:
    def like(number: int) -> Callable[..., Value]:
        return lambda g, x, dtype=None: _filled_like(origin, g, x, g.constant(number), dtype)

    own: dict[str, Callable[..., Value]] = {
        **dict.fromkeys(("array", "tensor", "copy", "clone"), array),
        **dict.fromkeys(("asarray", "as_tensor", "from_numpy"), shared),
        **dict.fromkeys(("zeros", "empty"), functools.partial(_all_of, 0.0)),
        "ones": functools.partial(_all_of, 1.0),
        **{"full": _filled, "full_like": _filled_like, "arange": _arange, "linspace": _linspace, "eye": _eye},
    }
    named: dict[str, Callable[..., Value]] = {
        name: functools.partial(each, origin) for name, each in own.items()
    }
    return named | {"zeros_like": like(0), "empty_like": like(0), "ones_like": like(1)}
