"""What a name can hold during translation.

A number is a node of the graph. An array, a list or a dictionary is an object, as in Python: every name for
it sees a change, which is made under the mask of the running branch. Objects exist only while translating.
"""

import ast
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from .dtypes import DType, Origin
from .graph import Graph
from .node import Node, Shape

Value: TypeAlias = Any
Entry: TypeAlias = tuple[Node, Value]
"""A value, after the mask of the environments that have it."""
Contents = TypeVar("Contents")

UNBOUND = object()
UNKNOWN_ACTION = object()
OUTLIVES_STEP = "a value made outside the function cannot be changed. Keep a .copy() of it in `memory`."


class Mutable(Generic[Contents]):
    """An object that holds its own contents, or else stands for others, its `sources`.

    A view has one source. The result of `a if c else b` has two, each with its mask. Either kind reads
    from its sources whenever they have changed, and passes every change on to them.
    """

    def __init__(self, g: Graph, contents: Contents) -> None:
        self.born, self.writes, self.resizes = g.active, 0, 0
        self.lock = None if g.is_in_step else OUTLIVES_STEP
        """Why it cannot be changed in a step, if so."""
        self.is_remembered = False
        """Whether it came out of `memory`."""
        self.sources: list[tuple[Node, Mutable[Contents]]] = []
        self.roots: frozenset[Mutable[Contents]] = frozenset([self])
        self._contents, self._stamp = contents, 0
        self._derive: Callable[[], Contents] | None = None

    def follow(self, g: Graph, sources: list[tuple[Node, Any]], derive: Callable[[], Contents]) -> None:
        self.born, self.sources, self._derive = g.true, sources, derive
        self.roots = frozenset().union(*(source.roots for _, source in sources))
        g.spend(len(self.roots) // 8)
        self._stamp = self._writes_to_roots()

    @property
    def contents(self) -> Contents:
        if self._derive and self._stamp != self._writes_to_roots():
            self.contents = self._derive()
        return self._contents

    @contents.setter
    def contents(self, contents: Contents) -> None:
        self._contents, self._stamp = contents, self._writes_to_roots()

    def _writes_to_roots(self) -> int:
        return sum(root.writes for root in self.roots)


class Window(NamedTuple):
    """The relation between the contents of an array and those of a view of it."""

    read: Callable[[Node], Node]
    replaced: Callable[[Node, Node], Node]
    """The whole, given the whole as it was and new contents for the part."""


class Array(Mutable[Node]):
    """A NumPy array or a torch tensor."""

    def __init__(self, g: Graph, node: Node) -> None:
        super().__init__(g, node)
        self.shape = node.shape
        self.layout: np.ndarray | None = np.empty(node.shape, np.uint8)
        """Has the strides that NumPy would give it, if known. They decide whether `reshape` copies."""
        self.window: Window | None = None
        """For a view: which part of its source it is."""


class Items(Mutable[list[Entry]]):
    """A list, a tuple or a deque. `names` are those of a named tuple's fields."""

    def __init__(
        self, g: Graph, entries: Iterable[Entry], is_tuple: bool = False, capacity: float | None = None
    ) -> None:
        super().__init__(g, list(entries))
        self.is_tuple = is_tuple
        self.capacity = capacity
        """Set for a deque: its `maxlen`, or infinity."""
        self.names: tuple[str, ...] = ()
        g.allow_items(len(self.entries))
        g.spend(len(self.entries))

    @classmethod
    def of(
        cls, g: Graph, values: Iterable[Value], is_tuple: bool = False, capacity: float | None = None
    ) -> "Items":
        return cls(g, [(g.true, value) for value in values], is_tuple, capacity)

    @property
    def type_name(self) -> str:
        return "tuple" if self.is_tuple else "list" if self.capacity is None else "deque"

    @property
    def entries(self) -> list[Entry]:
        return self.contents


@dataclass
class Keyed:
    """The contents of a dictionary. Its keys are known while translating."""

    entries: dict[Hashable, Entry] = field(default_factory=dict)
    ranks: dict[Hashable, Node] = field(default_factory=dict)
    """When each key was added."""
    is_shuffled: bool = False
    """Whether some environments may have added the keys in another order than that of `entries`."""

    def copy(self) -> "Keyed":
        return Keyed(dict(self.entries), dict(self.ranks), self.is_shuffled)


class Table(Mutable[Keyed]):
    """A dictionary."""

    def __init__(self, g: Graph, contents: Keyed | None = None, name: str = "the dictionary") -> None:
        super().__init__(g, contents.copy() if contents else Keyed())
        self.name = name
        self.lines: dict[Hashable, int] = dict.fromkeys(self.entries, g.line)
        g.spend(len(self.entries))

    @property
    def entries(self) -> dict[Hashable, Entry]:
        return self.contents.entries


@dataclass(eq=False)
class Stream:
    """A generator, or the result of `zip` or `dict.items`, whose items are made as they are asked for."""

    pull: Callable[[bool], Iterator[Entry]]
    """Its argument says whether the order of the items matters."""
    used: Node | None
    """Where it has been gone through. None if it can be gone through again."""


@dataclass(eq=False)
class Choice:
    """Values of different kinds, such as None and a number, each in the environments of its mask."""

    options: list[Entry]
    wide: Node | None = None
    """For numbers that differ only in type, as in max(x, 0): one node that holds them all exactly."""


@dataclass(eq=False)
class State:
    """`s` or `prev`."""

    name: str
    shapes: Mapping[str, Shape]
    values: dict[str, Value] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Rotation:
    """One of SciPy's rotations."""

    quaternion: Node
    """Of length 1, in the order x, y, z, w."""


@dataclass(frozen=True)
class Module:
    name: str
    is_linalg: bool = False


@dataclass(frozen=True)
class Builtin:
    """One of our own functions, which takes the graph first, then `owner` if it is a method."""

    name: str
    function: Callable[..., Value]
    owner: tuple[Value, ...] = ()
    origin: Origin | None = None
    """Set if it only computes: it is then given the contents of arrays, and its result is of that library."""
    dtype: DType | None = None
    """Set if it also names a type of number, as `float` and `np.int32` do."""
    in_torch: "Builtin | None" = None
    """For a method of an array: torch's method of that name, which keywords such as `dim` ask for."""


@dataclass(eq=False)
class Slice:
    start: Value
    stop: Value
    step: Value


@dataclass(eq=False)
class Scope:
    parent: "Scope | None" = None
    names: dict[str, Value] = field(default_factory=dict)
    is_comprehension: bool = False
    is_captured: bool = False
    """Whether a function or a generator may read it after its own call has returned."""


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
        case Node() | Array():
            return f"an array of shape {value.shape}" if value.shape else "one number"
        case Items():
            return f"a {value.type_name}"
        case Rotation():
            return "a rotation"
        case Table():
            return "a dictionary"
        case Stream():
            return "a generator"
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


def possible(g: Graph, value: Value) -> list[Entry]:
    """The options that the running branch may meet."""
    listed = options(g, value)
    g.spend(len(listed))
    sure = [entry for entry in listed if g.implies(g.active, entry[0])]
    return sure[:1] or [entry for entry in listed if g.both(g.active, entry[0]) is not g.false]


def held(g: Graph, value: Value) -> Value:
    """The result of a computation as a program sees it: an array or a tensor becomes a new object."""
    if isinstance(value, Choice) and not value.wide:
        return Choice([(mask, held(g, option)) for mask, option in value.options])
    if isinstance(value, Node) and (value.shape or value.origin == Origin.TORCH):
        return Array(g, value)
    return value


def plain(value: Value) -> Value:
    """The present contents of an array. Any other value is returned as it is."""
    return value.contents if isinstance(value, Array) else value


def within(g: Graph, mask: Node, action: Callable[[], Value]) -> Value:
    """Do `action` for the running environments that are in `mask`, if there can be any."""
    start, g.active = g.active, g.both(g.active, mask)
    try:
        return None if g.active is g.false else action()
    finally:
        g.active = start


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
