"""Going through a value item by item. As in Python, each item is read only when its turn comes."""

from collections.abc import Callable, Hashable, Iterator

from . import arrays, tables, views
from .graph import Graph
from .merging import each
from .node import Node
from .values import (
    Array,
    Choice,
    Entry,
    Items,
    Stream,
    Table,
    Value,
    certain,
    describe,
    held,
    possible,
    present,
    within,
)


def iterate(g: Graph, value: Value, in_order: bool = True) -> Iterator[Entry]:
    """Each item after the mask of where it occurs. Without `in_order`, the order may differ from Python's."""
    match value:
        case Choice():
            for mask, option in possible(g, value):
                yield from masked(g, mask, iterate(g, option, in_order))
        case Items():
            yield from _of_list(g, value)
        case Table():
            yield from of_table(g, value, lambda name: tables.from_key(g, name), in_order)
        case Node(shape=(_, *_)):
            yield from iterate(g, Array(g, value))
        case Array(shape=(length, *_)):
            g.allow_items(length)
            for index in range(length):
                yield _row(g, value, index)
        case Stream():
            if value.used:
                g.fail_where(value.used, "this generator has been used up. Keep its items with list(...).")
                value.used = g.either(value.used, g.active)
            yield from value.pull(in_order)
        case _:
            raise g.error(
                f"a list or an array is needed here, but this is {describe(value)}. Use the value as it is."
            )


def backwards(g: Graph, value: Value) -> Iterator[Entry]:
    if isinstance(value, Items):
        yield from _of_list(g, value, step=-1)
    elif isinstance(value, Array) and value.shape:
        g.allow_items(value.shape[0])
        for index in reversed(range(value.shape[0])):
            yield _row(g, value, index)
    else:
        yield from reversed(entries(g, value))


def masked(g: Graph, mask: Node, items: Iterator[Entry]) -> Iterator[Entry]:
    """`items`, made only for the environments in `mask`."""
    while entry := within(g, mask, lambda: next(items, None)):
        yield g.both(mask, entry[0]), entry[1]


def of_table(g: Graph, table: Table, item: Callable[[Hashable], Value], in_order: bool) -> Iterator[Entry]:
    for mask, name in tables.keys(g, table, in_order):
        yield mask, item(name)


def entries(g: Graph, value: Value, in_order: bool = True) -> list[Entry]:
    if isinstance(value, Choice):  # options of one length become one list
        value = each(g, lambda option: Items(g, entries(g, option, in_order), is_tuple=True), value)
    found = []
    for entry in iterate(g, value, in_order):
        found.append(entry)
        g.allow_items(len(found))
    return present(g, found)


def elements(g: Graph, value: Value) -> list[Value]:
    return certain(g, entries(g, value))


def _of_list(g: Graph, items: Items, step: int = 1) -> Iterator[Entry]:
    resizes = sum(root.resizes for root in items.roots)
    for at in range(len(items.entries))[::step]:
        yield from present(g, items.entries[at : at + 1])
        if sum(root.resizes for root in items.roots) != resizes:
            raise g.error("this list changes its length within a loop over it. Loop over a copy: list(...).")


def _row(g: Graph, array: Array, index: int) -> Entry:
    node = array.contents
    if not node.kept:
        return g.true, views.read(g, array, g.constant(index))
    row = held(g, arrays.select(g, g.selection(node, None), 0, index))
    if isinstance(row, Array):
        row.lock = "a row of an array whose length depends on the state cannot be changed. Use its index."
    return g.mask(arrays.select(g, node.kept, 0, index)), row
