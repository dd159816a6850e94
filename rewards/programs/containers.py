"""Lists, tuples, dictionaries and states: their items, and their methods."""

import functools
from collections.abc import Callable, Hashable
from typing import TypeAlias

from ...core.errors import did_you_mean
from . import arrays, indexing
from .graph import Graph, Node
from .values import Choice, Entry, Items, Slice, State, Table, Value, certain, describe, each, merge, present


def entries(g: Graph, value: Value) -> list[Entry]:
    """What a loop over `value` goes through."""
    if isinstance(value, Choice):
        value = each(g, lambda option: Items(g, entries(g, option)), value)
    match value:
        case Items():
            return present(g, value.entries)
        case Table():
            return present(g, [(mask, from_key(g, key)) for key, (mask, _) in value.entries.items()])
        case Node(shape=(length, *_)):
            g.allow_items(length)
            return [(g.true, arrays.select(g, value, 0, index)) for index in range(length)]
    raise g.error(
        f"a list or an array is needed here, but this is {describe(value)}. Use the value as it is."
    )


def elements(g: Graph, value: Value) -> list[Value]:
    return certain(g, entries(g, value))


def key_of(g: Graph, value: Value) -> Hashable:
    if isinstance(value, str) or value is None:
        return value
    if isinstance(value, Items):
        return tuple(key_of(g, item) for item in elements(g, value))
    if isinstance(value, Node) and (number := value.known) is not None and number == number:
        return int(number) if number.is_integer() else number
    raise g.error('a key cannot depend on the state. Use a fixed name, such as "best", or index an array.')


def from_key(g: Graph, key: Hashable) -> Value:
    if isinstance(key, tuple):
        return Items.of(g, [from_key(g, part) for part in key], is_tuple=True)
    return g.constant(key) if isinstance(key, int | float) else key


def read_field(g: Graph, state: State, name: Value) -> Node:
    if not isinstance(name, str):
        raise g.error(f"`{state.name}` holds named fields. Read one as {state.name}.name: {_listed(state)}.")
    if name not in state.shapes:
        hint = did_you_mean(name, state.shapes) or f" Use one of: {_listed(state)}."
        raise g.error(f"unknown field `{name}`.{hint}")
    return g.input(state.name, name, state.shapes[name])


def read(g: Graph, owner: Value, key: Value) -> Value:
    """`owner[key]`."""
    match owner:
        case State():
            return read_field(g, owner, key)
        case Node():
            return indexing.read(g, owner, key)
        case Table():
            found, value = look_up(g, owner, key)
            shown = repr(key) if isinstance(key, str) else "such_key"
            problem = f"{owner.name} has no {shown} yet. Set it first, or use .get({shown}, 0.0)."
            if found is g.false:
                raise g.error(problem)
            g.fail_where(g.negate(found), problem)
            return value
        case Items() if isinstance(key, Slice):
            if any(isinstance(end, Node) and end.value is None for end in vars(key).values()):
                return Items(g, entries(g, indexing.read(g, arrays.array(g, owner), key)), owner.is_tuple)
            return Items.of(g, elements(g, owner)[indexing.fixed_slice(g, key)], owner.is_tuple)
        case Items():
            items = elements(g, owner)
            result = None
            for count, (mask, place) in enumerate(_places(g, key, len(items))):
                result = merge(g, mask, items[place], result) if count else items[place]
            return result
    raise g.error(f"{describe(owner)} cannot be indexed. Remove the square brackets.")


def write(g: Graph, owner: Value, key: Value, value: Value) -> None:
    """`owner[key] = value`, for a list or a dictionary."""
    if isinstance(owner, Table):
        name, mask = key_of(g, key), owner.begin_write(g)
        had, old = owner.entries.get(name, (g.false, value))
        owner.entries[name], owner.lines[name] = (g.either(had, mask), merge(g, mask, value, old)), g.line
        g.allow_items(len(owner.entries))
    elif isinstance(owner, Items) and not owner.is_tuple and not isinstance(key, Slice):
        length, mask = len(elements(g, owner)), owner.begin_write(g)
        slots = [at for at, (had, _) in enumerate(owner.entries) if g.implies(g.active, had)]
        for chosen, place in _places(g, key, length):
            had, old = owner.entries[slots[place]]
            owner.entries[slots[place]] = had, merge(g, g.both(mask, chosen), value, old)
    else:
        raise g.error(f"this part of {describe(owner)} cannot be assigned. Make a new variable instead.")


def look_up(g: Graph, table: Table, key: Value) -> Entry:
    """Where the table has the key, and its value there."""
    if not isinstance(key, Node) or key.value is not None:
        return table.entries.get(key_of(g, key), (g.false, None))
    found, result, number = g.false, None, arrays.scalar(g, key, "a key")
    g.spend(len(table.entries))
    for name, (had, value) in table.entries.items():
        if isinstance(name, int | float):
            mask = g.both(had, g.map("eq", number, g.constant(name)))
            found, result = (
                g.either(found, mask),
                value if found is g.false else merge(g, mask, value, result),
            )
    return found, result


def append(g: Graph, items: Items, value: Value, where: Node | None = None) -> None:
    if items.is_tuple:
        raise g.error("a tuple cannot be changed. Use a list, in square brackets.")
    mask = g.both(items.begin_write(g), where or g.true)
    if items.entries and g.both(items.entries[-1][0], mask) is g.false:
        # The two sides of an `if` fill the same place, so the length stays fixed.
        had, old = items.entries.pop()
        mask, value = g.either(had, mask), merge(g, mask, value, old)
    items.entries.append((mask, value))
    g.allow_items(len(items.entries))


def extend(g: Graph, items: Items, more: Value) -> None:
    for mask, value in entries(g, more):
        append(g, items, value, mask)


def update(g: Graph, table: Table, other: Value = None, /, **named: Value) -> None:
    if isinstance(other, Table):
        other = _pairs(g, other)
    for mask, pair in [] if other is None else entries(g, other):
        parts = elements(g, pair)
        if len(parts) != 2:
            raise g.error('a dictionary is made of pairs. Write it as {"name": value}.')
        within(
            g,
            mask,
            functools.partial(each, g, lambda key, parts=parts: write(g, table, key, parts[1]), parts[0]),
        )
    for name, value in named.items():
        write(g, table, name, value)


def pop(g: Graph, table: Table, key: Value, *default: Value) -> Value:
    value = _get(g, table, key, default[0]) if default else read(g, table, key)
    _remove(g, table, [key_of(g, key)])
    return value


def within(g: Graph, mask: Node, action: Callable[[], Value]) -> Value:
    """Do `action` for the running environments that are in `mask`, if there can be any."""
    start, g.active = g.active, g.both(g.active, mask)
    try:
        return None if g.active is g.false else action()
    finally:
        g.active = start


def _places(g: Graph, key: Value, length: int) -> list[tuple[Node, int]]:
    """Each place in a list that an index may mean, after the mask of where it does."""
    index = arrays.scalar(g, key, "the index of a list")
    indexing.check_index(g, index, length)
    if index.known is not None:
        return [(g.true, int(index.known) % length)]
    index = g.map("remainder", index, g.constant(length))
    return [(g.map("eq", index, g.constant(place)), place) for place in range(length)]


def _listed(state: State) -> str:
    return ", ".join(state.shapes) or "(there are none)"


def _get(g: Graph, table: Table, key: Value, default: Value = None) -> Value:
    return merge(g, *look_up(g, table, key), default)


def _set_default(g: Graph, table: Table, key: Value, default: Value = None) -> Value:
    had, old = table.entries.get(name := key_of(g, key), (g.false, None))
    mask, value = table.begin_write(g), merge(g, had, old, default)
    table.entries[name], table.lines[name] = (g.either(had, mask), value), g.line
    return value


def _remove(g: Graph, table: Table, keys: list[Hashable]) -> None:
    kept = g.negate(table.begin_write(g))
    g.spend(len(keys))
    for key in keys:
        if key in table.entries:
            had, value = table.entries[key]
            table.entries[key] = g.both(had, kept), value


def _pairs(g: Graph, table: Table) -> Items:
    return Items(
        g,
        [
            (mask, Items.of(g, [from_key(g, key), value], True))
            for key, (mask, value) in table.entries.items()
        ],
    )


def _field_or_default(g: Graph, state: State, name: Value, default: Value = None) -> Node:
    # A default would hide a misspelt field.
    return read_field(g, state, name)


_Methods: TypeAlias = dict[str, Callable[..., Value]]
_OF_TABLES: _Methods = {
    "get": _get,
    "setdefault": _set_default,
    "update": update,
    "pop": pop,
    "clear": lambda g, table: _remove(g, table, list(table.entries)),
    "copy": lambda g, table: Table(g, table.entries),
    "keys": lambda g, table: Items(g, entries(g, table)),
    "values": lambda g, table: Items(g, table.entries.values()),
    "items": _pairs,
}
_OF_ITEMS: _Methods = {
    "append": lambda g, items, value: append(g, items, value),
    "extend": extend,
    "copy": lambda g, items: Items(g, items.entries, items.is_tuple),
}
_OF_STATES: _Methods = {"get": _field_or_default}
METHODS: dict[type, _Methods] = {Table: _OF_TABLES, Items: _OF_ITEMS, State: _OF_STATES}
