"""What a name can hold during translation, and how the values of two branches become one.

Numbers and arrays are nodes of the graph. Everything else exists only while translating.
"""

import ast
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from .graph import Graph, Node, Shape
from .limits import WORK_OF_AN_ERROR, LimitError, ProgramError

Value: TypeAlias = Any
Entry: TypeAlias = tuple[Node, Value]
"""A value, after the mask of the environments that have it."""

UNBOUND = object()
UNKNOWN_ACTION = object()


@dataclass(eq=False)
class _Identity:
    outlives_step: bool
    writes: int = 0


class Container:
    """Changed in place, under the mask of the running branch, so that every name for it sees the change."""

    def __init__(self, g: Graph) -> None:
        self.born = g.active
        self.seen = {_Identity(not g.is_in_step): 0}

    def stand_for(self, g: Graph, *sources: "Container") -> None:
        """Become the blend of `sources`. It is a copy, so a write to either side makes the other stale."""
        self.born = g.true
        for source in sources:
            g.spend(len(source.seen))
            for identity, writes in source.seen.items():
                self.seen[identity] = min(writes, self.seen.get(identity, writes))

    def require_fresh(self, g: Graph) -> None:
        g.spend(len(self.seen) - 1)
        if any(identity.writes != writes for identity, writes in self.seen.items()):
            raise g.error(
                "this list or dictionary was changed through another name, which a condition chose. "
                "Change it by its own name, inside the `if`."
            )

    def begin_write(self, g: Graph) -> Node:
        """Returns the mask of the environments that the write is for."""
        self.require_fresh(g)
        for identity in self.seen:
            if identity.outlives_step and g.is_in_step:
                raise g.error("a value made outside the function cannot be changed. Keep it in `memory`.")
            self.seen[identity] = identity.writes = identity.writes + 1
        return g.true if g.implies(self.born, g.active) else g.active


class Items(Container):
    """A list or a tuple."""

    def __init__(self, g: Graph, entries: Iterable[Entry], is_tuple: bool = False) -> None:
        super().__init__(g)
        self.entries, self.is_tuple = list(entries), is_tuple
        g.allow_items(len(self.entries))
        g.spend(len(self.entries))

    @classmethod
    def of(cls, g: Graph, values: Iterable[Value], is_tuple: bool = False) -> "Items":
        return cls(g, [(g.true, value) for value in values], is_tuple)


class Table(Container):
    """A dictionary. Its keys are known while translating."""

    def __init__(
        self, g: Graph, entries: Mapping[Hashable, Entry] | None = None, name: str = "the dictionary"
    ) -> None:
        super().__init__(g)
        self.entries, self.name = dict(entries or {}), name
        self.lines: dict[Hashable, int] = dict.fromkeys(self.entries, g.line)
        g.spend(len(self.entries))


@dataclass(eq=False)
class Choice:
    """Values of different kinds, such as None and a number, each in the environments of its mask."""

    options: list[Entry]


@dataclass(eq=False)
class State:
    """`s` or `prev`."""

    name: str
    shapes: Mapping[str, Shape]


@dataclass(frozen=True)
class Module:
    name: str


@dataclass(frozen=True)
class Builtin:
    """One of our own functions, which takes the graph first, then `owner` if it is a method."""

    name: str
    function: Callable[..., Value]
    owner: tuple[Value, ...] = ()


@dataclass(eq=False)
class Slice:
    start: Value
    stop: Value
    step: Value


@dataclass(eq=False)
class Scope:
    parent: "Scope | None" = None
    names: dict[str, Value] = field(default_factory=dict)


@dataclass(eq=False)
class Function:
    """One of the program's functions. `run` translates a call of it."""

    name: str
    definition: ast.FunctionDef | ast.Lambda
    scope: Scope
    defaults: dict[str, Value]
    run: Callable[["Function", list[Value], dict[str, Value]], Value]


def describe(value: Value) -> str:
    match value:
        case Node():
            return f"an array of shape {value.shape}" if value.shape else "one number"
        case Items():
            return "a tuple" if value.is_tuple else "a list"
        case Table():
            return "a dictionary"
        case State():
            return f"the whole state `{value.name}`"
        case Module():
            return f"the module {value.name}"
        case Builtin() | Function():
            return f"the function `{value.name}`, not called"
        case str():
            return f"the text {value[:40]!r}"
        case Choice():
            return " or ".join(describe(option) for _, option in value.options[:3])
    if value is UNKNOWN_ACTION:
        return "the action, whose shape was not given (as action_shape)"
    return "None" if value is None else "something else"


def options(g: Graph, value: Value) -> list[Entry]:
    return value.options if isinstance(value, Choice) else [(g.true, value)]


def merge(g: Graph, mask: Node, yes: Value, no: Value) -> Value:
    """`yes` where `mask` is true, and `no` elsewhere."""
    if yes is no or mask is g.true:
        return yes
    if mask is g.false:
        return no
    g.spend()
    if _kind(yes) == _kind(no) and not isinstance(yes, Choice):
        return _blend(g, mask, yes, no)
    sides = ((mask, yes), (g.negate(mask), no))
    return gathered(
        g, [(g.both(side, own), value) for side, whole in sides for own, value in options(g, whole)]
    )


def gathered(g: Graph, entries: Iterable[Entry]) -> Value:
    """One value from several whose masks do not overlap."""
    by_kind: dict[Hashable, Entry] = {}
    for outer, whole in entries:
        for own, value in options(g, whole):
            g.spend()
            mask, kind = g.both(outer, own), _kind(value)
            if mask is g.false:
                continue
            if kind in by_kind:
                earlier_mask, earlier = by_kind[kind]
                mask, value = g.either(earlier_mask, mask), _blend(g, earlier_mask, earlier, value)
            by_kind[kind] = mask, value
    found = list(by_kind.values())
    return Choice(found) if len(found) > 1 else found[0][1] if found else None


def each(g: Graph, function: Callable[..., Value], *values: Value) -> Value:
    """`function` of `values`, tried on each option of a choice. One that fails does so only if it occurs."""
    at = next((index for index, value in enumerate(values) if isinstance(value, Choice)), None)
    if at is None:
        return function(*values)
    start, line, results, failures = g.active, g.line, [], []
    for mask, option in values[at].options:
        g.spend()
        g.active = g.both(start, mask)
        try:
            if g.active is not g.false:
                results.append((mask, each(g, function, *values[:at], option, *values[at + 1 :])))
        except LimitError:
            raise
        except ProgramError as error:
            g.spend(WORK_OF_AN_ERROR)
            failures.append((mask, error))
        finally:
            g.active, g.line = start, line
    if failures and not results:
        raise failures[0][1]
    for mask, failure in failures:
        g.fail_where(mask, failure.problem)
    return gathered(g, results)


def present(g: Graph, entries: Iterable[Entry]) -> list[Entry]:
    """The entries as the running branch sees them: a mask is `g.true` if it is sure to hold there."""
    listed = list(entries)
    g.spend(len(listed))
    return [
        (g.true if g.implies(g.active, mask) else mask, value)
        for mask, value in listed
        if mask is g.true or g.both(g.active, mask) is not g.false
    ]


def certain(g: Graph, entries: Iterable[Entry]) -> list[Value]:
    found = present(g, entries)
    if any(mask is not g.true for mask, _ in found):
        raise g.error(
            "the length of this list depends on a condition, so it works only in a loop, sum, mean, min, "
            "max, any, all or len. Give it a fixed length, as in [x if x > 0 else 0 for x in values]."
        )
    return [value for _, value in found]


def _kind(value: Value) -> Hashable:
    match value:
        case Node():
            return Node, value.shape
        case Items():
            return Items, value.is_tuple, len(value.entries)
        case Table():
            return Table
    kind: Hashable = value
    return kind


def _blend(g: Graph, mask: Node, yes: Value, no: Value) -> Value:
    def entry(a: Entry | None, b: Entry | None) -> Entry:
        if a and b:
            return g.where(mask, a[0], b[0]), merge(g, mask, a[1], b[1])
        own, value = a or b or (g.false, None)
        return g.both(mask if a else g.negate(mask), own), value

    blend: Container
    if isinstance(yes, Node):
        return g.where(mask, yes, no)
    if yes is no or not isinstance(yes, Items | Table):
        return yes
    if isinstance(yes, Items):
        blend = Items(g, map(entry, yes.entries, no.entries), yes.is_tuple)
    else:
        keys = yes.entries | no.entries
        blend = Table(g, {key: entry(yes.entries.get(key), no.entries.get(key)) for key in keys})
        blend.lines = no.lines | yes.lines
    blend.stand_for(g, yes, no)
    return blend
