"""Laying `memory` out as one row of numbers for each environment. A row of zeros is an empty dictionary."""

import math
from collections.abc import Hashable
from typing import NamedTuple

from . import arrays, containers
from .graph import Graph, Node, Shape
from .limits import MOST_MEMORY_VALUES, LimitError
from .values import Items, Table, Value, describe, gathered, options

_GROWS = (
    "a list in `memory` changes its length, which is not allowed. Keep a running total, or an array of a "
    "fixed size."
)


class _Form(NamedTuple):
    """One kind of value that a key can hold."""

    kind: str
    shape: Shape = (0,)
    text: str | None = None


class Layout:
    """Each key has a tag, which says what form it holds (0 for none), and then room for every form."""

    def __init__(self) -> None:
        self.forms: dict[Hashable, list[_Form]] = {}

    @property
    def width(self) -> int:
        return sum(1 + sum(math.prod(form.shape) for form in forms) for forms in self.forms.values())

    def load(self, g: Graph) -> Table:
        row, at, table = g.input("memory", "memory", (self.width,)), 0, Table(g, name="`memory`")
        for key, forms in self.forms.items():
            tag, at, held = arrays.select(g, row, 0, at), at + 1, []
            for number, form in enumerate(forms, start=1):
                held.append((g.map("eq", tag, g.constant(number)), _read(g, row, at, form)))
                at += math.prod(form.shape)
            table.entries[key] = g.nonzero(tag), gathered(g, held)
        return table

    def widen(self, g: Graph, table: Table) -> bool:
        """Make room for all that `table` now holds. Returns whether that took more."""
        before = sum(map(len, self.forms.values()))
        for key, (_, whole) in table.entries.items():
            g.line, forms = table.lines.get(key, 0), self.forms.setdefault(key, [])
            for _, value in options(g, whole):
                form = _form(g, value)
                if form in forms:
                    continue
                rivals = [each for each in forms if each.kind == form.kind != "fixed"]
                if any(len(each.shape) == len(form.shape) for each in rivals):
                    raise g.error(_GROWS)
                forms.append(form)
        if self.width > MOST_MEMORY_VALUES:
            raise LimitError(
                f"`memory` is over the limit of {MOST_MEMORY_VALUES:,} numbers. Keep less in it.", g.line
            )
        return sum(map(len, self.forms.values())) > before

    def store(self, g: Graph, table: Table) -> Node:
        """The row after the step."""
        parts = []
        for key, forms in self.forms.items():
            (had, whole), tag = table.entries[key], g.constant(0)
            held = {
                form: arrays.expand(g, g.constant(0), form.shape) for form in forms if form.kind != "fixed"
            }
            for mask, value in options(g, whole):
                form, mask = _form(g, value), g.both(had, mask)
                tag = g.where(mask, g.constant(forms.index(form) + 1), tag)
                if form in held:
                    held[form] = g.real(arrays.array(g, value))
            parts += [tag, *held.values()]
        if any(part.shape for part in parts):
            return arrays.concatenate(g, [arrays.flatten(g, part) for part in parts])
        return arrays.stack(g, parts)


def _form(g: Graph, value: Value) -> _Form:
    if value is None or isinstance(value, str):
        return _Form("fixed", text=value)
    if isinstance(value, Node):
        return _Form("array", value.shape)
    if isinstance(value, Items):
        if any(mask is not g.true for mask, _ in value.entries):
            raise g.error(_GROWS)
        return _Form("tuple" if value.is_tuple else "list", arrays.array(g, value).shape)
    raise g.error(
        f"`memory` holds numbers and small arrays, not {describe(value)}. Give each number its own key."
    )


def _read(g: Graph, row: Node, at: int, form: _Form) -> Value:
    if form.kind == "fixed":
        return form.text
    if not form.shape:
        return arrays.select(g, row, 0, at)
    size = math.prod(form.shape)
    node = arrays.reshape(g, g.apply("narrow", [row], (size,), 0, at, size), form.shape)
    return node if form.kind == "array" else Items(g, containers.entries(g, node), form.kind == "tuple")
