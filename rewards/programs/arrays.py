"""Making, reshaping and reducing the contents of one environment's arrays."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from . import bounds, dtypes
from .dtypes import BOOL, INT, DType, Origin, Type
from .graph import Graph
from .merging import each
from .node import Node, Shape
from .values import Choice, Items, State, Value, certain, describe, plain, present, within

_LARGEST_TRUNCATED = 2.0**62  # which leaves room to add to it without a further check
NO_VALUES = "there are no values to take the min or max of. Test the length first, or add default=0.0."


def array(g: Graph, value: Value, convert: Callable[[Node], Node] | None = None) -> Node:
    """A number or an array, from one of those or from nested lists of them, each passed through `convert`."""
    if isinstance(value, Choice):
        if value.wide and not convert:
            return g.with_origin(value.wide, max(node.origin for _, node in value.options))
        value = each(g, lambda option: array(g, option, convert), value)
        if isinstance(value, Node):
            return value
        if isinstance(value, Choice) and len({(node.shape, node.kept) for _, node in value.options}) == 1:
            *others, (_, node) = value.options
            return functools.reduce(lambda rest, entry: g.where(entry[0], entry[1], rest), others, node)
    if isinstance(node := plain(value), Node):
        return convert(node) if convert else node
    if isinstance(value, Items):
        entries = present(g, value.entries)
        node = stack(
            g, [within(g, mask, functools.partial(array, g, item, convert)) for mask, item in entries]
        )
        if all(mask is g.true for mask, _ in entries):
            return node
        return g.selection(node, stack(g, [mask for mask, _ in entries]))
    fix = "Give it a number in every case, as in memory.get(key, 0.0)." if value is None else "Use a number."
    if isinstance(value, State):
        fix = f"Read one of its fields, such as {value.name}.{next(iter(value.shapes), 'name')}."
    raise g.error(f"a number is needed here, but this is {describe(value)}. {fix}")


def converted(g: Graph, node: Node, dtype: DType) -> Node:
    """A cast that the program asked for. A real number that has no such whole number is a fault."""
    if node.dtype == dtype:
        return g.cast(node, dtype)
    if not node.is_real or dtype.kind not in "iu":
        return within_63_bits(g, g.cast(node, dtype))
    problem = "this number is too large to become a whole number, or is not finite. Limit it with np.clip."
    node = g.cast(node, dtypes.FLOAT)
    fail_unless(g, g.map("lt", g.map("abs", node), g.constant(_LARGEST_TRUNCATED)), problem)
    return within_63_bits(g, g.cast(g.whole(node, _LARGEST_TRUNCATED), dtype))


def within_63_bits(g: Graph, node: Node) -> Node:
    """A GPU holds uint64 as int64, so a value that needs the last bit is a fault on every device."""
    if node.dtype == dtypes.UNSIGNED and node.bounds[1] >= 2**63:
        problem = "this uint64 is negative, or needs more than 63 bits. Use .astype(int) first."
        fail_if(g, g.map("lt", g.cast(node, INT), g.constant(0)), problem)
    return node


def as_whole(g: Graph, node: Node, problem: str) -> Node:
    """For where Python needs a whole number. Every field is real, so one without a fraction will do."""
    if not node.is_real:
        return node
    result = converted(g, node, INT)
    fail_if(g, g.map("ne", result, node), problem)
    return result


def fail_if(g: Graph, is_wrong: Node, problem: str, op: str | None = None) -> None:
    """A fault wherever any element of `is_wrong` is true."""
    if is_wrong.shape:
        is_wrong = along(g, is_wrong, None, None, functools.partial(reduce, g, "any"))
    g.fail_where(is_wrong, problem, op)


def fail_unless(g: Graph, is_right: Node, problem: str) -> None:
    fail_if(g, g.map("logical_not", is_right) if is_right.shape else g.negate(is_right), problem)


def outside(g: Graph, node: Node, low: float, high: float) -> Node:
    """Which elements are below `low` or above `high`. A side that cannot be reached costs nothing."""
    sides = [g.map("lt", node, g.constant(low))] if node.bounds[0] < low else []
    sides += [g.map("gt", node, g.constant(high))] if node.bounds[1] > high else []
    return functools.reduce(functools.partial(g.map, "logical_or"), sides) if sides else g.false


def scalar(g: Graph, value: Value, what: str) -> Node:
    node = array(g, value)
    if node.size != 1:
        raise g.error(
            f"{what} must be one number, got shape {node.shape}. "
            "Pick one value, as in x[0], or use np.sum(x) or np.linalg.norm(x)."
        )
    return reshape(g, node, ())


def fixed(g: Graph, value: Value, what: str) -> float:
    number: float | None = scalar(g, value, what).known
    if number is None:
        raise g.error(
            f"{what} cannot depend on the state. Use a fixed number, and `if` to skip what you must."
        )
    return number


def whole(g: Graph, value: Value, what: str) -> int:
    number = fixed(g, value, what)
    if not float(number).is_integer():
        raise g.error(f"{what} must be a whole number, got {number:g}. Use int(...).")
    return int(number)


def wholes(g: Graph, value: Value, what: str) -> tuple[int, ...]:
    parts = certain(g, value.entries) if isinstance(value, Items) else [value]
    return tuple(whole(g, part, what) for part in parts)


def sizes(g: Graph, given: Sequence[Value]) -> Shape:
    """A shape, written as numbers or as a tuple of them."""
    return tuple(size for part in given for size in wholes(g, part, "the size of an array"))


def counting(g: Graph, *shape: int) -> Node:
    """An array that holds the number of each of its places."""
    g.allow_shape(shape)
    return g.constants(np.arange(math.prod(shape), dtype=INT).reshape(shape))


def length(g: Graph, node: Node) -> Node:
    if node.kept:
        return g.with_origin(reduce(g, "sum", node.kept), Origin.PYTHON)
    return g.constant(node.shape[0])


def stack(g: Graph, parts: Sequence[Node]) -> Node:
    if not parts:
        return g.constants(np.zeros(0))
    if other := next((part for part in parts if part.shape != parts[0].shape), None):
        raise g.error(
            f"an array's parts must have one shape, got {parts[0].shape} and {other.shape}. "
            "Use np.concatenate to join arrays end to end."
        )
    return _join(g, "stack", parts, (len(parts), *parts[0].shape))


def concatenate(g: Graph, parts: Sequence[Node]) -> Node:
    parts = [part if part.shape else reshape(g, part, (1,)) for part in parts]
    if len({part.shape[1:] for part in parts}) != 1:
        raise g.error("only arrays whose other axes match can be joined. Flatten them first.")
    return _join(g, "concatenate", parts, (sum(part.shape[0] for part in parts), *parts[0].shape[1:]))


def reshape(g: Graph, node: Node, shape: Shape) -> Node:
    return node if shape == node.shape else g.apply("reshape", [node], shape, shape)


def flatten(g: Graph, node: Node) -> Node:
    return reshape(g, node, (node.size,))


def expand(g: Graph, node: Node, shape: Shape) -> Node:
    pairs = zip(reversed(node.shape), reversed(shape), strict=False)
    if len(node.shape) > len(shape) or any(have not in (1, want) for have, want in pairs):
        raise g.error(f"an array of shape {node.shape} does not fit into shape {shape}. Make them match.")
    return node if shape == node.shape else g.apply("expand", [node], shape, shape)


def permute(g: Graph, node: Node, order: Sequence[int]) -> Node:
    if list(order) == sorted(order):
        return node
    shape = tuple(node.shape[axis] for axis in order)
    return g.apply("permute", [node], shape, (*order, len(order)))


def move_axis(g: Graph, node: Node, source: int, target: int) -> Node:
    order = [axis for axis in range(len(node.shape)) if axis != source]
    order.insert(target, source)
    return permute(g, node, order)


def select(g: Graph, node: Node, axis: int, index: int) -> Node:
    if node.op == "stack" and axis == 0:
        return g.with_origin(node.args[index], Origin.NUMPY)
    shape = node.shape[:axis] + node.shape[axis + 1 :]
    return g.apply("select", [node], shape, axis, index)


def axis_of(g: Graph, shape: Shape, axis: Value, extra: int = 0) -> int:
    """`axis`, counted from the front. `extra` is the number of axes that are being added."""
    number, count = whole(g, axis, "an axis"), max(len(shape) + extra, 1)
    if not -count <= number < count:
        raise g.error(
            f"an array of shape {shape} has no axis {number}. The program sees one environment, with no "
            "batch axis: leave the axis out."
        )
    return number % count


def take(g: Graph, node: Node, axis: int, index: Node) -> Node:
    """`index` holds whole numbers, which have been checked."""
    front, back = node.shape[:axis], node.shape[axis + 1 :]
    taken = g.apply("take", [node, flatten(g, index)], (*front, index.size, *back), axis)
    return g.with_origin(reshape(g, taken, (*front, *index.shape, *back)), max(node.origin, Origin.NUMPY))


def put(g: Graph, node: Node, places: Node, new: Node) -> Node:
    """A copy of `node` with `new` at `places`, which count through all of it."""
    parts = [flatten(g, part) for part in (node, places, expand(g, new, places.shape))]
    return g.with_origin(reshape(g, g.apply("put", parts, (node.size,)), node.shape), node.origin)


def along(g: Graph, node: Node, axis: Value, keepdims: Value, function: Callable[[Node], Node]) -> Node:
    """Reduce `axis` (one, several, or None for all) with a `function` that reduces the first axis."""
    every, selected = range(len(node.shape)), node.kept
    given = certain(g, axis.entries) if isinstance(axis, Items) else [axis]
    chosen = sorted(every if axis is None else {axis_of(g, node.shape, each) for each in given} & set(every))
    others = [each for each in every if each not in chosen]
    sizes = tuple(node.shape[each] for each in chosen)
    shape = (math.prod(sizes), *(node.shape[each] for each in others))
    rows = reshape(g, permute(g, g.selection(node, None), [*chosen, *others]), shape)
    if selected and 0 in chosen:
        rows, selected = (
            g.selection(rows, flatten(g, expand(g, spread(g, selected, len(sizes)), sizes))),
            None,
        )
    result = function(rows)
    if keepdims is not None and fixed(g, keepdims, "keepdims"):
        result = reshape(g, result, tuple(1 if each in chosen else node.shape[each] for each in every))
    return g.selection(result, selected)


def spread(g: Graph, vector: Node, axes: int) -> Node:
    """`vector`, shaped to broadcast along the first of so many axes."""
    return reshape(g, vector, (*vector.shape, *[1] * (axes - 1)))


def reduce(g: Graph, op: str, node: Node) -> Node:
    """Over the first axis."""
    is_extreme = op in ("amax", "amin", "argmax", "argmin")
    if is_extreme and not node.shape[0]:
        raise g.error("this array is empty, so it has no largest or smallest value. Check the slice.")
    if op in ("any", "all"):
        node = g.nonzero(node)
    elif op not in ("amax", "amin"):
        node = g.cast(node, dtypes.of_total(node.type))
    if node.kept and not op.startswith("arg"):
        if is_extreme:
            fail_unless(g, reduce(g, "any", node.kept), NO_VALUES)
        mask = spread(g, node.kept, len(node.shape))
        node = g.where(mask, g.selection(node, None), _neutral(g, op, node.dtype))
    return within_63_bits(
        g, g.apply(op, [node], node.shape[1:], 0, dtype=INT if op.startswith("arg") else None)
    )


def matmul(g: Graph, a: Node, b: Node) -> Node:
    if not a.shape or not b.shape:
        return g.map("mul", a, b)
    if a.shape[-1] != b.shape[0] or len(b.shape) > 2:
        raise g.error(f"the shapes {a.shape} and {b.shape} have no dot product. Give them the same length.")
    if len(b.shape) == 2:
        a = reshape(g, a, (*a.shape, 1))
    product = g.map("mul", a, b)
    total = reduce(g, "sum", move_axis(g, product, len(product.shape) - len(b.shape), 0))
    return g.cast(total, product.dtype)


def extremes(dtype: DType) -> tuple[float, float]:
    return (
        (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)) if dtype.kind in "iu" else bounds.of_dtype(dtype)
    )


def _neutral(g: Graph, op: str, dtype: DType) -> Node:
    if dtype == BOOL:
        return g.constant(op in ("all", "amin"))
    low, high = (0, 2**63 - 1) if dtype == dtypes.UNSIGNED else extremes(dtype)
    return g.constant({"sum": 0, "prod": 1, "amax": low, "amin": high}[op])


def _join(g: Graph, op: str, parts: Sequence[Node], shape: Shape) -> Node:
    # Unlike in arithmetic, a number counts here with its full width.
    types = dict.fromkeys((Type(part.dtype, max(part.origin, Origin.NUMPY)), True) for part in parts)
    dtype = dtypes.promoted(tuple(types))
    return g.apply(op, [g.cast(part, dtype) for part in parts], shape)
