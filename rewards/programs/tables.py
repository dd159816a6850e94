"""Dictionaries: their keys, the order of those, and reading and changing an entry."""

import functools
import itertools
import math
from collections.abc import Hashable, Iterator

from .graph import Graph
from .merging import changing, each, merge, widest
from .node import Node
from .values import Choice, Entry, Items, Table, Value, certain, plain, present, within

_MOST_CASES = 64  # of a key or a text that depends on the state
_VARYING_KEY = 'a key cannot depend on the state. Use a fixed name, such as "best", or index an array.'


def cases(g: Graph, value: Value) -> list[tuple[Node, Hashable]]:
    """Each fixed key that `value` may be, after the mask of where it is."""
    value = plain(value)
    if isinstance(value, str) or value is None:
        return [(g.true, value)]
    if isinstance(value, Choice):
        return [(g.both(mask, own), key) for mask, option in value.options for own, key in cases(g, option)]
    if isinstance(value, Items):
        parts = [cases(g, item) for item in certain(g, value.entries)]
        if math.prod(map(len, parts)) <= _MOST_CASES:
            return [
                (functools.reduce(g.both, [mask for mask, _ in row], g.true), tuple(key for _, key in row))
                for row in itertools.product(*parts)
            ]
    elif isinstance(value, Node) and not value.shape:
        low, high = value.bounds
        if value.known is not None and value.known == value.known:
            return [(g.true, value.known)]
        if value.is_bool:
            return [(g.negate(value), False), (g.mask(value), True)]
        if not value.is_real and high - low < _MOST_CASES:
            numbers = range(int(low), int(high) + 1)
            return [(g.mask(g.map("eq", value, g.constant(number))), number) for number in numbers]
    raise g.error(_VARYING_KEY)


def from_key(g: Graph, key: Hashable) -> Value:
    if isinstance(key, tuple):
        return Items.of(g, [from_key(g, part) for part in key], is_tuple=True)
    return g.constant(key) if isinstance(key, int | float) else key


def look_up(g: Graph, table: Table, key: Value) -> Entry:
    """Where the table has the key, and its value there."""
    if isinstance(key, str):
        return table.entries.get(key, (g.false, None))
    found, result = g.false, None
    g.spend(len(table.entries))
    for name, (had, value) in table.entries.items():
        mask = g.both(had, _is_key(g, key, name))
        if mask is not g.false:
            found, result = (
                g.either(found, mask),
                value if found is g.false else merge(g, mask, value, result),
            )
    return found, result


def read(g: Graph, table: Table, key: Value) -> Value:
    found, value = look_up(g, table, key)
    shown = repr(key) if isinstance(key, str) else "such_key"
    problem = f"{table.name} has no {shown} yet. Set it first, or use .get({shown}, 0.0)."
    if found is g.false:
        raise g.error(problem)
    g.fail_where(g.negate(found), problem)
    return value


def write(g: Graph, table: Table, key: Value, value: Value) -> None:
    for mask, name in cases(g, key):
        within(g, mask, functools.partial(store, g, table, name, value))


def store(g: Graph, table: Table, name: Hashable, value: Value, rank: Node | None = None) -> None:
    """`rank` orders a new key among others that are added with it. Without one, it comes last."""
    with changing(g, table) as mask:
        contents = table.contents
        had, old = contents.entries.get(name, (g.false, value))
        if not g.implies(mask, had):
            g.spend()  # which also makes each rank higher than the one before
            is_new, own = g.both(mask, g.negate(had)), rank or g.constant(g.work)
            later = list(itertools.dropwhile(lambda key: key != name, contents.entries))[1:]
            g.spend(len(later))
            if rank or any(g.both(is_new, contents.entries[key][0]) is not g.false for key in later):
                contents.is_shuffled = True
            contents.ranks[name] = g.where(had, contents.ranks.get(name, own), own)
        contents.entries[name] = g.either(had, mask), value if had is g.false else merge(g, mask, value, old)
        table.lines[name] = g.line
        g.allow_items(len(contents.entries))


def remove(g: Graph, table: Table, names: list[tuple[Node, Hashable]]) -> None:
    with changing(g, table) as mask:
        g.spend(len(names))
        for chosen, name in names:
            if name in table.entries:
                had, value = table.entries[name]
                table.entries[name] = g.both(had, g.negate(g.both(mask, chosen))), value


def absorb(g: Graph, table: Table, other: Table) -> None:
    """`table.update(other)`."""
    places = positions(g, other) if other.contents.is_shuffled else {}
    first = g.constant(g.work + 1)
    g.spend(len(places) + 1)
    for name, (mask, value) in list(other.entries.items()):
        rank = g.map("add", first, places[name]) if places else None
        within(g, mask, functools.partial(store, g, table, name, value, rank))


def positions(g: Graph, table: Table) -> dict[Hashable, Node]:
    """The number of keys that come before each."""
    entries, ranks = table.entries, table.contents.ranks

    def position(name: Hashable) -> Node:
        earlier = [
            g.both(entries[key][0], g.map("lt", ranks[key], ranks[name])) for key in entries if key != name
        ]
        return functools.reduce(functools.partial(g.map, "add"), earlier, g.constant(0))

    return {name: position(name) for name in entries}


def keys(g: Graph, table: Table, in_order: bool) -> Iterator[tuple[Node, Hashable]]:
    """If the order differs between environments, each key comes once for every place that it may have."""
    listed = present(g, [(mask, name) for name, (mask, _) in table.entries.items()])
    if not in_order or not table.contents.is_shuffled or len(listed) < 2:
        yield from listed
        return
    places = positions(g, table)
    for place, (mask, name) in itertools.product(range(len(listed)), listed):
        yield g.both(mask, g.map("eq", places[name], g.constant(place))), name


def get(g: Graph, table: Table, key: Value, default: Value = None) -> Value:
    return merge(g, *look_up(g, table, key), default)


def set_default(g: Graph, table: Table, key: Value, default: Value = None) -> Value:
    value = get(g, table, key, default)
    write(g, table, key, value)
    return value


def pop(g: Graph, table: Table, key: Value, *default: Value) -> Value:
    value = get(g, table, key, default[0]) if default else read(g, table, key)
    remove(g, table, [(_is_key(g, key, name), name) for name in table.entries])
    return value


def _is_key(g: Graph, value: Value, name: Hashable) -> Node:
    value = plain(widest(value))
    if isinstance(value, Choice):
        return each(g, lambda option: _is_key(g, option, name), value)
    if isinstance(value, Items):
        parts = certain(g, value.entries)
        if not isinstance(name, tuple) or len(name) != len(parts):
            return g.false
        return functools.reduce(g.both, map(functools.partial(_is_key, g), parts, name), g.true)
    if not isinstance(value, Node):
        return g.constant(value == name)
    if value.shape:
        raise g.error("an array cannot be a key. Use one number, or tuple(...).")
    if not isinstance(name, int | float):
        return g.false
    if value.known is not None:
        return g.constant(value.known == name)
    return g.mask(g.map("eq", value, g.constant(name)))
