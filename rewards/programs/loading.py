"""Turning the row of `memory` into the dictionary that a step starts with."""

import functools

from . import arrays, views
from .dtypes import BOOL, INT, DType, Origin
from .graph import Graph
from .layout import DICTIONARY, SMALL_WHOLE, Cell, Form, MemoryLayout, Slot
from .merging import gathered, merge, with_wide
from .node import Node, Shape
from .values import Array, Choice, Items, Keyed, Mutable, Table, Value, Window


class Loaded:
    """`table` is the program's `memory`."""

    def __init__(self, g: Graph, layout: MemoryLayout) -> None:
        self.g, self.layout, self.columns = g, layout, layout.columns()
        self.reads: dict[Cell, Node] = {}
        self.owners: dict[Mutable[Value], list[Form]] = {}
        """The forms that each new object holds the contents of."""
        self._row = g.input("memory", "memory", (layout.width,))
        self._objects: dict[Form, Value] = {}
        self._share([form for form in layout.forms() if form.is_shared])
        self.table: Table = self._slot(layout.root, g.true)
        self.table.name = "`memory`"

    def _read(self, cell: Cell, shape: Shape = ()) -> Node:
        g, columns = self.g, self.columns[cell]
        if size := (columns.stop - columns.start) if shape else 0:
            node = g.apply("narrow", [self._row], (size,), 0, columns.start, size)
        elif shape:
            return arrays.expand(g, g.constant(0.0), shape)
        else:
            node = arrays.select(g, self._row, 0, columns.start)
        self.reads[cell] = node.args[0] if node.op == "alias" else node
        return g.with_origin(arrays.reshape(g, node, shape), Origin.PYTHON)

    def _slot(self, slot: Slot, had: Node) -> Value:
        g = self.g
        items = [self._slot(part, had) for part in slot.items]
        contents = Keyed(is_shuffled=DICTIONARY in slot.forms and slot.forms[DICTIONARY].is_irregular)
        for at, (key, part) in enumerate(slot.keys.items()):
            has = g.mask(self._read((part, "tag"))) if part.is_optional else g.true
            contents.entries[key] = has, self._slot(part, g.both(had, has))
            rank = self._read((part, "rank")) if contents.is_shuffled else g.constant(at)
            contents.ranks[key] = g.map("sub", rank, g.constant(len(slot.keys)))  # before any that is added
        found = []
        for number, form in enumerate(slot.forms.values(), start=1):
            mask = (
                g.map("eq", self._read((slot, "tag")), g.constant(number)) if len(slot.forms) > 1 else g.true
            )
            name, shape, detail = form.kind
            if name in ("list", "tuple"):
                capacity = detail if isinstance(detail, int | float) else None
                listed = Items.of(g, items[: shape[0]], name == "tuple", capacity)
                value = self._object(form, listed, g.both(had, mask))
            elif name == "dict":
                value = self._object(form, Table(g, contents), g.both(had, mask))
            elif name == "array":
                value = self._objects.get(form) or self._object(form, Array(g, self._values(form)), g.true)
                value.layout = None if form.is_irregular else value.layout
            else:
                value = detail if name == "fixed" else self._number(form)
            found.append((mask, value))
        return gathered(g, found)

    def _object(self, form: Form, new: Mutable[Value], born: Node) -> Value:
        new.born, new.lock, new.is_remembered = born, form.lock, True
        self.owners[new], value = [form], new
        for other in form.links:
            value = merge(self.g, self.g.mask(self._read((form, other))), self._objects[other], value)
        self._objects[form] = value
        return value

    def _values(self, form: Form, dtype: DType | None = None) -> Node:
        g, shape = self.g, form.kind.shape
        node, dtype = self._read((form, "value"), shape), form.types[0].dtype if dtype is None else dtype
        if dtype.kind in "iu":
            node = g.whole(node, SMALL_WHOLE)
        if form.is_large:
            high = g.whole(self._read((form, "high"), shape), SMALL_WHOLE)
            node = g.map("bitwise_or", g.map("left_shift", high, g.constant(32)), node)
        return g.with_origin(g.cast(node, dtype), form.types[0].origin)

    def _number(self, form: Form) -> Value:
        g = self.g
        nodes = [g.with_origin(self._values(form, dtype), origin) for dtype, origin in form.types]
        if len(nodes) == 1:
            return nodes[0]
        masks = [g.map("eq", self._read((form, "type")), g.constant(at)) for at in range(len(nodes))]
        wide = max(nodes, key=lambda node: (node.dtype != BOOL, node.dtype != INT))
        return with_wide(g, Choice(list(zip(masks, nodes, strict=True))), wide)

    def _share(self, forms: list[Form]) -> None:
        """Arrays that may share values become views of one pool, in which each such value lies once."""
        g = self.g
        for group in pools(forms):
            parts = [arrays.flatten(g, self._values(form)) for form in group]
            pool, at = Array(g, g.with_origin(arrays.concatenate(g, parts), Origin.NUMPY)), 0
            pool.lock, pool.is_remembered = next((form.lock for form in group if form.lock), None), True
            self.owners[pool] = group
            for form, part in zip(group, parts, strict=True):
                own = g.map("add", arrays.counting(g, *form.kind.shape), g.constant(at))
                places = g.map(
                    "add", own, g.whole(self._read((form, "places"), form.kind.shape), SMALL_WHOLE)
                )
                window = Window(
                    functools.partial(_from_pool, g, places, form.types[0].origin),
                    functools.partial(_into_pool, g, places),
                )
                self._objects[form] = views.view(g, pool, window, Array(g, places).layout)
                at += part.size


def pools(forms: list[Form]) -> list[list[Form]]:
    """The arrays of each dtype."""
    dtypes = dict.fromkeys(form.types[0].dtype for form in forms)
    return [[form for form in forms if form.types[0].dtype == dtype] for dtype in dtypes]


def _from_pool(g: Graph, places: Node, origin: Origin, pool: Node) -> Node:
    return g.with_origin(arrays.take(g, pool, 0, places), origin)


def _into_pool(g: Graph, places: Node, pool: Node, new: Node) -> Node:
    return arrays.put(g, pool, places, new)
