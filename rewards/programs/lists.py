"""Lists, tuples and deques: reading and changing their items, at fixed or computed places."""

import functools
import itertools
import math
from collections.abc import Callable

from . import arrays, indexing, iteration
from .graph import Graph
from .merging import changing, each, gathered, merge, replace
from .node import Node
from .values import Entry, Items, Slice, Value, certain, present, within

_MOST_DOUBTS = 3  # items that may be absent, in a list whose every possible form is written out


def read(g: Graph, items: Items, key: Value) -> Value:
    """`items[key]`."""
    if isinstance(key, Slice):
        return each(g, lambda fixed: _slice(g, fixed, key), settled(g, items))
    entries, index = present(g, items.entries), arrays.scalar(g, key, "the index of a list")
    if all(mask is g.true for mask, _ in entries):
        chosen = [(mask, entries[place][1]) for mask, place in _places(g, index, len(entries))]
    else:
        chosen = _among_absent(g, entries, index)
    *others, (_, result) = chosen
    for mask, value in others:
        result = merge(g, mask, value, result)
    return result


def write(g: Graph, items: Items, key: Value, value: Value) -> None:
    """`items[key] = value`."""
    if isinstance(key, Slice):
        bounds, new = indexing.fixed_slice(g, key), iteration.elements(g, value)
        rearrange(g, items, lambda values: values.__setitem__(bounds, new))
        return
    _require_list(g, items)
    places = _places(g, arrays.scalar(g, key, "the index of a list"), len(certain(g, items.entries)))
    slots = [at for at, (had, _) in enumerate(items.entries) if g.implies(g.active, had)]
    with changing(g, items) as mask:
        for chosen, place in places:
            had, old = items.entries[slots[place]]
            items.entries[slots[place]] = had, merge(g, g.both(mask, chosen), value, old)


def append(g: Graph, items: Items, value: Value) -> None:
    _require_list(g, items)
    if items.capacity is not None and len(items.entries) >= items.capacity:
        _push(g, items, value, is_left=False)
        return
    with changing(g, items) as mask:
        if items.entries and g.both(items.entries[-1][0], mask) is g.false:
            # The two sides of an `if` fill the same place, so the length stays fixed.
            had, old = items.entries.pop()
            items.entries.append((g.either(had, mask), merge(g, mask, value, old)))
        else:
            items.entries.append((mask, value))
        g.allow_items(len(items.entries))
    _note_resize(items)


def append_left(g: Graph, items: Items, value: Value) -> None:
    _push(g, items, value, is_left=True)


def deque(g: Graph, iterable: Value = None, maxlen: Value = None) -> Items:
    capacity = math.inf if maxlen is None else arrays.whole(g, maxlen, "maxlen")
    if capacity < 0:
        raise g.error("maxlen cannot be negative. Use the number of items to keep.")
    items = Items(g, [], capacity=capacity)
    if iterable is not None:
        extend(g, items, iterable)
    return items


def extend(g: Graph, items: Items, more: Value) -> None:
    for mask, value in iteration.entries(g, more):
        within(g, mask, functools.partial(append, g, items, value))


def pop(g: Graph, items: Items, index: Value = None) -> Value:
    place = -1 if index is None else arrays.whole(g, index, "the place of the item to remove")
    return rearrange(g, items, lambda values: values.pop(place))


def insert(g: Graph, items: Items, index: Value, value: Value) -> None:
    place = arrays.whole(g, index, "the place of the new item")
    rearrange(g, items, lambda values: values.insert(place, value))


def delete(g: Graph, items: Items, key: Value) -> None:
    if isinstance(key, Slice):
        bounds = indexing.fixed_slice(g, key)
        rearrange(g, items, lambda values: values.__delitem__(bounds))
    else:
        pop(g, items, key)


def rearrange(g: Graph, items: Items, change: Callable[[list[Value]], Value]) -> Value:
    """Do to the list what `change` does to a Python list of its items."""
    _require_list(g, items)

    def apply(fixed: Items) -> Value:
        values = certain(g, fixed.entries)
        before = len(values)
        try:
            result = change(values)
        except (IndexError, ValueError):
            raise g.error(
                f"this is out of range for a list of {before} items. Test its length first."
            ) from None
        if items.capacity is not None and len(values) > items.capacity:
            raise g.error("this deque is full. Use append or appendleft, which drop an item.")
        g.allow_items(len(values))
        replace(g, items, [(g.true, value) for value in values])
        if len(values) != before:
            _note_resize(items)
        return result

    return each(g, apply, settled(g, items))


def doubts(g: Graph, items: Items) -> list[Node]:
    """The masks of the items that only some of the running environments have."""
    return list(dict.fromkeys(mask for mask, _ in present(g, items.entries) if mask is not g.true))


def settled(g: Graph, items: Items) -> Value:
    """`items`, or if a few of them may be absent, a choice among copies of a fixed length."""
    unsure, entries = doubts(g, items), present(g, items.entries)
    if not 0 < len(unsure) <= _MOST_DOUBTS:
        return items
    forms = []
    for outcome in itertools.product(*((mask, g.negate(mask)) for mask in unsure)):
        values = [value for mask, value in entries if mask is g.true or mask is outcome[unsure.index(mask)]]
        forms.append((functools.reduce(g.both, outcome), Items.of(g, values, items.is_tuple, items.capacity)))
    return gathered(g, forms)


def _push(g: Graph, items: Items, value: Value, is_left: bool) -> None:
    """Add to one end of a deque. If it is full, the item at the other end drops out."""

    def change(values: list[Value]) -> None:
        values.insert(0 if is_left else len(values), value)
        if items.capacity is not None and len(values) > items.capacity:
            values.pop(-1 if is_left else 0)

    rearrange(g, items, change)


def _slice(g: Graph, items: Items, key: Slice) -> Items:
    values = certain(g, items.entries)
    if all(end is None or arrays.array(g, end).value is not None for end in vars(key).values()):
        return Items.of(g, values[indexing.fixed_slice(g, key)], items.is_tuple)
    places = iteration.entries(g, indexing.read(g, arrays.counting(g, len(values)), key))
    return Items(
        g,
        [(mask, within(g, mask, functools.partial(read, g, items, at))) for mask, at in places],
        items.is_tuple,
    )


def _places(g: Graph, index: Node, length: int) -> list[tuple[Node, int]]:
    """Each place in a list that an index may mean, after the mask of where it does."""
    index = indexing.checked(g, index, length)
    if index.known is not None:
        return [(g.true, index.known % length)]
    if index.bounds[0] < 0:
        index = g.map("remainder", index, g.constant(length))
    return [(g.map("eq", index, g.constant(place)), place) for place in range(length)]


def _among_absent(g: Graph, entries: list[Entry], index: Node) -> list[Entry]:
    counts = list(
        itertools.accumulate(
            (mask for mask, _ in entries), functools.partial(g.map, "add"), initial=g.constant(0)
        )
    )
    place = g.where(g.map("lt", index, g.constant(0)), g.map("add", index, counts[-1]), index)
    chosen = [
        (g.both(mask, g.map("eq", count, place)), value)
        for count, (mask, value) in zip(counts, entries, strict=False)
    ]
    found = functools.reduce(g.either, [mask for mask, _ in chosen])
    g.fail_where(g.negate(found), "the index is out of range for this list. Test its length first.")
    return chosen


def _require_list(g: Graph, items: Items) -> None:
    if items.is_tuple:
        raise g.error("a tuple cannot be changed. Use a list, in square brackets.")


def _note_resize(items: Items) -> None:
    for root in items.roots:
        root.resizes += 1
