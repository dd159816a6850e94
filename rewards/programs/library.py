"""What `math`, `np` and `torch` offer a program, and the attributes of every value."""

import functools
import math
from collections.abc import Callable

from ...core.errors import did_you_mean
from . import arrays, containers, kernels
from . import python_functions as python
from .arrays import array
from .graph import Graph, Node, Shape
from .reductions import NUMPY_ONLY, REDUCTIONS, TORCH_ONLY, norm
from .values import Builtin, Items, Module, State, Table, Value, describe

_SYNONYMS = {
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    **{"fabs": "abs", "absolute": "abs", "negative": "neg", "rint": "round", "fix": "trunc"},
    **{"degrees": "rad2deg", "radians": "deg2rad", "power": "pow", "mod": "remainder"},
    **{"subtract": "sub", "multiply": "mul", "divide": "div", "true_divide": "div"},
    **{"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge", "not_equal": "ne"},
    **{"clamp_min": "maximum", "clamp_max": "minimum"},
}
_TYPES = {
    **dict.fromkeys(("float", "float16", "float32", "float64", "double"), "float"),
    **dict.fromkeys(("int", "int8", "uint8", "int16", "int32", "int64", "long"), "int"),
    **dict.fromkeys(("bool", "bool_"), "bool"),
}
_CONSTANTS = {"pi": math.pi, "e": math.e, "tau": math.tau, "inf": math.inf, "nan": math.nan}


def _unary(op: str) -> Callable[..., Node]:
    return lambda g, x: g.map(op, array(g, x))


def _binary(op: str) -> Callable[..., Node]:
    return lambda g, x, y: g.map(op, array(g, x), array(g, y))


def _converted(kind: str, g: Graph, x: Value) -> Node:
    node = array(g, x)
    return g.nonzero(node) if kind == "bool" else g.map("trunc", node) if kind == "int" else g.real(node)


def _array(g: Graph, x: Value, dtype: Value = None) -> Node:
    if dtype is None:
        return array(g, x)
    name = dtype.name if isinstance(dtype, Builtin) else dtype
    if not isinstance(name, str) or name not in _TYPES:
        raise g.error("this is not a type of number. Use float, int or bool.")
    return _converted(_TYPES[name], g, x)


def _shape(g: Graph, sizes: tuple[Value, ...]) -> Shape:
    return tuple(size for each in sizes for size in arrays.wholes(g, each, "the size of an array"))


def _full(g: Graph, shape: Value, fill_value: Value, dtype: Value = None) -> Node:
    sizes = _shape(g, (shape,))
    if any(size < 0 for size in sizes):
        raise g.error("the size of an array cannot be negative. Use a positive one.")
    return arrays.expand(g, _array(g, fill_value, dtype), sizes)


def _filled(number: float) -> Callable[..., Node]:
    def function(g: Graph, *shape: Value, dtype: Value = None) -> Node:
        if shape and isinstance(shape[-1], Builtin):
            shape, dtype = shape[:-1], shape[-1]
        return _full(g, _numbers(g, _shape(g, shape)), g.constant(number), dtype)

    return function


def _full_like(g: Graph, x: Value, fill_value: Value, dtype: Value = None) -> Node:
    return arrays.expand(g, _array(g, fill_value, dtype), array(g, x).shape)


def _numbers(g: Graph, numbers: Shape) -> Items:
    return Items.of(g, map(g.constant, numbers), is_tuple=True)


def _arange(g: Graph, start: Value, stop: Value = None, step: Value = None, dtype: Value = None) -> Node:
    given = (g.constant(0), start) if stop is None else (start, stop)
    first, last, stride = (
        arrays.fixed(g, each, "the bound of a range") for each in (*given, step or g.constant(1))
    )
    if not stride or not math.isfinite(count := (last - first) / stride):
        raise g.error("this range never ends. Give it finite bounds and a step other than 0.")
    steps = g.map("mul", arrays.counting(g, max(math.ceil(count), 0)), g.constant(stride))
    return _array(g, g.map("add", g.constant(first), steps), dtype)


def _linspace(g: Graph, start: Value, stop: Value, num: Value = None) -> Node:
    count = 50 if num is None else arrays.whole(g, num, "the size of an array")
    first, last = (arrays.scalar(g, each, "the end of a range") for each in (start, stop))
    shares = g.map("div", arrays.counting(g, count), g.constant(max(count - 1, 1)))
    return g.map("add", first, g.map("mul", shares, g.map("sub", last, first)))


def _eye(g: Graph, n: Value) -> Node:
    places = arrays.counting(g, arrays.whole(g, n, "the size of an array"))
    return g.real(g.map("eq", places, arrays.reshape(g, places, (places.size, 1))))


def _reshape(g: Graph, x: Value, *shape: Value) -> Node:
    node, sizes = array(g, x), _shape(g, shape)
    if sizes.count(-1) == 1 and (rest := -math.prod(sizes)) > 0:
        sizes = tuple(node.size // rest if size == -1 else size for size in sizes)
    if math.prod(sizes) != node.size or any(size < 0 for size in sizes):
        raise g.error(f"an array of shape {node.shape} cannot take that shape. Keep its {node.size} values.")
    return arrays.reshape(g, node, sizes)


def _squeeze(g: Graph, x: Value, axis: Value = None) -> Node:
    node = array(g, x)
    only = None if axis is None else arrays.axis_of(g, node.shape, axis)
    return arrays.reshape(
        g, node, tuple(n for at, n in enumerate(node.shape) if n != 1 or only not in (None, at))
    )


def _unsqueeze(g: Graph, x: Value, axis: Value) -> Node:
    node = array(g, x)
    at = arrays.axis_of(g, node.shape, axis, extra=1)
    return arrays.reshape(g, node, (*node.shape[:at], 1, *node.shape[at:]))


def _transpose(g: Graph, x: Value) -> Node:
    node = array(g, x)
    return arrays.permute(g, node, range(len(node.shape))[::-1])


def _stack(g: Graph, parts: Value, axis: Value = None) -> Node:
    node = array(g, parts)
    return (
        node
        if axis is None or not node.shape
        else arrays.move_axis(g, node, 0, arrays.axis_of(g, node.shape, axis))
    )


def _concatenate(g: Graph, parts: Value, axis: Value = None) -> Node:
    nodes = [array(g, part) for part in containers.elements(g, parts)]
    if axis is None or not nodes or not all(node.shape for node in nodes):
        return arrays.concatenate(g, nodes)
    moved = [arrays.move_axis(g, node, arrays.axis_of(g, node.shape, axis), 0) for node in nodes]
    return arrays.move_axis(g, arrays.concatenate(g, moved), 0, arrays.axis_of(g, nodes[0].shape, axis))


def _hstack(g: Graph, parts: Value) -> Node:
    is_flat = all(len(array(g, part).shape) < 2 for part in containers.elements(g, parts))
    return _concatenate(g, parts, None if is_flat else g.constant(1))


def _clip(g: Graph, x: Value, min: Value = None, max: Value = None) -> Node:
    node = array(g, x) if min is None else g.map("maximum", array(g, x), array(g, min))
    return node if max is None else g.map("minimum", node, array(g, max))


def _log(g: Graph, x: Value, base: Value = None) -> Node:
    result = g.map("log", array(g, x))
    return result if base is None else g.map("div", result, g.map("log", array(g, base)))


def _closeness(relative: float, absolute: float) -> Callable[..., Node]:
    def function(g: Graph, a: Value, b: Value, rtol: Value = None, atol: Value = None) -> Node:
        x, y = array(g, a), array(g, b)
        slack = g.map("mul", array(g, rtol or g.constant(relative)), g.map("abs", y))
        slack = g.map("add", slack, array(g, atol or g.constant(absolute)))
        is_near = g.map(
            "logical_and", g.map("le", g.map("abs", g.map("sub", x, y)), slack), g.map("isfinite", y)
        )
        return g.map("logical_or", is_near, g.map("eq", x, y))

    return function


def _math_is_close(g: Graph, a: Value, b: Value, *, rel_tol: Value = None, abs_tol: Value = None) -> Node:
    larger = g.map("maximum", g.map("abs", array(g, a)), g.map("abs", array(g, b)))
    slack = g.map("mul", array(g, rel_tol or g.constant(1e-9)), larger)
    return _closeness(0, 0)(g, a, b, None, g.map("maximum", slack, array(g, abs_tol or g.constant(0))))


def _array_equal(g: Graph, a: Value, b: Value) -> Node:
    if a is None or b is None or array(g, a).shape != array(g, b).shape:
        return g.false
    return REDUCTIONS["all"](g, g.map("eq", array(g, a), array(g, b)))


def _nan_to_num(g: Graph, x: Value, *, nan: Value = None, posinf: Value = None, neginf: Value = None) -> Node:
    node = array(g, x)
    ends = g.where(
        g.map("gt", node, g.constant(0)),
        array(g, posinf or g.constant(3.4e38)),
        array(g, neginf or g.constant(-3.4e38)),
    )
    return g.where(
        g.map("isnan", node), array(g, nan or g.constant(0)), g.where(g.map("isinf", node), ends, node)
    )


def _cross(g: Graph, a: Value, b: Value) -> Node:
    u, v = array(g, a), array(g, b)
    if u.shape != v.shape or u.shape not in ((2,), (3,)):
        raise g.error(
            f"a cross product needs two vectors of 3 values, got {u.shape} and {v.shape}. Slice them."
        )

    def part(i: int, j: int) -> Node:
        products = (
            g.map("mul", arrays.select(g, u, 0, m), arrays.select(g, v, 0, n)) for m, n in ((i, j), (j, i))
        )
        return g.map("sub", *products)

    return part(0, 1) if u.size == 2 else arrays.stack(g, [part(1, 2), part(2, 0), part(0, 1)])


def _interp(g: Graph, x: Value, xp: Value, fp: Value) -> Node:
    node = array(g, x)
    knots, heights = (
        [arrays.scalar(g, v, "a point") for v in containers.elements(g, each)] for each in (xp, fp)
    )
    if len(knots) != len(heights) or not knots:
        raise g.error("np.interp needs two lists of the same length. Make them match.")
    result = arrays.expand(g, heights[0], node.shape)
    for left, right, low, high in zip(knots, knots[1:], heights, heights[1:], strict=False):
        slope = g.map("div", g.map("sub", high, low), g.map("sub", right, left))
        between = g.map("add", low, g.map("mul", slope, g.map("sub", node, left)))
        result = g.where(g.map("ge", node, right), high, g.where(g.map("gt", node, left), between, result))
    return result


def _cosine_similarity(g: Graph, a: Value, b: Value, axis: Value = None) -> Node:
    lengths = g.map("maximum", g.map("mul", norm(g, a, None, axis), norm(g, b, None, axis)), g.constant(1e-8))
    return g.map("div", REDUCTIONS["sum"](g, g.map("mul", array(g, a), array(g, b)), axis), lengths)


def _outer(g: Graph, a: Value, b: Value) -> Node:
    return g.map("mul", _reshape(g, a, g.constant(-1), g.constant(1)), arrays.flatten(g, array(g, b)))


_ELEMENTWISE = {
    **{op: _unary(op) for op in (*kernels.UNARY, *kernels.TESTS, "logical_not")},
    **{
        op: _binary(op)
        for op in (*kernels.BINARY, *kernels.COMPARISONS, "logical_and", "logical_or", "logical_xor")
    },
}
_SHARED: dict[str, Callable[..., Value]] = {
    **_ELEMENTWISE,
    **{name: _ELEMENTWISE[op] for name, op in _SYNONYMS.items()},
    **REDUCTIONS,
    **{name: functools.partial(_converted, kind) for name, kind in _TYPES.items()},
    **dict.fromkeys(("array", "asarray", "tensor", "as_tensor", "from_numpy", "ndarray", "Tensor"), _array),
    **dict.fromkeys(("copy", "clone", "astype"), _array),
    **dict.fromkeys(("clip", "clamp"), _clip),
    **dict.fromkeys(("round", "around"), python.rounded),
    **dict.fromkeys(("concatenate", "concat", "cat"), _concatenate),
    **dict.fromkeys(("unsqueeze", "expand_dims"), _unsqueeze),
    **dict.fromkeys(("flatten", "ravel"), lambda g, x: arrays.flatten(g, array(g, x))),
    **dict.fromkeys(("dot", "matmul"), lambda g, a, b: arrays.matmul(g, array(g, a), array(g, b))),
    "inner": lambda g, a, b: arrays.matmul(g, array(g, a), _transpose(g, b)),
    "outer": _outer,
    "cross": _cross,
    "dist": lambda g, a, b: norm(g, g.map("sub", array(g, a), array(g, b))),
    "cosine_similarity": _cosine_similarity,
    "log": _log,
    "square": lambda g, x: g.map("mul", array(g, x), array(g, x)),
    "cbrt": lambda g, x: g.map(
        "copysign", g.map("pow", g.map("abs", array(g, x)), g.constant(1 / 3)), array(g, x)
    ),
    "softplus": lambda g, x: g.map("logaddexp", array(g, x), g.constant(0)),
    "where": lambda g, condition, x, y: g.where(g.nonzero(array(g, condition)), array(g, x), array(g, y)),
    "interp": _interp,
    "nan_to_num": _nan_to_num,
    "isclose": _closeness(1e-5, 1e-8),
    "allclose": lambda g, a, b, rtol=None, atol=None: REDUCTIONS["all"](
        g, _SHARED["isclose"](g, a, b, rtol, atol)
    ),
    "array_equal": _array_equal,
    "zeros": _filled(0),
    "ones": _filled(1),
    "full": _full,
    "zeros_like": lambda g, x, dtype=None: _full_like(g, x, g.constant(0), dtype),
    "ones_like": lambda g, x, dtype=None: _full_like(g, x, g.constant(1), dtype),
    "full_like": _full_like,
    "arange": _arange,
    "linspace": _linspace,
    "eye": _eye,
    "reshape": _reshape,
    "squeeze": _squeeze,
    "transpose": _transpose,
    "stack": _stack,
    "hstack": _hstack,
}
FUNCTIONS: dict[str, dict[str, Callable[..., Value]]] = {
    "np": _SHARED | NUMPY_ONLY | {"equal": _ELEMENTWISE["eq"]},
    "torch": _SHARED | TORCH_ONLY | {"equal": _array_equal},
    "math": _SHARED
    | {
        "isclose": _math_is_close,
        "hypot": lambda g, *values: norm(g, Items.of(g, values)),
        "remainder": lambda g, x, y: g.map(
            "sub",
            array(g, x),
            g.map("mul", array(g, y), g.map("round", g.map("div", array(g, x), array(g, y)))),
        ),
    },
}
_METHODS: dict[str, Callable[..., Value]] = {
    **{name: function for name, function in _SHARED.items() if name != "where"},
    **dict.fromkeys(("detach", "cpu", "numpy"), lambda g, x: x),
    "to": _array,
    "view": _reshape,
    "numel": lambda g, x: g.constant(x.size),
    "item": lambda g, x: arrays.scalar(g, x, "the owner of .item()"),
    "tolist": lambda g, x: Items(g, containers.entries(g, x)) if x.shape else x,
}
PREDEFINED: dict[str, Value] = {**python.BUILTINS, **{name: Module(name) for name in FUNCTIONS}}


def attribute(g: Graph, owner: Value, name: str) -> Value:
    """`owner.name`. Only our own tables are searched, never a Python object."""
    if isinstance(owner, Module):
        return _member(g, owner, name)
    if isinstance(owner, State) and (name != "get" or name in owner.shapes):
        return containers.read_field(g, owner, name)
    if isinstance(owner, Node):
        match name:
            case "shape":
                return _numbers(g, owner.shape)
            case "size" | "ndim":
                return g.constant(owner.size if name == "size" else len(owner.shape))
            case "T":
                return _transpose(g, owner)
            case "dtype" | "device":
                return "bool" if owner.is_bool else "float"
    methods = _METHODS if isinstance(owner, Node) else containers.METHODS.get(type(owner), {})
    if name in methods:
        return Builtin(name, methods[name], (owner,))
    if isinstance(owner, Table):
        fix = f' Read a value with .get("{name}", 0.0).'
    elif isinstance(owner, Node) and owner.shape and name in ("x", "y", "z"):
        fix = f" Use [{'xyz'.index(name)}]."
    else:
        fix = did_you_mean(name, methods) or " Remove it."
    raise g.error(f"{describe(owner)} has no `.{name}`.{fix}")


def _member(g: Graph, module: Module, name: str) -> Value:
    if name in _CONSTANTS:
        return g.constant(_CONSTANTS[name])
    if name == "newaxis":
        return None
    if name in ("linalg", "nn", "functional"):
        return module
    if name in FUNCTIONS[module.name]:
        return Builtin(name, FUNCTIONS[module.name][name])
    if name.startswith("rand"):
        raise g.error("random numbers are not allowed. Compute the reward from the fields alone.")
    hint = did_you_mean(name, FUNCTIONS[module.name])
    raise g.error(
        f"`{module.name}.{name}` is not allowed.{hint} Use plain arithmetic, or functions like np.sum."
    )
