"""Python's operators, on any of the values that a program holds."""

import ast
import functools

from . import arrays, containers
from .graph import Graph, Node
from .values import Items, State, Table, Value, describe, each

_ARITHMETIC: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "pow",
}
_BITWISE: dict[type, str] = {ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"}
_ORDER: dict[type, str] = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}


def truth(g: Graph, value: Value) -> Node:
    """The mask of the environments in which `if value:` is taken."""

    def of(value: Value) -> Node:
        if isinstance(value, Items | Table):
            return functools.reduce(g.either, [mask for mask, _ in containers.entries(g, value)], g.false)
        if not isinstance(value, Node):
            return g.constant(value not in (None, ""))
        if value.size != 1:
            raise g.error(
                f"a condition must be one value, got shape {value.shape}. "
                "Use np.all(...) or np.any(...), or compare one number."
            )
        return g.nonzero(arrays.reshape(g, value, ()))

    mask: Node = each(g, of, value) or g.false
    return mask


def unary(g: Graph, op: ast.unaryop, value: Value) -> Node:
    node = arrays.array(g, value)
    if isinstance(op, ast.Invert):
        return g.map("logical_not", node) if node.shape else g.negate(g.nonzero(node))
    return g.map("neg", node) if isinstance(op, ast.USub) else g.real(node)


def binary(g: Graph, op: ast.operator, left: Value, right: Value) -> Value:
    match op, left, right:
        case ast.Add(), str(), str():
            g.allow_items(len(left) + len(right))
            return left + right
        case ast.Add(), Items(), Items():
            return Items(g, left.entries + right.entries, left.is_tuple)
        case (ast.Mult(), Items() as items, Node(shape=()) as count) | (
            ast.Mult(),
            Node(shape=()) as count,
            Items() as items,
        ):
            if count.known is None or not count.known.is_integer():
                raise g.error(
                    "a list cannot be multiplied by this number. Make it an array: np.array([...])."
                )
            g.allow_items(max(len(items.entries), 1) * count.known)
            return Items(g, items.entries * max(int(count.known), 0), items.is_tuple)
        case ast.BitOr(), Table(), Table():
            joined = Table(g, left.entries)
            containers.update(g, joined, right)
            return joined
    a, b = arrays.array(g, left), arrays.array(g, right)
    if type(op) in _ARITHMETIC:
        return g.map(_ARITHMETIC[type(op)], a, b)
    if type(op) in _BITWISE:
        return g.map(f"{'logical' if a.is_bool and b.is_bool else 'bitwise'}_{_BITWISE[type(op)]}", a, b)
    if isinstance(op, ast.MatMult):
        return arrays.matmul(g, a, b)
    raise g.error("`<<` and `>>` are not allowed. Multiply or divide by a power of 2.")


def compare(g: Graph, op: ast.cmpop, left: Value, right: Value) -> Node:
    if type(op) in _ORDER:
        if isinstance(left, Items) and isinstance(right, Items):
            raise g.error("lists cannot be put in order. Compare their numbers, or make them arrays.")
        return g.map(_ORDER[type(op)], arrays.array(g, left), arrays.array(g, right))
    result = _contains(g, right, left) if isinstance(op, ast.In | ast.NotIn) else equal(g, left, right)
    if isinstance(op, ast.Eq | ast.Is | ast.In):
        return result
    return g.map("logical_not", result) if result.shape else g.negate(result)


def equal(g: Graph, left: Value, right: Value) -> Node:
    if isinstance(left, Items) and isinstance(right, Items):
        first, second = containers.elements(g, left), containers.elements(g, right)
        if len(first) != len(second) or left.is_tuple != right.is_tuple:
            return g.false
        return functools.reduce(g.both, [_same(g, a, b) for a, b in zip(first, second, strict=True)], g.true)
    if isinstance(left, Node | Items) and isinstance(right, Node | Items):
        return g.map("eq", arrays.array(g, left), arrays.array(g, right))
    if isinstance(left, Table) and isinstance(right, Table):
        if left.entries and right.entries:
            raise g.error("dictionaries cannot be compared. Compare their values.")
        return g.negate(g.either(truth(g, left), truth(g, right)))
    for a, b in ((left, right), (right, left)):
        if isinstance(a, Node) and a.op == "input" and a.params[0] != "memory" and isinstance(b, str):
            raise g.error(
                f"`{a.params[1]}` holds numbers, so it never equals a text. Compare it with a number."
            )
    return g.constant(left == right)


def _same(g: Graph, left: Value, right: Value) -> Node:
    return truth(g, each(g, functools.partial(equal, g), left, right))


def _contains(g: Graph, owner: Value, item: Value) -> Node:
    match owner:
        case Table():
            return containers.look_up(g, owner, item)[0]
        case State():
            return g.constant(isinstance(item, str) and item in owner.shapes)
        case str() if isinstance(item, str):
            return g.constant(item in owner)
        case Node(shape=(_, *_)):
            return arrays.reduce(g, "any", arrays.flatten(g, g.map("eq", owner, arrays.array(g, item))))
        case Items():
            matches = [g.both(mask, _same(g, item, value)) for mask, value in containers.entries(g, owner)]
            return functools.reduce(g.either, matches, g.false)
    raise g.error(f"`in` needs a list or a dictionary, but this is {describe(owner)}. Use == instead.")
