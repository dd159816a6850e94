"""What `math`, `np` and `torch` offer a program, and the attributes of every value."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping

from ...core.errors import did_you_mean
from . import arrays, containers, creation, functions, iteration, reductions, views
from . import python_functions as python
from .calls import call
from .dtypes import FLOAT, FLOAT32, DType, Origin
from .graph import Graph
from .merging import each, widest
from .node import Node
from .values import Array, Builtin, Items, Module, State, Table, Value, describe, plain

_CONSTANTS = {"pi": math.pi, "e": math.e, "tau": math.tau, "inf": math.inf, "nan": math.nan}
_VIEWS: dict[str, Callable[..., Value]] = {
    **dict.fromkeys(("unsqueeze", "expand_dims"), views.unsqueeze),
    **{"reshape": views.reshape, "ravel": views.ravel, "flatten": views.flatten, "squeeze": views.squeeze},
    **{
        "transpose": views.transpose,
        "permute": views.permute,
        "swapaxes": views.swap_axes,
        "flip": views.flip,
    },
}


def _builtins(table: Mapping[str, Callable[..., Value]], origin: Origin | None = None) -> dict[str, Builtin]:
    return {name: Builtin(name, function, origin=origin) for name, function in table.items()}


def _on_tensor(function: Callable[..., Value]) -> Callable[..., Value]:
    """Fields are NumPy's and Python's, and torch takes them as tensors."""

    @functools.wraps(function)
    def wrapped(g: Graph, x: Value, *args: Value, **named: Value) -> Value:
        return function(g, views.under(g, views.as_array(g, x), Origin.TORCH), *args, **named)

    return wrapped


@functools.cache
def _type(dtype: DType, origin: Origin) -> Builtin:
    def convert(g: Graph, x: Value) -> Node:
        return creation.cast(origin, dtype, g, x).contents

    return Builtin("bool_" if dtype.kind == "b" else dtype.name, convert, origin=origin, dtype=dtype)


def _class(name: str) -> Builtin:
    def refuse(g: Graph, *args: Value, **named: Value) -> None:
        raise g.error(f"`{name}` serves only in isinstance. Make an array with np.array([...]).")

    return Builtin(name, refuse)


def _tensor(g: Graph, x: Value) -> Value:
    if isinstance(x, Array) and x.contents.origin == Origin.TORCH:
        return x
    if isinstance(x, Node) and not x.is_real:
        raise g.error("torch.Tensor takes this number as a size. Use torch.tensor(...) or torch.zeros(...).")
    return creation.cast(Origin.TORCH, FLOAT32, g, x)


def _converting(dtype: DType) -> Callable[..., Value]:
    """A method such as `.long()`."""

    def method(g: Graph, x: Value) -> Value:
        # A field is no tensor, so nothing asks for its precision to be cut.
        is_field = dtype == FLOAT32 and arrays.array(g, x).origin != Origin.TORCH
        return creation.to(g, x, _type(FLOAT if is_field else dtype, Origin.TORCH))

    return method


def _astype(g: Graph, x: Value, dtype: Value, *, copy: Value = None) -> Value:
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


def _in_place(method: Builtin) -> Builtin:
    """A method such as `.add_()`."""

    def change(g: Graph, x: Value, *args: Value, **named: Value) -> Value:
        if not isinstance(x, Array):
            raise g.error(f"a number cannot be changed in place. Assign the result of .{method.name}().")
        return views.update(g, x, arrays.array(g, call(g, method, [x, *args], named)))

    return Builtin(f"{method.name}_", change)


_NUMPY = {
    **_builtins(functions.OF_NUMPY, Origin.NUMPY),
    **_builtins(functions.GIVING_BOOL, Origin.PYTHON),
    **_builtins(_VIEWS | creation.functions(Origin.NUMPY)),
    **{name: _type(dtype, Origin.NUMPY) for name, dtype in creation.DTYPES[Origin.NUMPY].items()},
    **{name: _class(name) for name in ("ndarray", "floating", "integer", "number")},
    "copyto": Builtin("copyto", lambda g, x, value: _fill(g, x, value) and None),
}
_TORCH = {
    **_builtins(functions.OF_TORCH, Origin.TORCH),
    **_builtins(functions.GIVING_BOOL | {"equal": functions.GIVING_BOOL["array_equal"]}, Origin.PYTHON),
    **_builtins({name: _on_tensor(function) for name, function in _VIEWS.items()}),
    **_builtins(creation.functions(Origin.TORCH) | {"Tensor": _tensor, "FloatTensor": _tensor}),
    **{name: _type(dtype, Origin.TORCH) for name, dtype in creation.DTYPES[Origin.TORCH].items()},
}
FUNCTIONS: dict[str, dict[str, Builtin]] = {
    "np": _NUMPY,
    "torch": _TORCH,
    "math": _NUMPY | _builtins(functions.OF_MATH, Origin.PYTHON),
}
PREDEFINED: dict[str, Value] = {**python.BUILTINS, **{name: Module(name) for name in FUNCTIONS}}

_COMMON_METHODS = {
    "item": Builtin("item", lambda g, x: _to_list(g, arrays.scalar(g, x, "the owner of .item()"))),
    "tolist": Builtin("tolist", _to_list),
}
_NUMPY_METHODS = {
    **{
        name: _NUMPY[name] for name in ("sum", "prod", "mean", "std", "var", "max", "min", "argmax", "argmin")
    },
    **{name: _NUMPY[name] for name in ("any", "all", "cumsum", "cumprod", "argsort", "clip", "round", "dot")},
    **{
        name: _NUMPY[name]
        for name in ("reshape", "ravel", "flatten", "squeeze", "transpose", "swapaxes", "ptp")
    },
    **_COMMON_METHODS,
    **_builtins({"astype": _astype, "sort": _sort, "fill": lambda g, x, value: _fill(g, x, value) and None}),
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
        name: _TORCH[name]
        for name in (*functions.OF_TORCH, *_VIEWS, "clone", "equal", "allclose")
        if name != "where"
    },
    **{f"{name}_": _in_place(_TORCH[name]) for name in functions.OF_TORCH if name not in reductions.SHARED},
    **_builtins({name: _converting(dtype) for name, dtype in creation.DTYPES[Origin.TORCH].items()}),
    **_builtins(dict.fromkeys(("detach", "cpu"), _on_tensor(lambda g, x: x))),
    **_builtins(dict.fromkeys(("fill_", "copy_"), _fill)),
    **_COMMON_METHODS,
    **_builtins({"to": creation.to, "type": creation.to, "numel": _size, "size": _torch_size}),
    "view": _TORCH["reshape"],
    "t": _TORCH["permute"],
    "dim": Builtin("dim", lambda g, x: g.constant(len(arrays.array(g, x).shape))),
    "numpy": Builtin("numpy", lambda g, x: creation.shared(Origin.NUMPY, g, x)),
    "zero_": Builtin("zero_", lambda g, x: _fill(g, x, g.constant(0))),
}
_CONTAINER_METHODS = {
    kind: _builtins(methods | (python.LIST_METHODS if kind is Items else {}))
    for kind, methods in containers.METHODS.items()
}


def attribute(g: Graph, owner: Value, name: str) -> Value:
    """`owner.name`. Only our own tables are searched, never a Python object."""
    if isinstance(widest(owner), Node) and name in _NUMPY_METHODS.keys() | _TORCH_METHODS.keys() - {"size"}:
        return _method_of_array(owner, Origin.NUMPY, name)
    return each(g, lambda option: _attribute(g, option, name), owner)


def _attribute(g: Graph, owner: Value, name: str) -> Value:
    if isinstance(owner, Module):
        return _member(g, owner, name)
    if isinstance(owner, State) and (name != "get" or name in owner.shapes):
        return containers.read_field(g, owner, name)
    if isinstance(owner, Items) and name in owner.names:
        return containers.read(g, owner, g.constant(owner.names.index(name)))
    methods = _CONTAINER_METHODS.get(type(owner), {})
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
                return _type(node.dtype, max(node.origin, Origin.NUMPY))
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
        fix = did_you_mean(name, methods) or " Remove it."
    raise g.error(f"{describe(owner)} has no `.{name}`.{fix}")


def _method_of_array(owner: Value, origin: Origin, name: str) -> Builtin:
    """A method that only torch has makes a tensor of a field."""
    in_torch = dataclasses.replace(_TORCH_METHODS[name], owner=(owner,)) if name in _TORCH_METHODS else None
    if in_torch and (origin == Origin.TORCH or name not in _NUMPY_METHODS):
        return in_torch
    return dataclasses.replace(_NUMPY_METHODS[name], owner=(owner,), in_torch=in_torch)


def _member(g: Graph, module: Module, name: str) -> Value:
    if name in _CONSTANTS:
        return g.constant(_CONSTANTS[name])
    if name == "newaxis":
        return None
    if name in ("linalg", "nn", "functional"):
        return Module(module.name, is_linalg=name == "linalg")
    if name == "norm" and module.is_linalg:  # torch.norm flattens a matrix, and torch.linalg.norm does not
        return dataclasses.replace(FUNCTIONS[module.name][name], function=reductions.SHARED[name])
    if name in FUNCTIONS[module.name]:
        return FUNCTIONS[module.name][name]
    if name.startswith("rand"):
        raise g.error("random numbers are not allowed. Compute the reward from the fields alone.")
    hint = did_you_mean(name, FUNCTIONS[module.name])
    raise g.error(
        f"`{module.name}.{name}` is not allowed.{hint} Use plain arithmetic, or functions like np.sum."
    )
