"""The attributes and methods of every value."""

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np
import torch

from . import arrays, containers, creation, functions, iteration, reductions, rotations, tiling, views
from . import python_functions as python
from .calls import call
from .dtypes import FLOAT, FLOAT32, DType, Origin
from .graph import Graph
from .hints import did_you_mean
from .library import NUMPY, TORCH, VIEWS, builtins, member, of_dtype, on_tensor
from .merging import each, widest
from .node import Node
from .values import Array, Builtin, Items, Module, Rotation, State, Table, Value, certain, describe, plain

_REDUCED_BY = {
    "add": "sum",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "logical_and": "all",
    "logical_or": "any",
}


def _converting(dtype: DType) -> Callable[..., Value]:
    """A method such as `.long()`."""

    def method(g: Graph, x: Value) -> Value:
        # A field is no tensor, so nothing asks for its precision to be cut.
        is_field = dtype == FLOAT32 and arrays.array(g, x).origin != Origin.TORCH
        return creation.to(g, x, of_dtype(FLOAT if is_field else dtype, Origin.TORCH))

    return method


def _astype(g: Graph, x: Value, dtype: Value, *, copy: Value = ...) -> Value:
    result = creation.array(Origin.NUMPY, g, x, dtype, copy=copy)
    return result if isinstance(x, Array) else plain(result)


def _to_list(g: Graph, x: Value) -> Value:
    node = arrays.array(g, x)
    if not node.shape:
        return g.with_origin(node, Origin.PYTHON)
    return Items(g, [(mask, _to_list(g, row)) for mask, row in iteration.entries(g, node)])


def _shape(g: Graph, node: Node) -> Items:
    sizes = [arrays.length(g, node), *map(g.constant, node.shape[1:])] if node.shape else []
    return Items.of(g, sizes, is_tuple=True)


def _size(g: Graph, x: Value) -> Node:
    node = arrays.array(g, x)
    return (
        g.map("mul", arrays.length(g, node), g.constant(math.prod(node.shape[1:])))
        if node.shape
        else g.constant(1)
    )


def _torch_size(g: Graph, x: Value, axis: Value = None) -> Value:
    shape = _shape(g, arrays.array(g, x))
    return shape if axis is None else containers.read(g, shape, axis)


def _sort(g: Graph, x: Value, axis: Value = ...) -> None:
    views.update(g, views.as_array(g, x), arrays.array(g, reductions.OF_NUMPY["sort"](g, x, axis)))


def _fill(g: Graph, x: Value, value: Value) -> Value:
    return views.fill(g, views.as_array(g, x), value)


def _tile(g: Graph, x: Value, *counts: Value) -> Node:
    """A tensor's `.repeat`, which repeats all of it, unlike an array's."""
    return tiling.tile(g, x, counts[0] if len(counts) == 1 else Items.of(g, counts))


def _in_place(method: Builtin) -> Builtin:
    """A method such as `.add_()`."""

    def change(g: Graph, x: Value, *args: Value, **named: Value) -> Value:
        if not isinstance(x, Array):
            raise g.error(f"a number cannot be changed in place. Assign the result of .{method.name}().")
        return views.update(g, x, arrays.array(g, call(g, method, [x, *args], named)))

    return Builtin(f"{method.name}_", change)


def _at(function: Builtin, g: Graph, x: Value, places: Value, values: Value) -> None:
    """`np.add.at`, which unlike `+=` counts a place as often as it is listed."""
    target, parts = (
        views.as_array(g, x),
        certain(g, places.entries) if isinstance(places, Items) and places.is_tuple else [places],
    )
    nodes = [arrays.array(g, part) for part in (*parts, values)]
    if len(parts) != len(target.shape) or any(node.is_bool for node in nodes[:-1]):
        raise g.error("`.at` needs whole numbers for each axis. Write a loop instead.")
    shape = g.common_shape(*nodes)
    columns = [iteration.elements(g, arrays.flatten(g, arrays.expand(g, node, shape))) for node in nodes]
    for *place, value in zip(*columns, strict=True):
        key = Items.of(g, place, is_tuple=True)
        views.write(g, target, key, call(g, function, [views.read(g, target, key), value], {}))


_COMMON_METHODS = {
    "item": Builtin("item", lambda g, x: _to_list(g, arrays.scalar(g, x, "the owner of .item()"))),
    "tolist": Builtin("tolist", _to_list),
}
_NUMPY_METHODS = {
    **{name: NUMPY[name] for name in ("sum", "prod", "mean", "std", "var", "max", "min", "argmax", "argmin")},
    **{name: NUMPY[name] for name in ("any", "all", "cumsum", "cumprod", "argsort", "clip", "round", "dot")},
    **{
        name: NUMPY[name]
        for name in (
            "reshape",
            "ravel",
            "flatten",
            "squeeze",
            "transpose",
            "swapaxes",
            "ptp",
            "repeat",
            "trace",
        )
    },
    **_COMMON_METHODS,
    **builtins({"astype": _astype, "sort": _sort, "fill": lambda g, x, value: _fill(g, x, value) and None}),
    "copy": Builtin("copy", lambda g, x: Array(g, x.contents) if isinstance(x, Array) else x),
    "is_integer": Builtin(
        "is_integer",
        lambda g, x: g.mask(
            g.map("eq", g.map("fmod", arrays.scalar(g, x, "this"), g.constant(1)), g.constant(0))
        ),
    ),
}
_TORCH_METHODS = {
    **{
        name: TORCH[name]
        for name in (*functions.OF_TORCH, *VIEWS, "clone", "equal", "allclose")
        if name != "where"
    },
    **{f"{name}_": _in_place(TORCH[name]) for name in functions.OF_TORCH if name not in reductions.SHARED},
    **builtins({name: _converting(dtype) for name, dtype in creation.DTYPES[Origin.TORCH].items()}),
    **builtins(dict.fromkeys(("detach", "cpu"), on_tensor(lambda g, x: x))),
    **builtins(dict.fromkeys(("fill_", "copy_"), _fill)),
    **_COMMON_METHODS,
    **builtins({"to": creation.to, "type": creation.to, "numel": _size, "size": _torch_size}),
    **builtins(dict.fromkeys(("repeat", "tile"), _tile), Origin.TORCH),
    "view": TORCH["reshape"],
    "t": TORCH["permute"],
    "dim": Builtin("dim", lambda g, x: g.constant(len(arrays.array(g, x).shape))),
    "numpy": Builtin("numpy", lambda g, x: creation.shared(Origin.NUMPY, g, x)),
    "zero_": Builtin("zero_", lambda g, x: _fill(g, x, g.constant(0))),
}
_METHODS_BY_TYPE: dict[type, dict[str, Builtin]] = {
    **{
        kind: builtins(methods | (python.LIST_METHODS if kind is Items else {}))
        for kind, methods in containers.METHODS.items()
    },
    Rotation: builtins(rotations.METHODS, Origin.NUMPY),
    str: builtins({"format": python.formatted}),
}
_DEQUE_METHODS = builtins(containers.OF_DEQUES)
_REAL_ATTRIBUTES = {*dir(np.ndarray), *dir(torch.Tensor)}


def attribute(g: Graph, owner: Value, name: str) -> Value:
    """`owner.name`. Only our own tables are searched, never a Python object."""
    if isinstance(widest(owner), Node) and name in _NUMPY_METHODS.keys() | _TORCH_METHODS.keys() - {"size"}:
        return _method_of_array(owner, Origin.NUMPY, name)
    return each(g, lambda option: _attribute(g, option, name), owner)


def _attribute(g: Graph, owner: Value, name: str) -> Value:
    if isinstance(owner, Module):
        return member(g, owner, name)
    if isinstance(owner, State) and (name != "get" or name in owner.shapes):
        return containers.read_field(g, owner, name)
    if isinstance(owner, Items) and name in owner.names:
        return containers.read(g, owner, g.constant(owner.names.index(name)))
    if owner is python.BUILTINS["dict"] and name == "fromkeys":
        return Builtin(name, python.from_keys)
    if isinstance(owner, Builtin) and owner.name in _REDUCED_BY and owner == NUMPY[owner.name]:
        if name == "at":
            return Builtin(name, functools.partial(_at, owner))
        if name == "reduce":
            reduction = reductions.SHARED[_REDUCED_BY[owner.name]]
            return Builtin(
                name,
                lambda g, x, axis=...: reduction(g, x, g.constant(0) if axis is ... else axis),
                origin=Origin.NUMPY,
            )
    methods = _METHODS_BY_TYPE.get(type(owner), {})
    if isinstance(owner, Items) and owner.capacity is not None:
        if name == "maxlen":
            return None if owner.capacity == math.inf else g.constant(owner.capacity)
        methods = methods | _DEQUE_METHODS
    if isinstance(node := plain(owner), Node):
        match name:
            case "shape":
                return _shape(g, node)
            case "size" if node.origin != Origin.TORCH:
                return _size(g, node)
            case "ndim":
                return g.constant(len(node.shape))
            case "T":
                return views.permute(g, owner) if node.shape else owner
            case "dtype":
                return of_dtype(node.dtype, max(node.origin, Origin.NUMPY))
            case "device":
                return "cpu"
        methods = _TORCH_METHODS | _NUMPY_METHODS
        if name in methods:
            return _method_of_array(owner, node.origin, name)
    if name in methods:
        return dataclasses.replace(methods[name], owner=(owner,))
    if isinstance(owner, Table):
        fix = f' Read a value with .get("{name}", 0.0).'
    elif isinstance(owner, Array) and owner.shape and name in ("x", "y", "z"):
        fix = f" Use [{'xyz'.index(name)}]."
    else:
        real = _REAL_ATTRIBUTES if isinstance(node, Node) else ()
        fix = did_you_mean(name, methods, real) or " Remove it."
    raise g.error(f"{describe(owner)} has no `.{name}`.{fix}")


def _method_of_array(owner: Value, origin: Origin, name: str) -> Builtin:
    """A method that only torch has makes a tensor of a field."""
    in_torch = dataclasses.replace(_TORCH_METHODS[name], owner=(owner,)) if name in _TORCH_METHODS else None
    if in_torch and (origin == Origin.TORCH or name not in _NUMPY_METHODS):
        return in_torch
    return dataclasses.replace(_NUMPY_METHODS[name], owner=(owner,), in_torch=in_torch)
