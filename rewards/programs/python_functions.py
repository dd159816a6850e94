"""Python's built-in functions."""

import functools
import math
from collections.abc import Callable

from . import arrays, containers, operators
from .calls import call
from .graph import Graph, Node
from .values import UNBOUND, Builtin, Items, State, Table, Value, describe, each, merge


def total(g: Graph, values: Value, start: Value = None) -> Node:
    result = g.constant(0) if start is None else arrays.array(g, start)
    if isinstance(values, Node):
        return g.map(
            "add",
            result,
            arrays.along(g, values, g.constant(0), None, functools.partial(arrays.reduce, g, "sum")),
        )
    for mask, value in containers.entries(g, values):
        node = containers.within(g, mask, functools.partial(arrays.array, g, value))
        result = g.map("add", result, g.where(mask, node, g.constant(0)))
    return result


def length(g: Graph, values: Value) -> Node:
    if isinstance(values, Node) and values.shape:
        return g.constant(values.shape[0])
    masks = [mask for mask, _ in containers.entries(g, values)]
    return functools.reduce(functools.partial(g.map, "add"), masks, g.constant(0))


def extreme(is_max: bool) -> Callable[..., Value]:
    def function(g: Graph, *values: Value, key: Value = None, default: Value = UNBOUND) -> Value:
        if len(values) == 1 and isinstance(values[0], Node) and len(values[0].shape) < 2 and key is None:
            return arrays.reduce(g, "amax" if is_max else "amin", arrays.flatten(g, values[0]))
        listed = containers.entries(g, values[0]) if len(values) == 1 else [(g.true, each) for each in values]
        best, best_score, found = None, g.constant(-math.inf if is_max else math.inf), g.false
        for mask, value in listed:
            score = containers.within(g, mask, functools.partial(_score, g, key, value))
            leader = (
                score if found is g.false else g.map("maximum" if is_max else "minimum", best_score, score)
            )
            if key is not None:
                wins = g.both(
                    mask, g.either(g.negate(found), g.map("gt" if is_max else "lt", score, best_score))
                )
                best = value if found is g.false else merge(g, wins, value, best)
            best_score, found = g.where(mask, leader, best_score), g.either(found, mask)
        result = best_score if key is None else best
        if default is not UNBOUND:
            return merge(g, found, result, default)
        g.fail_where(g.negate(found), "there are no values to take the min or max of. Add default=0.0.")
        return result

    return function


def quantifier(is_any: bool) -> Callable[..., Node]:
    def function(g: Graph, values: Value) -> Node:
        if isinstance(values, Node) and len(values.shape) < 2:
            return arrays.reduce(g, "any" if is_any else "all", arrays.flatten(g, values))
        found = g.false
        for mask, value in containers.entries(g, values):
            holds = operators.truth(g, value)
            found = g.either(found, g.both(mask, holds if is_any else g.negate(holds)))
        return found if is_any else g.negate(found)

    return function


def rounded(g: Graph, x: Value, decimals: Value = None) -> Node:
    scale = g.constant(1) if decimals is None else g.map("pow", g.constant(10), arrays.array(g, decimals))
    return g.map("div", g.map("round", g.map("mul", arrays.array(g, x), scale)), scale)


def _score(g: Graph, key: Value, value: Value) -> Node:
    node = arrays.array(g, value if key is None else call(g, key, [value], {}))
    if node.size != 1:
        raise g.error(
            f"min and max compare single numbers, got shape {node.shape}. Use np.minimum or np.maximum."
        )
    return g.real(arrays.reshape(g, node, ()))


def _range(g: Graph, start: Value, stop: Value = None, step: Value = None) -> Items:
    bounds = [
        arrays.whole(g, each, "the bound of a range") for each in (start, stop, step) if each is not None
    ]
    if not bounds or bounds[2:] == [0]:
        raise g.error("a range needs a count, and a step other than 0. Write it like range(3).")
    numbers = range(*bounds)
    g.allow_items(numbers.stop / numbers.step - numbers.start / numbers.step)
    return Items.of(g, map(g.constant, numbers))


def _enumerate(g: Graph, values: Value, start: Value = None) -> Items:
    index, pairs = g.constant(0) if start is None else arrays.array(g, start), []
    for mask, value in containers.entries(g, values):
        pairs.append((mask, Items.of(g, [index, value], True)))
        index = g.map("add", index, mask)
    return Items(g, pairs)


def _zip(g: Graph, *lists: Value, strict: Value = None) -> Items:
    columns = [containers.elements(g, each) for each in lists]
    if operators.truth(g, strict) is g.true and len(set(map(len, columns))) > 1:
        raise g.error("these lists have different lengths. Make them match.")
    return Items.of(g, [Items.of(g, row, True) for row in zip(*columns, strict=False)])


def _map(g: Graph, function: Value, *lists: Value) -> Items:
    rows = [containers.elements(g, row) for _, row in _zip(g, *lists).entries]
    return Items.of(g, [call(g, function, row, {}) for row in rows])


def _sorted(g: Graph, values: Value, *, reverse: Value = None) -> Items:
    node = arrays.stack(
        g, [arrays.scalar(g, each, "what is sorted") for each in containers.elements(g, values)]
    )
    ordered = containers.entries(g, g.apply("sort", [g.real(node)], node.shape, 0))
    return Items(g, ordered[::-1] if reverse is not None and arrays.fixed(g, reverse, "reverse") else ordered)


def _float(g: Graph, x: Value) -> Node:
    if not isinstance(x, str):
        return g.real(arrays.scalar(g, x, "the argument of float"))
    try:
        return g.constant(float(x))
    except ValueError:
        raise g.error(f"{describe(x)} is not a number. Write a number.") from None


def _dict(g: Graph, other: Value = None, /, **named: Value) -> Table:
    table = Table(g)
    containers.update(g, table, other, **named)
    return table


def _is_instance(g: Graph, value: Value, kinds: Value) -> Node:
    names = {
        getattr(each, "name", "")
        for each in (containers.elements(g, kinds) if isinstance(kinds, Items) else [kinds])
    }
    match value:
        case Node():
            own = (
                {"ndarray", "Tensor"}
                if value.shape
                else {"int", "float", "bool" if value.is_bool else "float"}
            )
        case Items():
            own = {"tuple" if value.is_tuple else "list"}
        case _:
            own = {"dict"} if isinstance(value, Table) else {"str"} if isinstance(value, str) else set()
    return g.constant(bool(own & names))


def _state(g: Graph, value: Value) -> State:
    if not isinstance(value, State):
        raise g.error("getattr and hasattr work only on `s` and `prev`. Remove the call.")
    return value


def text(g: Graph, value: Value) -> Value:
    def of(value: Value) -> str:
        if isinstance(value, Node) and value.known is None:
            raise g.error("a text cannot depend on the state. Use a fixed name.")
        return str(containers.key_of(g, value))

    return each(g, of, value)


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "abs": lambda g, x: g.map("abs", arrays.array(g, x)),
    "pow": lambda g, x, y: g.map("pow", arrays.array(g, x), arrays.array(g, y)),
    "divmod": lambda g, x, y: Items.of(
        g, [g.map(op, arrays.array(g, x), arrays.array(g, y)) for op in ("floor_divide", "remainder")], True
    ),
    "round": rounded,
    "float": _float,
    "int": lambda g, x: g.map("trunc", arrays.scalar(g, x, "the argument of int")),
    "bool": operators.truth,
    "str": text,
    "sum": total,
    "len": length,
    "min": extreme(False),
    "max": extreme(True),
    "any": quantifier(True),
    "all": quantifier(False),
    "range": _range,
    "enumerate": _enumerate,
    "zip": _zip,
    "map": _map,
    "sorted": _sorted,
    "reversed": lambda g, values: Items(g, containers.entries(g, values)[::-1]),
    "list": lambda g, values=None: Items(g, [] if values is None else containers.entries(g, values)),
    "tuple": lambda g, values=None: Items(g, [] if values is None else containers.entries(g, values), True),
    "dict": _dict,
    "isinstance": _is_instance,
    "hasattr": lambda g, s, name: g.constant(isinstance(name, str) and name in _state(g, s).shapes),
    "getattr": lambda g, s, name, default=None: containers.read_field(g, _state(g, s), name),
    "print": lambda g, *values, **options: None,
}
BUILTINS = {name: Builtin(name, function) for name, function in _FUNCTIONS.items()}
