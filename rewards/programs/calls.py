"""Calling a value with arguments that are already translated."""

import functools
import inspect

from .graph import Graph
from .values import Builtin, Function, Value, describe, each

_SYNONYMS = {
    "dim": "axis",
    "keepdim": "keepdims",
    "a_min": "min",
    "a_max": "max",
    "p": "ord",
    "ndigits": "decimals",
    "correction": "ddof",
}
_signature = functools.lru_cache(maxsize=1024)(inspect.signature)


def call(g: Graph, callee: Value, args: list[Value], named: dict[str, Value]) -> Value:
    if isinstance(callee, Function):
        return callee.run(callee, args, named)
    if not isinstance(callee, Builtin):
        raise g.error(
            f"this is {describe(callee)}, which cannot be called. Remove the brackets, or write `*`."
        )
    signature, args = _signature(callee.function), [*callee.owner, *args]
    if callee.name not in ("dict", "update"):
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

    return each(g, run, *args, *named.values())
