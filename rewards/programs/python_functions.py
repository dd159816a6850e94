"""Python's built-in functions, and the methods of lists that compare their items."""

import ast
import functools
import itertools
import string
from collections.abc import Callable, Iterator

from . import arithmetic, arrays, containers, iteration, lists, operators, tables
from .calls import call
from .dtypes import BOOL, FLOAT, INT, Origin
from .graph import Graph
from .limits import MOST_ITEMS
from .merging import each, gathered, is_plain_number, merge, replace, widest, with_wide
from .node import Node
from .values import (
    UNBOUND,
    Array,
    Builtin,
    Entry,
    Items,
    Rotation,
    State,
    Stream,
    Table,
    Value,
    certain,
    describe,
    plain,
    within,
)

_ABSTRACT_TYPES = {
    "f": {"floating", "number"},
    "i": {"integer", "number"},
    "u": {"integer", "number"},
    "b": {"bool_"},
}


def folded(g: Graph, op: ast.operator, values: Value, result: Value) -> Value:
    """`result`, combined with each of `values` in turn."""
    for mask, value in iteration.iterate(g, values, in_order=isinstance(result, Items)):
        combined = within(g, mask, functools.partial(operators.binary, g, op, result, value))
        result = result if combined is None else merge(g, mask, combined, result)
    return result


def _sum(g: Graph, values: Value, start: Value = None) -> Value:
    node, start = plain(values), start or g.constant(0)
    if isinstance(node, Node) and (not node.shape or (node.shape[0] and node.dtype in (BOOL, INT, FLOAT))):
        total = arrays.along(g, node, g.constant(0), None, functools.partial(arrays.reduce, g, "sum"))
        return operators.binary(g, ast.Add(), start, total)
    return folded(g, ast.Add(), values, start)


def length(g: Graph, values: Value) -> Node:
    if isinstance(values, Array) and values.shape:
        return arrays.length(g, values.contents)
    if isinstance(values, str):
        return g.constant(len(values))
    masks = [mask for mask, _ in iteration.entries(g, values, in_order=False)]
    return functools.reduce(functools.partial(g.map, "add"), masks, g.constant(0))


def _extreme(is_max: bool) -> Callable[..., Value]:
    def function(g: Graph, *values: Value, key: Value = None, default: Value = UNBOUND) -> Value:
        node = plain(widest(values[0])) if len(values) == 1 else None
        if isinstance(node, Node) and len(node.shape) < 2 and node.size and not node.kept and key is None:
            node = arrays.flatten(g, node)
            # Python passes over a NaN, unless it comes first.
            numbers = g.map("fmax" if is_max else "fmin", node, arrays.select(g, node, 0, 0))
            return arrays.reduce(g, "amax" if is_max else "amin", numbers)
        source = values[0] if len(values) == 1 else Items.of(g, values)
        best, best_score, found = None, None, g.false
        for mask, value in iteration.iterate(g, source, in_order=key is not None):
            if g.both(g.active, mask) is g.false:
                continue
            score = value if key is None else within(g, mask, functools.partial(call, g, key, [value], {}))
            beats = within(g, g.both(mask, found), functools.partial(_beats, g, is_max, score, best_score))
            wins = g.both(mask, g.either(g.negate(found), beats or g.false))
            leader = score if found is g.false else merge(g, wins, score, best_score)
            if mask is g.true and found is g.true:
                leader = _in_one_operation(g, is_max, leader, best_score, score)
            best = leader if key is None else value if found is g.false else merge(g, wins, value, best)
            best_score, found = leader, g.either(found, mask)
        if default is not UNBOUND:
            return merge(g, found, best, default)
        g.fail_where(g.negate(found), arrays.NO_VALUES)
        return best

    return function


def _beats(g: Graph, is_max: bool, score: Value, best: Value) -> Node:
    for each_score in (score, best):
        if isinstance(each_score, Array) and each_score.contents.size != 1:
            raise g.error(
                f"min and max compare single numbers, got shape {each_score.shape}. "
                "Use np.minimum or np.maximum."
            )
    return operators.truth(g, operators.compare(g, ast.Gt() if is_max else ast.Lt(), score, best))


def _in_one_operation(g: Graph, is_max: bool, exact: Value, first: Value, second: Value) -> Value:
    """Beside a constant, NumPy has a function that treats NaN as Python does."""
    a, b = widest(first), widest(second)
    if not is_plain_number(a) or not is_plain_number(b):
        return exact
    if b.known is not None and b.known == b.known:
        return with_wide(g, exact, g.map("maximum" if is_max else "minimum", a, b))
    if a.known is not None and a.known == a.known:
        return with_wide(g, exact, g.map("fmax" if is_max else "fmin", a, b))
    return exact


def _quantifier(is_any: bool) -> Callable[..., Node]:
    def function(g: Graph, values: Value) -> Node:
        node = plain(widest(values))
        if isinstance(node, Node) and len(node.shape) < 2:
            return g.mask(arrays.reduce(g, "any" if is_any else "all", arrays.flatten(g, node)))
        found, items = g.false, iteration.iterate(g, values, in_order=False)
        while entry := within(g, g.negate(found), lambda: next(items, None)):
            holds = within(g, entry[0], functools.partial(operators.truth, g, entry[1])) or g.false
            found = g.either(found, g.both(entry[0], holds if is_any else g.negate(holds)))
        return found if is_any else g.negate(found)

    return function


def _round(g: Graph, x: Value, decimals: Value = None) -> Node:
    node = arrays.array(g, x)
    if decimals is not None:
        return arithmetic.rounded(g, node, arrays.scalar(g, decimals, "the number of decimals"))
    return arithmetic.of_math(g, "round", node)


def _power(g: Graph, x: Value, y: Value, mod: Value = None) -> Value:
    result = operators.binary(g, ast.Pow(), x, y)
    return result if mod is None else operators.binary(g, ast.Mod(), result, mod)


def _range(g: Graph, start: Value, stop: Value = None, step: Value = None) -> Items:
    given = [g.constant(0), start] if stop is None else [start, stop]
    end = arrays.scalar(g, given[1], "the bound of a range")
    is_capped = end.known is None and step is None and end.bounds[1] <= MOST_ITEMS
    if is_capped:
        given[1] = g.constant(int(max(end.bounds[1], -MOST_ITEMS)))
    first, last, stride = (
        arrays.whole(g, each, "the bound of a range") for each in (*given, step or g.constant(1))
    )
    if not stride:
        raise g.error("a range needs a count, and a step other than 0. Write it like range(3).")
    g.allow_items((last - first) / stride)
    numbers = map(g.constant, range(first, last, stride))
    return Items(g, [(g.mask(g.map("lt", each, end)) if is_capped else g.true, each) for each in numbers])


def _enumerate(g: Graph, values: Value, start: Value = None) -> Stream:
    def pull(in_order: bool) -> Iterator[Entry]:
        index = g.with_origin(arrays.scalar(g, start or g.constant(0), "the start"), Origin.PYTHON)
        for mask, value in iteration.iterate(g, values):
            yield mask, Items.of(g, [index, value], True)
            index = g.map("add", index, mask)

    return Stream(pull, g.false)


def _zip(g: Graph, *columns: Value, strict: Value = None) -> Stream:
    def pull(in_order: bool) -> Iterator[Entry]:
        iterators = [iteration.iterate(g, column) for column in columns]
        while iterators and all(row := [next(each, None) for each in iterators]):
            entries = [entry for entry in row if entry]
            if len({mask for mask, _ in entries}) > 1:
                yield g.true, Items.of(g, certain(g, entries), True)
            else:
                yield entries[0][0], Items.of(g, [value for _, value in entries], True)
        if iterators and any(row) and operators.truth(g, strict) is g.true:
            raise g.error("these lists have different lengths. Make them match.")

    return Stream(pull, g.false)


def _map(g: Graph, function: Value, *columns: Value) -> Stream:
    def pull(in_order: bool) -> Iterator[Entry]:
        for mask, row in iteration.iterate(g, _zip(g, *columns)):
            yield mask, within(g, mask, functools.partial(call, g, function, iteration.elements(g, row), {}))

    return Stream(pull, g.false)


def _filter(g: Graph, function: Value, values: Value) -> Stream:
    def holds(value: Value) -> Node:
        return operators.truth(g, value if function is None else call(g, function, [value], {}))

    def pull(in_order: bool) -> Iterator[Entry]:
        for mask, value in iteration.iterate(g, values, in_order):
            yield g.both(mask, within(g, mask, functools.partial(holds, value)) or g.false), value

    return Stream(pull, g.false)


def _next(g: Graph, values: Value, default: Value = UNBOUND) -> Value:
    found, firsts, items = g.false, [], iteration.iterate(g, values)
    while entry := within(g, g.negate(found), lambda: next(items, None)):
        firsts.append((g.both(g.negate(found), entry[0]), entry[1]))
        found = g.either(found, entry[0])
    if default is UNBOUND:
        g.fail_where(g.negate(found), "there is no next item. Give a default, as in next(items, 0.0).")
        return gathered(g, firsts)
    return gathered(g, [*firsts, (g.negate(found), default)])


def _sorted(g: Graph, values: Value, *, key: Value = None, reverse: Value = None) -> Items:
    is_reversed = reverse is not None and arrays.fixed(g, reverse, "reverse")
    step = -1 if is_reversed else 1  # reversing before and after keeps equal items in their order
    items = certain(g, iteration.entries(g, values, in_order=key is not None))[::step]
    scores = [arrays.scalar(g, x if key is None else call(g, key, [x], {}), "what is sorted") for x in items]
    node = arrays.stack(g, scores)
    if node.is_real:
        arrays.fail_if(g, g.map("isnan", node), "NaN cannot be sorted. Remove it with np.nan_to_num.")
    if key is None and all(isinstance(x, Node) and x.type == items[0].type for x in items):
        numbers = iteration.elements(g, g.apply("sort", [node], node.shape, 0))
        return Items.of(g, [g.with_origin(number, items[0].origin) for number in numbers[::step]])
    order = iteration.elements(g, g.apply("argsort", [g.real(node)], node.shape, 0, dtype=INT))
    return Items.of(g, [lists.read(g, Items.of(g, items), place) for place in order[::step]])


def _float(g: Graph, x: Value = None) -> Node:
    if not isinstance(x, str):
        node = arrays.scalar(g, x or g.constant(0), "the argument of float")
        return g.with_origin(g.cast(node, FLOAT), Origin.PYTHON)
    try:
        return g.constant(float(x))
    except ValueError:
        raise g.error(f"{describe(x)} is not a number. Write a number.") from None


def _dict(g: Graph, other: Value = None, /, **named: Value) -> Table:
    table = Table(g)
    containers.update(g, table, other, **named)
    return table


def from_keys(g: Graph, keys: Value, value: Value = None) -> Table:
    return _dict(g, Items(g, [(mask, Items.of(g, [key, value])) for mask, key in iteration.entries(g, keys)]))


def _type_names(value: Value) -> set[str]:
    match value:
        case Node(origin=Origin.PYTHON):
            return {"float"} if value.is_real else {"int", "bool"} if value.is_bool else {"int"}
        case Node():
            names = {value.dtype.name} - {"bool"} | _ABSTRACT_TYPES[value.dtype.kind]
            return names | {"float"} if value.dtype == FLOAT else names
        case Array():
            return {"Tensor" if value.contents.origin == Origin.TORCH else "ndarray"}
        case Items():
            return {value.type_name}
        case Rotation():
            return {"Rotation"}
    return {"dict"} if isinstance(value, Table) else {"str"} if isinstance(value, str) else set()


def _is_instance(g: Graph, value: Value, kinds: Value) -> Value:
    listed = iteration.elements(g, kinds) if isinstance(kinds, Items) else [kinds]
    names = {getattr(kind, "name", "") for kind in listed}
    return each(g, lambda option: g.constant(bool(_type_names(option) & names)), value)


def _state(g: Graph, value: Value) -> State:
    if not isinstance(value, State):
        raise g.error("getattr and hasattr work only on `s` and `prev`. Remove the call.")
    return value


def text(g: Graph, value: Value) -> Value:
    return gathered(g, [(mask, str(key)) for mask, key in tables.cases(g, value)])


def formatted(g: Graph, template: str, /, *args: Value, **named: Value) -> Value:
    """`template.format(...)`, for the fields that an f-string may have."""
    problem = "only plain fields such as {} can be filled in, with an argument for each. Use an f-string."
    try:
        parts = list(string.Formatter().parse(template))
    except ValueError:
        raise g.error(problem) from None
    given, numbers = {str(at): value for at, value in enumerate(args)} | named, itertools.count()
    pieces: list[Value] = []
    for literal, name, layout, conversion in parts:
        pieces.append(literal)
        if name is not None:
            key = name or str(next(numbers))
            if layout or conversion or key not in given:
                raise g.error(problem)
            pieces.append(text(g, given[key]))
    return functools.reduce(functools.partial(operators.binary, g, ast.Add()), pieces, "")


def _matches(g: Graph, items: Items, value: Value) -> list[Entry]:
    """The places of a list, each after the mask of where it holds `value`."""
    places = iteration.entries(g, _enumerate(g, items))
    pairs = [(mask, *iteration.elements(g, pair)) for mask, pair in places]
    return [(g.both(mask, operators.same(g, item, value)), place) for mask, place, item in pairs]


def _sort(g: Graph, items: Items, *, key: Value = None, reverse: Value = None) -> None:
    replace(g, items, _sorted(g, items, key=key, reverse=reverse).entries)


def _remove(g: Graph, items: Items, value: Value) -> None:
    place = _next(g, Items(g, _matches(g, items, value)))

    def shift(values: list[Value]) -> None:
        pairs = enumerate(itertools.pairwise(values))
        values[:] = [merge(g, g.mask(g.map("gt", place, g.constant(at))), *pair) for at, pair in pairs]

    lists.rearrange(g, items, shift)


_COMPUTING: dict[str, Callable[..., Value]] = {
    "abs": lambda g, x: arithmetic.operate(g, "abs", arrays.array(g, x)),
    "round": _round,
    "float": _float,
    "int": lambda g, x: arithmetic.to_int(g, arrays.scalar(g, x, "the argument of int")),
}
_OTHERS: dict[str, Callable[..., Value]] = {
    "pow": _power,
    "divmod": lambda g, x, y: Items.of(
        g, [operators.binary(g, op, x, y) for op in (ast.FloorDiv(), ast.Mod())], True
    ),
    "bool": operators.truth,
    "str": text,
    "sum": _sum,
    "len": length,
    "min": _extreme(False),
    "max": _extreme(True),
    "any": _quantifier(True),
    "all": _quantifier(False),
    "range": _range,
    "enumerate": _enumerate,
    "zip": _zip,
    "map": _map,
    "filter": _filter,
    "next": _next,
    "sorted": _sorted,
    "reversed": lambda g, values: Stream(lambda in_order: iteration.backwards(g, values), g.false),
    "list": lambda g, values=None: Items(g, [] if values is None else iteration.entries(g, values)),
    "tuple": lambda g, values=None: Items(g, [] if values is None else iteration.entries(g, values), True),
    "dict": _dict,
    "isinstance": _is_instance,
    "hasattr": lambda g, s, name: g.constant(isinstance(name, str) and name in _state(g, s).shapes),
    "getattr": lambda g, s, name, default=None: containers.read_field(g, _state(g, s), name),
    "print": lambda g, *values, **options: None,
}
_DTYPES = {"float": FLOAT, "int": INT, "bool": BOOL}
BUILTINS = {
    name: Builtin(
        name, function, origin=Origin.PYTHON if name in _COMPUTING else None, dtype=_DTYPES.get(name)
    )
    for name, function in (_COMPUTING | _OTHERS).items()
}
LIST_METHODS: dict[str, Callable[..., Value]] = {
    "sort": _sort,
    "remove": _remove,
    "index": lambda g, items, value: _next(g, Items(g, _matches(g, items, value))),
    "count": lambda g, items, value: length(g, Items(g, _matches(g, items, value))),
}
