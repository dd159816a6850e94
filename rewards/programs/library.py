"""What `math`, `np`, `torch` and the modules that it may import offer a program."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping

import numpy as np
import torch

from . import arrays, creation, distances, functions, lists, reductions, rotations, views
from . import python_functions as python
from .dtypes import FLOAT32, DType, Origin
from .graph import Graph
from .hints import did_you_mean
from .merging import each
from .node import Node
from .values import Array, Builtin, Function, Items, Module, Table, Value, describe

_CONSTANTS = {"pi": math.pi, "e": math.e, "tau": math.tau, "inf": math.inf, "nan": math.nan}
VIEWS: dict[str, Callable[..., Value]] = {
    "unsqueeze": views.unsqueeze,
    "expand_dims": views.unsqueeze,
    **{"reshape": views.reshape, "ravel": views.ravel, "flatten": views.flatten, "squeeze": views.squeeze},
    **{
        "transpose": views.transpose,
        "permute": views.permute,
        "swapaxes": views.swap_axes,
        "flip": views.flip,
    },
}


def builtins(table: Mapping[str, Callable[..., Value]], origin: Origin | None = None) -> dict[str, Builtin]:
    return {name: Builtin(name, function, origin=origin) for name, function in table.items()}


def on_tensor(function: Callable[..., Value]) -> Callable[..., Value]:
    """Fields are NumPy's and Python's, and torch takes them as tensors."""

    @functools.wraps(function)
    def wrapped(g: Graph, x: Value, *args: Value, **named: Value) -> Value:
        return function(g, views.under(g, views.as_array(g, x), Origin.TORCH), *args, **named)

    return wrapped


@functools.cache
def of_dtype(dtype: DType, origin: Origin) -> Builtin:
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


def _limits(origin: Origin, g: Graph, dtype: Value) -> Items:
    own = creation.dtype_of(g, dtype)
    if own.kind == "f":
        names: tuple[str, ...] = ("min", "max", "eps", "tiny")
        numbers = [g.constants(np.array(getattr(np.finfo(own), name))) for name in names]
    else:
        names, origin = ("min", "max"), Origin.PYTHON
        numbers = [g.constant(number) for number in arrays.extremes(own)]
    limits = Items.of(g, [g.with_origin(number, origin) for number in numbers], is_tuple=True)
    limits.names = names
    return limits


def _copy_to(g: Graph, x: Value, value: Value, *, where: Value = None) -> None:
    target = views.as_array(g, x)
    mask = g.nonzero(arrays.array(g, where or g.true))
    views.update(g, target, g.where(mask, arrays.array(g, value), target.contents))


def _fill_diagonal(g: Graph, x: Value, value: Value) -> None:
    target = views.as_array(g, x)
    if len(target.shape) != 2:
        raise g.error(f"an array of shape {target.shape} has no diagonal. Pass a matrix.")
    views.write(g, target, Items.of(g, [arrays.counting(g, min(target.shape))] * 2, is_tuple=True), value)


def _script(g: Graph, function: Value) -> Function:
    """`torch.jit.script`. A scripted function is given copies of lists and dictionaries."""
    if not isinstance(function, Function):
        raise g.error(f"only a function can be scripted, but this is {describe(function)}. Remove the call.")

    def copied(value: Value) -> Value:
        if isinstance(value, Items):
            return Items(g, value.entries, value.is_tuple)
        return Table(g, value.contents) if isinstance(value, Table) else value

    def run(_: Function, args: list[Value], named: dict[str, Value]) -> Value:
        copies = {name: each(g, copied, value) for name, value in named.items()}
        return function.run(function, [each(g, copied, value) for value in args], copies)

    return dataclasses.replace(function, run=run)


NUMPY = {
    **builtins(functions.OF_NUMPY, Origin.NUMPY),
    **builtins(functions.GIVING_BOOL, Origin.PYTHON),
    **builtins(VIEWS),
    **builtins(creation.functions(Origin.NUMPY)),
    **{name: of_dtype(dtype, Origin.NUMPY) for name, dtype in creation.DTYPES[Origin.NUMPY].items()},
    **{name: _class(name) for name in ("ndarray", "floating", "integer", "number")},
    "copyto": Builtin("copyto", _copy_to),
    "fill_diagonal": Builtin("fill_diagonal", _fill_diagonal),
    **builtins(dict.fromkeys(("finfo", "iinfo"), functools.partial(_limits, Origin.NUMPY))),
}
TORCH = {
    **builtins(functions.OF_TORCH, Origin.TORCH),
    **builtins(functions.GIVING_BOOL | {"equal": functions.GIVING_BOOL["array_equal"]}, Origin.PYTHON),
    **builtins({name: on_tensor(function) for name, function in VIEWS.items()}),
    **builtins(dict.fromkeys(("finfo", "iinfo"), functools.partial(_limits, Origin.PYTHON))),
    **builtins(creation.functions(Origin.TORCH)),
    **builtins(dict.fromkeys(("Tensor", "FloatTensor"), _tensor)),
    **{name: of_dtype(dtype, Origin.TORCH) for name, dtype in creation.DTYPES[Origin.TORCH].items()},
}
FUNCTIONS: dict[str, dict[str, Builtin]] = {
    "np": NUMPY,
    "torch": TORCH,
    "math": NUMPY | builtins(functions.OF_MATH, Origin.PYTHON),
}
PREDEFINED: dict[str, Value] = {**python.BUILTINS, **{name: Module(name) for name in FUNCTIONS}}
_IMPORTED: dict[str, Mapping[str, Value]] = {
    "collections": builtins({"deque": lists.deque}),
    "torch.jit": builtins({"script": _script}),
    "scipy": {"spatial": Module("scipy.spatial")},
    "scipy.spatial": {name: Module(f"scipy.spatial.{name}") for name in ("distance", "transform")},
    "scipy.spatial.distance": builtins(distances.OF_SCIPY, Origin.PYTHON),
    "scipy.spatial.transform": {"Rotation": Module("Rotation")},
    "Rotation": builtins(rotations.CONSTRUCTORS, Origin.NUMPY),
}
"""The modules of which only a few members are offered."""
_REAL_NAMES = {
    "math": {*dir(math)},
    "np": {*dir(np), *dir(np.linalg)},
    "torch": {*dir(torch), *dir(torch.linalg), *dir(torch.nn.functional)},
}


def starred(module: Module) -> set[str]:
    """The names that `from module import *` binds."""
    if module.name in _IMPORTED:
        return set(_IMPORTED[module.name])
    return (FUNCTIONS[module.name].keys() - PREDEFINED.keys()) | {"pi", "e", "tau", "inf"}


def member(g: Graph, module: Module, name: str) -> Value:
    if offered := _IMPORTED.get(module.name):
        if name not in offered:
            raise g.error(f"`{module.name}.{name}` is not allowed. Use only: {', '.join(offered)}.")
        return offered[name]
    if (module.name, name) == ("torch", "jit"):
        return Module("torch.jit")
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
    hint = did_you_mean(name, FUNCTIONS[module.name], _REAL_NAMES[module.name])
    raise g.error(
        f"`{module.name}.{name}` is not allowed.{hint} Use plain arithmetic, or functions like np.sum."
    )
