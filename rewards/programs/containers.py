"""Square brackets on any value, and the methods of lists, dictionaries and states."""

import functools
from collections.abc import Callable, Hashable
from typing import TypeAlias

from . import indexing, iteration, lists, tables, views
from .graph import Graph
from .hints import did_you_mean
from .merging import each
from .node import Node
from .values import Array, Items, State, Stream, Table, Value, describe, held, within


def read_field(g: Graph, state: State, name: Value) -> Value:
    if not isinstance(name, str):
        raise g.error(f"`{state.name}` holds named fields. Read one as {state.name}.name: {_listed(state)}.")
    if name not in state.shapes:
        hint = did_you_mean(name, state.shapes) or f" Use one of: {_listed(state)}."
        raise g.error(f"unknown field `{name}`.{hint}")
    if name not in state.values:
        value = state.values[name] = held(g, g.input(state.name, name, state.shapes[name]))
        if isinstance(value, Array):
            value.born = g.true  # whichever branch happens to read it first
    return state.values[name]


def read(g: Graph, owner: Value, key: Value) -> Value:
    """`owner[key]`."""
    match owner:
        case State():
            return read_field(g, owner, key)
        case Array():
            return views.read(g, owner, key)
        case Node():
            return held(g, indexing.read(g, owner, key))
        case Table():
            return tables.read(g, owner, key)
        case Items():
            return lists.read(g, owner, key)
    fix = "Make it a list first: list(...)." if isinstance(owner, Stream) else "Remove the square brackets."
    raise g.error(f"{describe(owner)} cannot be indexed. {fix}")


def write(g: Graph, owner: Value, key: Value, value: Value) -> None:
    """`owner[key] = value`."""
    match owner:
        case Array():
            views.write(g, owner, key, value)
        case Table():
            tables.write(g, owner, key, value)
        case Items():
            lists.write(g, owner, key, value)
        case _:
            raise g.error(f"a part of {describe(owner)} cannot be assigned. Make a new variable instead.")


def delete(g: Graph, owner: Value, key: Value) -> None:
    """`del owner[key]`."""
    if isinstance(owner, Table):
        tables.pop(g, owner, key)
    elif isinstance(owner, Items):
        lists.delete(g, owner, key)
    else:
        raise g.error(f"a part of {describe(owner)} cannot be deleted. Remove `del`.")


def update(g: Graph, table: Table, other: Value = None, /, **named: Value) -> None:
    def add(pair: Value) -> None:
        parts = iteration.elements(g, pair)
        if len(parts) != 2:
            raise g.error('a dictionary is made of pairs. Write it as {"name": value}.')
        tables.write(g, table, *parts)

    if isinstance(other, Table):
        tables.absorb(g, table, other)
    elif other is not None:
        for mask, pair in iteration.iterate(g, other):
            within(g, mask, functools.partial(each, g, add, pair))
    for name, value in named.items():
        tables.write(g, table, name, value)


def _listed(state: State) -> str:
    return ", ".join(state.shapes) or "(there are none)"


def _field_or_default(g: Graph, state: State, name: Value, default: Value = None) -> Value:
    # A default would hide a misspelt field.
    return read_field(g, state, name)


def _view(item: Callable[[Graph, Table, Hashable], Value]) -> Callable[[Graph, Table], Stream]:
    def method(g: Graph, table: Table) -> Stream:
        return Stream(
            functools.partial(iteration.of_table, g, table, functools.partial(item, g, table)), None
        )

    return method


_Methods: TypeAlias = dict[str, Callable[..., Value]]
_OF_TABLES: _Methods = {
    "get": tables.get,
    "setdefault": tables.set_default,
    "update": update,
    "pop": tables.pop,
    "clear": lambda g, table: tables.remove(g, table, [(g.true, name) for name in table.entries]),
    "copy": lambda g, table: Table(g, table.contents),
    "keys": _view(lambda g, table, name: tables.from_key(g, name)),
    "values": _view(lambda g, table, name: table.entries[name][1]),
    "items": _view(
        lambda g, table, name: Items.of(g, [tables.from_key(g, name), table.entries[name][1]], True)
    ),
}
_OF_ITEMS: _Methods = {
    "append": lists.append,
    "extend": lists.extend,
    "pop": lists.pop,
    "insert": lists.insert,
    "reverse": lambda g, items: lists.rearrange(g, items, list.reverse),
    "clear": lambda g, items: lists.rearrange(g, items, list.clear),
    "copy": lambda g, items: Items(g, items.entries, items.is_tuple, items.capacity),
}
OF_DEQUES: _Methods = {
    "appendleft": lists.append_left,
    "popleft": lambda g, items: lists.pop(g, items, g.constant(0)),
}
_OF_STATES: _Methods = {"get": _field_or_default}
METHODS: dict[type, _Methods] = {Table: _OF_TABLES, Items: _OF_ITEMS, State: _OF_STATES}
