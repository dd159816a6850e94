"""Turning the dictionary that a step ends with into the row of `memory`, and making room for it there."""

import functools
import itertools
from collections.abc import Callable, Sequence

from . import arrays, lists, tables
from .dtypes import FLOAT, INT, UNSIGNED, Origin
from .graph import Graph
from .layout import DICTIONARY, NUMBER, SMALL_WHOLE, Cell, Form, Kind, Slot
from .limits import MOST_LIST_LENGTHS, MOST_MEMORY_DEPTH, MOST_MEMORY_VALUES, LimitError
from .loading import Loaded, pools
from .merging import gathered, identical, is_plain_number, widest
from .node import Node
from .plan import needed_for
from .values import Array, Entry, Items, Mutable, Table, Value, certain, describe, plain, possible, within

_GROWS = (
    f"a list in `memory` changes its length without end, or takes more than {MOST_LIST_LENGTHS} lengths. "
    "Keep a running total, an array of a fixed size, or the latest few items, as in history[-10:]."
)
_SHORT_LIST = 4
_GROWTH_OF_A_COUNTER = 2**8  # in a step: it would take billions of steps to double SMALL_WHOLE


class Stored:
    """Going through `memory` widens its layout. If `has_grown`, the step must be translated again."""

    def __init__(self, g: Graph, loaded: Loaded) -> None:
        self.g, self.loaded, layout = g, loaded, loaded.layout
        self._cells: dict[Cell, Callable[[], Node]] = {}
        self._objects: dict[Form, list[Entry]] = {}
        before = layout.description()
        self._keep(layout.root, loaded.table)
        if layout.numbers > MOST_MEMORY_VALUES:
            raise LimitError(
                f"`memory` is over the limit of {MOST_MEMORY_VALUES:,} numbers. Keep less in it.", g.line
            )
        if layout.root.depth > 1 + MOST_MEMORY_DEPTH:
            raise LimitError(
                f"`memory` is nested deeper than the limit of {MOST_MEMORY_DEPTH} levels. Flatten it.", g.line
            )
        self._find_changed()
        self._find_same_objects([form for form in layout.forms() if form in self._objects])
        self.has_grown = layout.description() != before

    def row(self, outputs: Sequence[Node]) -> Node | None:
        """The row after the step. Columns that `outputs` never come to depend on are 0; if all are, None."""
        g, reads = self.g, self.loaded.reads
        for group in pools([form for form in self.loaded.layout.forms() if form.is_shared]):
            self._keep_places(group)
        live: dict[Cell, Node] = {}
        pending = list(outputs)
        while pending:
            needed = set(needed_for(pending))
            new = [cell for cell, node in reads.items() if node in needed and cell not in live]
            pending = [self._cells.get(cell, lambda: g.false)() for cell in new]
            live.update(zip(new, pending, strict=True))
        if not live:
            return None
        parts: list[Node] = []
        for is_live, run in itertools.groupby(self.loaded.columns.items(), lambda each: each[0] in live):
            sizes = {cell: columns.stop - columns.start for cell, columns in run}
            if is_live:
                parts += [_as_columns(g, live[cell], size) for cell, size in sizes.items()]
            else:
                parts.append(_as_columns(g, g.constant(0.0), sum(sizes.values())))
        width = self.loaded.layout.width
        return g.apply("pack", parts, (width,), width, FLOAT, dtype=FLOAT)

    def _keep(self, slot: Slot, whole: Value) -> None:
        """`whole` is what the slot holds in the running environments."""
        g = self.g
        found: dict[Form, list[Entry]] = {}
        items: dict[int, list[Entry]] = {}
        for outer, value in possible(g, whole):
            fixed = (
                within(g, outer, functools.partial(lists.settled, g, value))
                if isinstance(value, Items)
                else value
            )
            for inner, option in possible(g, fixed):
                mask = g.both(g.active, g.both(outer, inner))
                if mask is g.false:
                    continue
                parts = within(g, mask, functools.partial(_items, g, option))
                found.setdefault(self._form(slot, option, len(parts)), []).append((mask, value))
                for at, part in enumerate(parts):
                    items.setdefault(at, []).append((mask, part))
        self._cells[slot, "tag"] = lambda: _numbered(
            g, [(mask, list(slot.forms).index(form.kind) + 1) for form in found for mask, _ in found[form]]
        )
        slot.items += [Slot() for _ in range(len(slot.items), len(items))]
        for at, entries in items.items():
            within(
                g, _anywhere(g, entries), functools.partial(self._keep, slot.items[at], gathered(g, entries))
            )
        _share_types(slot.items)
        for form, entries in found.items():
            if isinstance(entries[0][1], Mutable):
                self._objects[form] = entries
            if form.kind == DICTIONARY:
                within(
                    g, _anywhere(g, entries), functools.partial(self._keep_keys, slot, gathered(g, entries))
                )
            elif form.types:
                self._keep_values(form, entries, whole if len(found) == 1 else gathered(g, entries))

    def _keep_keys(self, slot: Slot, table: Table) -> None:
        g, form = self.g, slot.forms[DICTIONARY]
        is_root, is_first = slot is self.loaded.layout.root, (slot, "tag") not in self.loaded.columns
        had = {key: g.both(g.active, mask) for key, (mask, _) in table.entries.items()}
        had = {key: mask for key, mask in had.items() if mask is not g.false}
        for key in had:
            slot.keys.setdefault(key, Slot(is_optional=is_root or not is_first))
        form.is_irregular |= table.contents.is_shuffled or list(had) != [
            key for key in slot.keys if key in had
        ]
        places = functools.cache(lambda: tables.positions(g, table))
        for key, part in slot.keys.items():
            part.is_optional |= had.get(key) is not g.active
            if key in had:
                g.line = table.lines.get(key, g.line)
                within(g, had[key], functools.partial(self._keep, part, table.entries[key][1]))
                self._cells[part, "rank"] = functools.partial(lambda key: places()[key], key)

    def _keep_values(self, form: Form, entries: list[Entry], value: Value) -> None:
        g = self.g
        node = plain(widest(value))
        if not isinstance(node, Node):
            node = plain(widest(gathered(g, entries)))
        self._cells[form, "type"] = lambda: _numbered(
            g, [(mask, form.types.index(n.type)) for mask, n in entries]
        )
        self._cells[form, "high"] = lambda: g.map("right_shift", node, g.constant(32))
        self._cells[form, "value"] = lambda: (
            g.map("bitwise_and", node, g.constant(2**32 - 1)) if form.is_large else node
        )

    def _form(self, slot: Slot, value: Value, length: int) -> Form:
        g, node = self.g, plain(value)
        is_large = False
        if isinstance(node, Node):
            if node.kept:
                raise g.error(_GROWS)
            node = g.cast(node, node.dtype)  # which refuses a number of more than 64 bits
            is_large = node.dtype in (INT, UNSIGNED) and not node.is_within(
                SMALL_WHOLE + _GROWTH_OF_A_COUNTER
            )
            is_usual = is_plain_number(value) and not is_large
            kind = NUMBER if is_usual else Kind("scalar" if node is value else "array", node.shape, node.type)
        elif value is None or isinstance(value, str):
            kind = Kind("fixed", detail=value)
        elif isinstance(value, Items):
            kind = Kind("tuple" if value.is_tuple else "list", (length,), value.capacity)
        elif isinstance(value, Table):
            kind = DICTIONARY
        else:
            raise g.error(
                f"`memory` holds numbers, texts, arrays, lists and dictionaries, not {describe(value)}."
            )
        form = slot.forms.setdefault(kind, Form(kind))
        if kind.shape and sum(each.name == kind.name for each in slot.forms) > MOST_LIST_LENGTHS:
            raise g.error(_GROWS)
        if isinstance(node, Node) and node.type not in form.types:
            form.types.append(node.type)
        form.is_large |= is_large
        if isinstance(value, Mutable):
            form.lock = form.lock or next((root.lock for root in value.roots if root.lock), None)
        if isinstance(value, Array):
            form.is_irregular |= value.layout is None or not value.layout.flags.c_contiguous
        return form

    def _find_changed(self) -> None:
        """An object counts as changed if it is, or if it moves to a place whose object is."""
        owners = self.loaded.owners
        changed = [root for root in owners if root.writes]
        for form, entries in self._objects.items():
            changed += [
                root for _, value in entries for root in value.roots if form.is_changed and root in owners
            ]
        for form in (form for root in changed for form in owners[root]):
            form.is_changed = True

    def _find_same_objects(self, forms: list[Form]) -> None:
        g = self.g
        roots = {
            form: frozenset().union(*(value.roots for _, value in self._objects[form])) for form in forms
        }
        for first, second in itertools.combinations(forms, 2):
            if not (first.is_changed or second.is_changed) or roots[first].isdisjoint(roots[second]):
                continue
            g.spend()
            if first.kind.name == "array":
                first.is_shared = second.is_shared = True
            elif first.kind == second.kind:
                second.links += [first] * (first not in second.links)
                self._cells[second, first] = functools.partial(self._are_one, first, second)

    def _are_one(self, first: Form, second: Form) -> Node:
        g, pairs = self.g, itertools.product(self._objects[first], self._objects[second])
        masks = [g.both(g.both(here, there), identical(g, a, b)) for (here, a), (there, b) in pairs]
        return functools.reduce(g.either, masks)

    def _keep_places(self, group: list[Form]) -> None:
        """Give each value an address. Of the places in the pool that have one address, one will hold it."""
        g = self.g
        parts: list[Node] = []
        size = total = sum(arrays.counting(g, *form.kind.shape).size for form in group)

        @functools.cache
        def addresses(array: Array) -> Node:
            nonlocal total
            if array.window:
                return array.window.read(addresses(array.sources[0][1]))
            if array.sources:
                (mask, yes), (_, no) = array.sources
                return g.where(mask, addresses(yes), addresses(no))
            start, total = total, total + array.contents.size
            return g.map("add", arrays.counting(g, *array.shape), g.constant(start))

        for form in group:
            part = g.map(
                "add", arrays.counting(g, *form.kind.shape), g.constant(sum(each.size for each in parts))
            )
            for mask, value in self._objects.get(form, []):
                part = g.where(mask, addresses(value), part)
            parts.append(arrays.flatten(g, part))
        listed, own = arrays.concatenate(g, parts), arrays.counting(g, size)
        holders = arrays.take(g, arrays.put(g, arrays.counting(g, total), listed, own), 0, listed)
        offsets, at = g.map("sub", holders, own), 0
        for form, part in zip(group, parts, strict=True):
            self._cells[form, "places"] = functools.partial(
                g.apply, "narrow", [offsets], part.shape, 0, at, part.size
            )
            at += part.size


def _items(g: Graph, value: Value) -> list[Value]:
    if not isinstance(value, Items):
        return []
    if lists.doubts(g, value):
        raise g.error(_GROWS)
    return certain(g, value.entries)


def _share_types(items: list[Slot]) -> None:
    """A history shifts its numbers along, and finding their types one place at a time would take too long."""
    forms = [slot.forms[NUMBER] for slot in items if NUMBER in slot.forms]
    if len(forms) > _SHORT_LIST:
        types = dict.fromkeys(kind for form in forms for kind in form.types)
        for form in forms:
            form.types += [kind for kind in types if kind not in form.types]


def _anywhere(g: Graph, entries: list[Entry]) -> Node:
    return functools.reduce(g.either, [mask for mask, _ in entries])


def _numbered(g: Graph, numbers: list[tuple[Node, int]]) -> Node:
    """Each number where its mask holds, and 0 elsewhere."""
    if all(number == 1 for _, number in numbers):
        return functools.reduce(g.either, [mask for mask, _ in numbers], g.false)
    result = g.constant(0)
    for mask, number in numbers:
        result = g.where(mask, g.constant(number), result)
    return result


def _as_columns(g: Graph, node: Node, size: int) -> Node:
    node = g.with_origin(node, Origin.NUMPY)
    if node.size != size:
        return arrays.expand(g, node, (size,))
    return arrays.flatten(g, node) if node.shape else node
