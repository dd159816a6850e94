"""How the values of several branches become one, and how an operation reaches each of them."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

from .dtypes import BOOL, FLOAT, INT, Origin
from .graph import Graph
from .limits import WORK_OF_AN_ERROR, LimitError, ProgramError
from .node import Node
from .values import Array, Choice, Entry, Items, Keyed, Mutable, Table, Value, options, possible, within

_EXACT_AS_FLOAT = 2.0**52


def merge(g: Graph, mask: Node, yes: Value, no: Value) -> Value:
    """`yes` where `mask` is true, and `no` elsewhere."""
    if yes is no or mask is g.true:
        return yes
    if mask is g.false:
        return no
    g.spend()
    if kind_of(yes) == kind_of(no) and not isinstance(yes, Choice):
        return _blend(g, mask, yes, no)
    return gathered(g, [(mask, yes), (g.negate(mask), no)])


def gathered(g: Graph, entries: Iterable[Entry]) -> Value:
    """One value from several whose masks do not overlap."""
    entries = [entry for entry in entries if entry[0] is not g.false]
    if len(entries) == 1:
        return entries[0][1]
    by_kind: dict[Hashable, Entry] = {}
    for outer, whole in entries:
        for own, value in options(g, whole):
            g.spend()
            mask, kind = g.both(outer, own), kind_of(value)
            if mask is g.false:
                continue
            if kind in by_kind:
                earlier_mask, earlier = by_kind[kind]
                mask, value = g.either(earlier_mask, mask), _blend(g, mask, value, earlier)
            by_kind[kind] = mask, value
    found = list(by_kind.values())
    if len(found) < 2:
        return found[0][1] if found else None
    if not _fit_one_node(found):
        return Choice(found)
    is_direct = all(isinstance(widest(whole), Node) and not widest(whole).shape for _, whole in entries)
    *others, (_, wide) = [(mask, widest(whole)) for mask, whole in entries] if is_direct else found
    for mask, node in reversed(others):
        wide = g.where(mask, g.with_origin(node, Origin.PYTHON), g.with_origin(wide, Origin.PYTHON))
    return with_wide(g, Choice(found), wide)


def widest(value: Value) -> Value:
    """`value`, for a use that does not depend on the type of a number."""
    return value.wide if isinstance(value, Choice) and value.wide else value


def with_wide(g: Graph, exact: Value, wide: Node) -> Value:
    """`exact`, computed from `wide` as far as that is sure to hold the same numbers."""
    if isinstance(exact, Node):
        return (
            g.with_origin(wide, exact.origin)
            if (exact.dtype, exact.shape) == (wide.dtype, wide.shape)
            else exact
        )
    if not _fit_one_node(exact.options) or g.common_dtype(*(n for _, n in exact.options)) != wide.dtype:
        return exact
    listed = [(mask, with_wide(g, node, wide)) for mask, node in exact.options]
    return Choice(listed, g.with_origin(wide, Origin.PYTHON))


def each(g: Graph, function: Callable[..., Value], *values: Value) -> Value:
    """`function` of `values`, tried on each option of a choice. One that fails does so only if it occurs."""
    at = next((index for index, value in enumerate(values) if isinstance(value, Choice)), None)
    if at is None:
        return function(*values)
    start, line, results, failures = g.active, g.line, [], []
    for mask, option in possible(g, values[at]):
        g.active = g.both(start, mask)
        try:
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


def computed(g: Graph, function: Callable[..., Value], *values: Value, same_for: str = "f") -> Value:
    """`each`, for a function that changes nothing. If it can, it computes numbers of mixed types only once.

    `same_for` lists the kinds of result (NumPy's b, i and f) that do not depend on the arguments' types.
    """
    exact = each(g, function, *values)
    choices = [value for value in values if isinstance(value, Choice)]
    if not choices or not all(choice.wide for choice in choices):
        return exact
    results = [node for _, node in options(g, exact)]
    if not all(
        isinstance(n, Node) and n.dtype in (BOOL, INT, FLOAT) and n.dtype.kind in same_for for n in results
    ):
        return exact
    faults = len(g.faults)
    try:
        wide = widest(function(*map(widest, values)))
    except LimitError:
        raise
    except ProgramError:
        return exact
    finally:
        del g.faults[faults:]  # the exact results have made those that apply
    return with_wide(g, exact, wide) if isinstance(wide, Node) else exact


@contextlib.contextmanager
def changing(g: Graph, target: Mutable[Any]) -> Iterator[Node]:
    """Surrounds every change to an object. Gives the mask of the environments that the change is for."""
    if target.lock and g.is_in_step:
        raise g.error(target.lock)
    yield g.true if g.implies(target.born, g.active) else g.active
    contents = target.contents
    for mask, source in target.sources:
        within(g, mask, functools.partial(replace, g, source, contents))
    target.writes += 1
    target.contents = contents


def replace(g: Graph, target: Mutable[Any], contents: Any) -> None:
    """Give an object new contents, in the running environments."""
    g.spend()
    if isinstance(target, Array) and target.window:
        whole = target.sources[0][1]
        replace(g, whole, target.window.replaced(whole.contents, contents))
        return
    with changing(g, target) as mask:
        target.contents = _blended_contents(g, mask, contents, target.contents)


def identical(g: Graph, a: Mutable[Any], b: Mutable[Any]) -> Node:
    """Where `a is b`."""
    g.spend()
    if a is b or not a.roots & b.roots:
        return g.constant(a is b)
    for one, other in ((a, b), (b, a)):
        if len(one.sources) == 2:
            (mask, yes), (_, no) = one.sources
            return g.where(mask, identical(g, yes, other), identical(g, no, other))
    return g.false


def kind_of(value: Value) -> Hashable:
    """Values of one kind can be blended into one."""
    match value:
        case Node():
            is_huge = value.value is not None and value.value.dtype == object
            return value if is_huge else (Node, value.shape, value.type, value.kept)
        case Array():
            return Array, kind_of(value.contents)
        case Items():
            return Items, value.is_tuple, value.capacity, len(value.entries)
        case Table():
            return Table
    return value


def is_plain_number(value: Value) -> bool:
    return (
        isinstance(value, Node)
        and not value.shape
        and value.origin != Origin.TORCH
        and value.dtype in (BOOL, INT, FLOAT)
        and (value.value is None or value.value.dtype != object)
    )


def _fit_one_node(found: list[Entry]) -> bool:
    nodes = [node for _, node in found]
    if not all(map(is_plain_number, nodes)):
        return False
    return not any(n.is_real for n in nodes) or all(n.is_real or n.is_within(_EXACT_AS_FLOAT) for n in nodes)


def _blend(g: Graph, mask: Node, yes: Value, no: Value) -> Value:
    if yes is no or not isinstance(yes, Node | Mutable):
        return yes
    if isinstance(yes, Node):
        return g.where(mask, yes, no)

    def derive() -> Any:
        return _blended_contents(g, mask, yes.contents, no.contents)

    blend: Mutable[Any]
    if isinstance(yes, Array):
        blend = Array(g, derive())
        is_alike = (
            yes.layout is not None and no.layout is not None and yes.layout.strides == no.layout.strides
        )
        blend.layout = yes.layout if is_alike else None
    elif isinstance(yes, Items):
        blend = Items(g, derive(), yes.is_tuple, yes.capacity)
        blend.names = yes.names
    else:
        blend = Table(g, derive())
        blend.lines = no.lines | getattr(yes, "lines", {})
    blend.follow(g, [(mask, yes), (g.negate(mask), no)], derive)
    return blend


def _blended_contents(g: Graph, mask: Node, yes: Any, no: Any) -> Any:
    def entry(a: Entry | None, b: Entry | None) -> Entry:
        if a and b:
            return g.where(mask, a[0], b[0]), merge(g, mask, a[1], b[1])
        own, value = a or b or (g.false, None)
        return g.both(mask if a else g.negate(mask), own), value

    if isinstance(yes, Node):
        return g.where(mask, yes, no)
    if mask is g.true:
        return yes.copy()
    if isinstance(yes, list):
        g.spend(len(yes) // 8)
        return [
            each
            for each in itertools.starmap(entry, itertools.zip_longest(yes, no))
            if each[0] is not g.false
        ]
    keys = list(yes.entries | no.entries)
    g.spend(len(keys) // 8)
    ranks = {
        key: g.where(mask, yes.ranks.get(key) or no.ranks[key], no.ranks.get(key) or yes.ranks[key])
        for key in keys
    }
    is_shuffled = (
        yes.is_shuffled or no.is_shuffled or [key for key in keys if key in no.entries] != list(no.entries)
    )
    return Keyed({key: entry(yes.entries.get(key), no.entries.get(key)) for key in keys}, ranks, is_shuffled)
