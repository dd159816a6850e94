"""Laying `memory` out as one row of float64 numbers for each environment. A row of zeros is an empty one."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from .dtypes import Type
from .node import Shape

SMALL_WHOLE = 2.0**40
"""Whole numbers up to this take one column. It is far enough below 2**53 for a counter never to get there."""


class Kind(NamedTuple):
    """`name` is fixed (None or a text), number, scalar (large or narrow), array, list, tuple or dict."""

    name: str
    shape: Shape = ()
    detail: Hashable = None
    """The fixed value, the type of a number, or the capacity of a list that is a deque."""


@dataclass(eq=False)
class Form:
    """One kind of value that a slot can hold, and what earlier steps may have done with it."""

    kind: Kind
    types: list[Type] = field(default_factory=list)
    is_large: bool = False
    """A whole number that takes two columns, of 32 bits each."""
    lock: str | None = None
    is_changed: bool = False
    """In place, by a later step, so that it matters what else is the same object."""
    links: list["Form"] = field(default_factory=list)
    """For a list or a dictionary: the earlier ones that may be the same object."""
    is_shared: bool = False
    """For an array: some of its values may also be those of another."""
    is_irregular: bool = False
    """An array that may not lie in C order, or a dictionary whose keys may be in any order."""


@dataclass(eq=False)
class Slot:
    """A place for one value. Its tag says which form that has, counting from 1, or is 0 if there is none."""

    forms: dict[Kind, Form] = field(default_factory=dict)
    items: list["Slot"] = field(default_factory=list)
    """For its lists and tuples, whatever their length."""
    keys: dict[Hashable, "Slot"] = field(default_factory=dict)
    is_optional: bool = False
    """For a key: whether the dictionary may lack it."""

    @property
    def depth(self) -> int:
        return max((1 + part.depth for part in (*self.items, *self.keys.values())), default=0)

    def within(self) -> Iterator["Slot"]:
        """The slots inside this one, and then itself."""
        for part in (*self.items, *self.keys.values()):
            yield from part.within()
        yield self


Cell: TypeAlias = tuple[Slot | Form, Hashable]
"""Some columns, named by their owner and their role."""
DICTIONARY = Kind("dict")
NUMBER = Kind("number")


class MemoryLayout:
    def __init__(self) -> None:
        self.root = Slot({DICTIONARY: Form(DICTIONARY)})

    def forms(self) -> list[Form]:
        return [form for slot in self.root.within() for form in slot.forms.values()]

    def columns(self) -> dict[Cell, slice]:
        columns, at = {}, 0
        for cell, size in self._sizes():
            columns[cell], at = slice(at, at + size), at + size
        return columns

    @property
    def width(self) -> int:
        return sum(size for _, size in self._sizes())

    @property
    def numbers(self) -> int:
        """How many of the columns hold the program's own numbers."""
        return sum(size for (_, role), size in self._sizes() if role == "value")

    def description(self) -> list[object]:
        """Changes whenever anything is added to the layout."""
        forms = [(len(form.types), len(form.links), *vars(form).values()) for form in self.forms()]
        return [*forms, *(slot.is_optional for slot in self.root.within())]

    def _sizes(self) -> Iterator[tuple[Cell, int]]:
        for slot in self.root.within():
            if slot is not self.root:
                yield (slot, "tag"), 1
            for form in slot.forms.values():
                size = math.prod(form.kind.shape)
                roles = {"value": bool(form.types), "high": form.is_large, "places": form.is_shared}
                yield from (((form, role), size) for role, is_needed in roles.items() if is_needed)
                if len(form.types) > 1:
                    yield (form, "type"), 1
                yield from (((form, other), 1) for other in form.links)
                if form.kind == DICTIONARY and form.is_irregular:
                    yield from (((part, "rank"), 1) for part in slot.keys.values())
