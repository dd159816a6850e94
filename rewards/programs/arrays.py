"""Making, reshaping and reducing the arrays of one environment."""

import math
from collections.abc import Callable, Sequence

import torch

from .graph import Graph, Node, Shape
from .values import Choice, Items, State, Value, certain, describe, each


def array(g: Graph, value: Value) -> Node:
    """A number or an array, from one of those or from nested lists of them."""
    if isinstance(value, Choice):
        value = each(g, lambda option: array(g, option), value)
    if isinstance(value, Node):
        return value
    if isinstance(value, Items):
        value.require_fresh(g)
        return stack(g, [array(g, item) for item in certain(g, value.entries)])
    fix = "Give it a number in every case, as in memory.get(key, 0.0)." if value is None else "Use a number."
    if isinstance(value, State):
        fix = f"Read one of its fields, such as {value.name}.{next(iter(value.shapes), 'name')}."
    raise g.error(f"a number is needed here, but this is {describe(value)}. {fix}")


def scalar(g: Graph, value: Value, what: str) -> Node:
    node = array(g, value)
    if node.size != 1:
        raise g.error(
            f"{what} must be one number, got shape {node.shape}. "
            "Pick one value, as in x[0], or use np.sum(x) or np.linalg.norm(x)."
        )
    return reshape(g, node, ())


def fixed(g: Graph, value: Value, what: str) -> float:
    number = scalar(g, value, what).known
    if number is None:
        raise g.error(
            f"{what} cannot depend on the state. Use a fixed number, and `if` to skip what you must."
        )
    return number


def whole(g: Graph, value: Value, what: str) -> int:
    number = fixed(g, value, what)
    if not number.is_integer():
        raise g.error(f"{what} must be a whole number, got {number:g}. Use int(...).")
    return int(number)


def wholes(g: Graph, value: Value, what: str) -> tuple[int, ...]:
    parts = certain(g, value.entries) if isinstance(value, Items) else [value]
    return tuple(whole(g, part, what) for part in parts)


def counting(g: Graph, count: int) -> Node:
    g.allow_shape((count,))
    return g.constant(torch.arange(max(count, 0), dtype=torch.double).unsqueeze(1))


def stack(g: Graph, parts: Sequence[Node]) -> Node:
    if not parts:
        return counting(g, 0)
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
    return node if shape == node.shape else g.apply("reshape", [node], shape, shape, is_bool=node.is_bool)


def flatten(g: Graph, node: Node) -> Node:
    return reshape(g, node, (node.size,))


def expand(g: Graph, node: Node, shape: Shape) -> Node:
    pairs = zip(reversed(node.shape), reversed(shape), strict=False)
    if len(node.shape) > len(shape) or any(have not in (1, want) for have, want in pairs):
        raise g.error(f"an array of shape {node.shape} does not fit into shape {shape}. Make them match.")
    return node if shape == node.shape else g.apply("expand", [node], shape, shape, is_bool=node.is_bool)


def permute(g: Graph, node: Node, order: Sequence[int]) -> Node:
    if list(order) == sorted(order):
        return node
    shape = tuple(node.shape[axis] for axis in order)
    return g.apply("permute", [node], shape, (*order, len(order)), is_bool=node.is_bool)


def move_axis(g: Graph, node: Node, source: int, target: int) -> Node:
    order = [axis for axis in range(len(node.shape)) if axis != source]
    order.insert(target, source)
    return permute(g, node, order)


def select(g: Graph, node: Node, axis: int, index: int) -> Node:
    if node.op == "stack" and axis == 0:
        return node.args[index]
    shape = node.shape[:axis] + node.shape[axis + 1 :]
    return g.apply("select", [node], shape, axis, index, is_bool=node.is_bool)


def axis_of(g: Graph, shape: Shape, axis: Value, extra: int = 0) -> int:
    """`axis`, counted from the front. `extra` is the number of axes that are being added."""
    number, count = whole(g, axis, "an axis"), max(len(shape) + extra, 1)
    if not -count <= number < count:
        raise g.error(
            f"an array of shape {shape} has no axis {number}. The program sees one environment, with no "
            "batch axis: leave the axis out."
        )
    return number % count


def along(g: Graph, node: Node, axis: Value, keepdims: Value, function: Callable[[Node], Node]) -> Node:
    """Reduce `axis` (one, several, or None for all) with a `function` that reduces the first axis."""
    every = range(len(node.shape))
    given = certain(g, axis.entries) if isinstance(axis, Items) else [axis]
    chosen = set(every) if axis is None else {axis_of(g, node.shape, each) for each in given} & set(every)
    kept = [each for each in every if each not in chosen]
    shape = (math.prod(node.shape[each] for each in chosen), *(node.shape[each] for each in kept))
    result = function(reshape(g, permute(g, node, [*sorted(chosen), *kept]), shape))
    if keepdims is not None and fixed(g, keepdims, "keepdims"):
        return reshape(g, result, tuple(1 if each in chosen else node.shape[each] for each in every))
    return result


def reduce(g: Graph, op: str, node: Node) -> Node:
    """Over the first axis."""
    is_bool = op in ("any", "all")
    if not node.shape[0] and not is_bool and op not in ("sum", "prod"):
        raise g.error("this array is empty, so it has no largest or smallest value. Check the slice.")
    return g.apply(op, [g.nonzero(node) if is_bool else g.real(node)], node.shape[1:], 0, is_bool=is_bool)


def matmul(g: Graph, a: Node, b: Node) -> Node:
    if not a.shape or not b.shape:
        return g.map("mul", a, b)
    if a.shape[-1] != b.shape[0] or len(b.shape) > 2:
        raise g.error(f"the shapes {a.shape} and {b.shape} have no dot product. Give them the same length.")
    if len(b.shape) == 2:
        a = reshape(g, a, (*a.shape, 1))
    product = g.map("mul", a, b)
    return reduce(g, "sum", move_axis(g, product, len(product.shape) - len(b.shape), 0))


def _join(g: Graph, op: str, parts: Sequence[Node], shape: Shape) -> Node:
    is_bool = all(part.is_bool for part in parts)
    return g.apply(op, parts if is_bool else [g.real(part) for part in parts], shape, is_bool=is_bool)
