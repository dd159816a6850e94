"""Calling a value with arguments that are already translated."""

import functools
import inspect

import numpy as np

from . import arrays, iteration, views
from .dtypes import Origin
from .graph import Graph
from .merging import computed, each, widest
from .node import Node
from .values import Array, Builtin, Function, Items, Stream, Value, describe, held, plain

_SYNONYMS = {
    **dict.fromkeys(("dim", "dims"), "axis"),
    "keepdim": "keepdims",
    "a_min": "min",
    "a_max": "max",
    "p": "ord",
    "ndigits": "decimals",
    "correction": "ddof",
    "shifts": "shift",
}
# Of NumPy's functions, these return a tensor if they are given one.
_KEEP_TENSORS = {"clip", "round", *(name for name, each in vars(np).items() if isinstance(each, np.ufunc))}
_OF_TORCH_ONLY = {"dim", "keepdim", "unbiased"}
# Which results do not depend on the types of the arguments. For other functions, the real ones do not.
_SAME_FOR = {
    **dict.fromkeys(("abs", "clip", "minimum", "maximum", "sign", "square", "where"), "if"),
    "round": "",
}
_signature = functools.lru_cache(maxsize=1024)(inspect.signature)


def call(g: Graph, callee: Value, args: list[Value], named: dict[str, Value]) -> Value:
    if isinstance(callee, Function):
        return callee.run(callee, args, named)
    if not isinstance(callee, Builtin):
        raise g.error(
            f"this is {describe(callee)}, which cannot be called. Remove the brackets, or write `*`."
        )
    if callee.in_torch and named.keys() & _OF_TORCH_ONLY:
        return call(g, callee.in_torch, args, named)
    if callee.origin and "out" in named:
        return _call_into(g, callee, args, named)
    signature, args = _signature(callee.function), [*callee.owner, *args]
    if callee.name not in ("dict", "update", "format"):
        named = {_SYNONYMS.get(name, name): value for name, value in named.items() if name != "device"}
    try:
        signature.bind(g, *args, **named)
    except TypeError:
        wanted = ", ".join(list(signature.parameters)[1 + len(callee.owner) :])
        raise g.error(
            f"these arguments do not suit `{callee.name}`. Call it as {callee.name}({wanted})."
        ) from None

    def run(*values: Value) -> Value:
        return callee.function(g, *values[: len(args)], **dict(zip(named, values[len(args) :], strict=True)))

    given = [*args, *named.values()]
    if callee.origin is None:
        # A number of mixed types is passed whole: most of these functions only store it or hand it on.
        is_whole = [isinstance(widest(value), Node) for value in given]
        kept = [None if whole else value for value, whole in zip(given, is_whole, strict=True)]

        def restored(*values: Value) -> Value:
            return run(*(given[at] if is_whole[at] else value for at, value in enumerate(values)))

        return held(g, each(g, restored, *kept))
    origin = callee.origin

    def compute(*values: Value) -> Value:
        result = run(*_operands(g, values, origin))
        if not isinstance(result, Node):
            return result
        is_converted = origin == Origin.NUMPY and callee.name not in _KEEP_TENSORS
        return g.with_origin(result, origin if is_converted else max(result.origin, origin))

    given = [Items(g, iteration.entries(g, each)) if isinstance(each, Stream) else each for each in given]
    result = computed(g, compute, *given, same_for=_SAME_FOR.get(callee.name, "f"))
    return views.copied(g, result, *given)


def _operands(g: Graph, values: tuple[Value, ...], origin: Origin) -> list[Value]:
    """The contents of arrays. Fields are NumPy's and Python's, and torch takes them as tensors."""
    operands = [plain(value) for value in values]
    if origin != Origin.TORCH:
        return operands
    operands = [g.with_origin(x, origin) if isinstance(x, Node) and x.shape else x for x in operands]
    has_tensor = any(isinstance(x, Node) and x.origin == origin for x in operands)
    if operands and isinstance(operands[0], Node) and not has_tensor:
        operands[0] = g.with_origin(operands[0], origin)
    return operands


def _call_into(g: Graph, callee: Builtin, args: list[Value], named: dict[str, Value]) -> Value:
    named = dict(named)
    out, where = named.pop("out"), named.pop("where", g.true)
    result = call(g, callee, args, named)

    def store(out: Value) -> Value:
        if not isinstance(out, Array):
            raise g.error(f"`out` must be an array, but this is {describe(out)}. Assign the result instead.")
        return views.update(
            g, out, g.where(g.nonzero(arrays.array(g, where)), arrays.array(g, result), out.contents)
        )

    return result if out is None else each(g, store, out)
