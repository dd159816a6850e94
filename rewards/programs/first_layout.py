"""Reading `memory` as the first release stored it.

That row is float32. Each key has a tag and then room for each shape that it can hold, and a list is laid out
like an array. It records no types, so a number is taken to be of the widest type that its place can hold.
"""

import logging
import math

import torch
from torch import Tensor

from .dtypes import Type, category
from .layout import Cell, Form, Kind, MemoryLayout, Slot

logger = logging.getLogger("scoutrl")


def upgraded(old: Tensor, layout: MemoryLayout) -> Tensor:
    """The same memories in today's layout. Empty ones if the program now keeps other things than it did."""
    new, columns = old.new_zeros(len(old), layout.width, dtype=torch.float64), layout.columns()

    def fill(slot: Slot, kind: Kind, values: Tensor, rows: Tensor) -> None:
        forms = [form for form in slot.forms.values() if _old_kind(slot, form) == kind]
        form = max(forms, key=lambda form: (max(map(_width, form.types), default=0), form.is_large))
        cells: dict[Cell, int] = {(slot, "tag"): list(slot.forms).index(form.kind) + 1}
        if len(form.types) > 1:
            cells[form, "type"] = form.types.index(max(form.types, key=_width))
        for cell, number in cells.items():
            new[rows, columns[cell]] = number
        if form.types:
            numbers = values[rows].reshape(-1, math.prod(kind.shape)).double()
            if form.is_large:
                new[rows, columns[form, "high"]] = (numbers / 2**32).floor()
            new[rows, columns[form, "value"]] = numbers % 2**32 if form.is_large else numbers
        elif kind.name != "fixed":
            for at, part in enumerate(slot.items[: kind.shape[0]]):
                kinds = (_old_kind(part, each) for each in part.forms.values())
                own = next(each for each in kinds if each.name != "fixed" and each.shape == kind.shape[1:])
                fill(part, own, values[:, at], rows)

    kinds = {
        slot: list(dict.fromkeys(_old_kind(slot, form) for form in slot.forms.values()))
        for slot in layout.root.keys.values()
    }
    if sum(1 + sum(map(_size, each)) for each in kinds.values()) != old.shape[1]:
        logger.warning("The reward program's `memory` has another layout now, so it restarts empty, once.")
        return new
    at = 0
    for rank, (slot, own) in enumerate(kinds.items()):
        tag, at = old[:, at], at + 1
        if (slot, "rank") in columns:
            new[:, columns[slot, "rank"]] = rank
        for number, kind in enumerate(own, start=1):
            values = old[:, at : at + _size(kind)]
            fill(
                slot,
                kind,
                values if kind.name == "fixed" else values.reshape(len(old), *kind.shape),
                tag == number,
            )
            at += _size(kind)
    return new


def _old_kind(slot: Slot, form: Form) -> Kind:
    name, shape, _ = form.kind
    if name in ("list", "tuple") and shape[0]:
        first = slot.items[0]
        return Kind(name, shape + _old_kind(first, next(iter(first.forms.values()))).shape)
    return Kind("array", shape) if form.types else form.kind


def _size(kind: Kind) -> int:
    return 0 if kind.name == "fixed" else math.prod(kind.shape)


def _width(kind: Type) -> int:
    return category(kind.dtype)
