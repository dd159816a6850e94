"""Python's operators, on any of the values that a program holds."""

import ast
import functools

from . import arithmetic, arrays, containers, iteration, lists, rotations, tables, views
from .dtypes import Origin
from .graph import VARYING_LENGTH, Graph
from .merging import computed, each, identical, replace, widest
from .node import Node
from .values import (
    Array,
    Builtin,
    Items,
    Mutable,
    Rotation,
    State,
    Stream,
    Table,
    Value,
    describe,
    plain,
    within,
)

_NAMES: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow"},
    **{ast.FloorDiv: "floor_divide", ast.Mod: "remainder", ast.USub: "neg", ast.Invert: "bitwise_not"},
    **{ast.BitAnd: "bitwise_and", ast.BitOr: "bitwise_or", ast.BitXor: "bitwise_xor"},
    **{ast.LShift: "left_shift", ast.RShift: "right_shift"},
    **{ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
}


def truth(g: Graph, value: Value) -> Node:
    """The mask of the environments in which `if value:` is taken."""

    def of(value: Value) -> Node:
        value = plain(value)
        if isinstance(value, Items | Table) or (isinstance(value, Stream) and not value.used):
            masks = [mask for mask, _ in iteration.iterate(g, value, in_order=False)]
            return functools.reduce(g.either, masks, g.false)
        if not isinstance(value, Node):
            return g.constant(value not in (None, ""))
        if value.size != 1:
            raise g.error(
                f"a condition must be one value, got shape {value.shape}. "
                "Use np.all(...) or np.any(...), or compare one number."
            )
        return g.mask(arrays.reshape(g, value, ()))

    return each(g, of, widest(value)) or g.false


def unary(g: Graph, op: ast.unaryop, value: Value) -> Value:
    if isinstance(op, ast.UAdd) and isinstance(value, Array) and value.contents.origin == Origin.TORCH:
        return value  # NumPy makes a copy, and torch does not

    def of(value: Value) -> Value:
        node = arrays.array(g, value)
        if isinstance(op, ast.UAdd):
            return arithmetic.operate(g, "mul", node, g.constant(1))
        return arithmetic.operate(g, _NAMES[type(op)], node)

    result = computed(g, of, value, same_for="if" if isinstance(op, ast.USub) else "")
    return views.copied(g, result, value)


def binary(g: Graph, op: ast.operator, left: Value, right: Value) -> Value:
    same_for = "if" if isinstance(op, ast.Add | ast.Sub | ast.Mult) else "f"
    result = computed(g, functools.partial(_binary, g, op), left, right, same_for=same_for)
    return views.copied(g, result, left, right)


def in_place(g: Graph, op: ast.operator, left: Value, right: Value) -> Value:
    """The value of `left` after `left += right`, or another such operator."""

    def change(old: Value, right: Value) -> Value:
        if isinstance(old, Array):
            views.update(g, old, arrays.array(g, binary(g, op, old, right)))
        elif isinstance(right, Array) and right.contents.origin == Origin.NUMPY:
            return binary(g, op, old, right)  # NumPy takes over even from a list
        elif isinstance(old, Items) and not old.is_tuple and isinstance(op, ast.Add):
            lists.extend(g, old, right)
        elif isinstance(old, Items) and not old.is_tuple and isinstance(op, ast.Mult):
            result = binary(g, op, old, right)
            if not isinstance(result, Items):
                return result
            replace(g, old, result.entries)
        elif isinstance(old, Table) and isinstance(op, ast.BitOr):
            containers.update(g, old, right)
        else:
            return binary(g, op, old, right)
        return old

    if isinstance(widest(left), Node):
        return binary(g, op, left, right)
    if isinstance(left, Array):
        return change(left, right)
    return each(g, change, left, right)


def compare(g: Graph, op: ast.cmpop, left: Value, right: Value) -> Value:
    def of(left: Value, right: Value) -> Node:
        if type(op) in _NAMES:
            return _in_order(g, op, left, right)
        if isinstance(op, ast.In | ast.NotIn):
            result = _contains(g, right, left)
        else:
            result = (_is if isinstance(op, ast.Is | ast.IsNot) else _equal)(g, left, right)
        if isinstance(op, ast.Eq | ast.Is | ast.In):
            return result
        return (
            g.map("logical_not", result) if result.shape else g.with_origin(g.negate(result), result.origin)
        )

    same_for = "" if isinstance(op, ast.Is | ast.IsNot) or isinstance(right, Stream) else "b"
    return views.copied(g, computed(g, of, left, right, same_for=same_for), left, right)


def same(g: Graph, left: Value, right: Value) -> Node:
    """Where two items of lists count as equal."""
    return (
        g.true if left is right and isinstance(left, Mutable) else truth(g, compare(g, ast.Eq(), left, right))
    )


def _binary(g: Graph, op: ast.operator, left: Value, right: Value) -> Value:
    has_deque = any(isinstance(each, Items) and each.capacity is not None for each in (left, right))
    has_array = any(isinstance(each, Array) for each in (left, right))
    if has_deque and not has_array:
        raise g.error("a deque has no arithmetic. Convert it first, with list(...) or np.array(...).")
    match op, left, right:
        case ast.Mult(), Rotation(), Rotation():
            return rotations.compose(g, left, right)
        case ast.Add(), str(), str():
            g.allow_items(len(left) + len(right))
            return left + right
        case ast.Add(), Items(), Items():
            return Items(g, left.entries + right.entries, left.is_tuple)
        case (ast.Mult(), Items() as items, Node() as count) | (
            ast.Mult(),
            Node() as count,
            Items() as items,
        ):
            if count.known is None or not float(count.known).is_integer():
                raise g.error(
                    "a list cannot be multiplied by this number. Make it an array: np.array([...])."
                )
            g.allow_items(max(len(items.entries), 1) * count.known)
            return Items(g, items.entries * max(int(count.known), 0), items.is_tuple)
        case ast.BitOr(), Table(), Table():
            joined = Table(g, left.contents)
            tables.absorb(g, joined, right)
            return joined
    a, b = arrays.array(g, left), arrays.array(g, right)
    if isinstance(op, ast.MatMult):
        return arrays.matmul(g, a, b)
    return arithmetic.operate(g, _NAMES[type(op)], a, b)


def _in_order(g: Graph, op: ast.cmpop, left: Value, right: Value) -> Node:
    name = _NAMES[type(op)]
    if not isinstance(left, Items) or not isinstance(right, Items):
        return g.map(name, arrays.array(g, left), arrays.array(g, right))
    first, second = iteration.elements(g, left), iteration.elements(g, right)
    result = g.map(name, g.constant(len(first)), g.constant(len(second)))
    for a, b in reversed(list(zip(first, second, strict=False))):  # the first pair that differs decides
        result = g.where(same(g, a, b), result, truth(g, compare(g, op, a, b)))
    return result


def _equal(g: Graph, left: Value, right: Value) -> Node:
    left, right = plain(left), plain(right)
    if isinstance(left, Items) and isinstance(right, Items):
        settled = (lists.settled(g, left), lists.settled(g, right))
        return truth(g, each(g, functools.partial(_equal_lists, g), *settled))
    if isinstance(left, Node | Items) and isinstance(right, Node | Items):
        if any(isinstance(each, Node) and each.origin == Origin.PYTHON for each in (left, right)) and (
            isinstance(left, Items) or isinstance(right, Items)
        ):
            return g.false
        return g.map("eq", arrays.array(g, left), arrays.array(g, right))
    if isinstance(left, Table) and isinstance(right, Table):
        return functools.reduce(
            g.both, [_equal_at(g, left, right, key) for key in left.entries | right.entries], g.true
        )
    for a, b in ((left, right), (right, left)):
        if isinstance(a, Stream):
            raise g.error(
                "a generator or a view of a dictionary cannot be compared. Make it a list: list(...)."
            )
        if isinstance(a, Node) and a.op == "input" and isinstance(b, str):
            raise g.error(
                f"`{a.params[1]}` holds numbers, so it never equals a text. Compare it with a number."
            )
        if isinstance(a, Node) and a.shape:
            if a.kept:
                raise g.error(VARYING_LENGTH)
            return arrays.expand(g, g.false, a.shape)
        if isinstance(a, Builtin) and a.dtype is not None:
            return g.constant(
                a.dtype.name == (b.dtype.name if isinstance(b, Builtin) and b.dtype is not None else b)
            )
    return g.constant(left == right)


def _equal_lists(g: Graph, left: Items, right: Items) -> Node:
    if not left.entries or not right.entries:
        return (
            g.negate(g.either(truth(g, left), truth(g, right)))
            if left.type_name == right.type_name
            else g.false
        )
    first, second = iteration.elements(g, left), iteration.elements(g, right)
    if len(first) != len(second) or left.type_name != right.type_name:
        return g.false
    return functools.reduce(g.both, [same(g, a, b) for a, b in zip(first, second, strict=True)], g.true)


def _equal_at(g: Graph, left: Table, right: Table, key: object) -> Node:
    (has, a), (other_has, b) = (table.entries.get(key, (g.false, None)) for table in (left, right))
    agree = within(g, g.both(has, other_has), lambda: same(g, a, b)) or g.false
    return g.where(has, g.both(other_has, agree), g.negate(other_has))


def _is(g: Graph, left: Value, right: Value) -> Node:
    if isinstance(left, Node) and isinstance(right, Node):
        if left.type != right.type:
            return g.false
        if left.is_bool or (left.origin == Origin.PYTHON and not left.is_real):
            return g.mask(g.map("eq", left, right))
    elif isinstance(left, Mutable) and isinstance(right, Mutable):
        if left is right or not all(any(root.is_remembered for root in each.roots) for each in (left, right)):
            return identical(g, left, right)
    else:
        return g.constant(left == right)
    raise g.error("`is` cannot tell these values apart. Compare them with ==.")


def _contains(g: Graph, owner: Value, item: Value) -> Node:
    match owner:
        case Table():
            return tables.look_up(g, owner, item)[0]
        case State():
            return g.constant(isinstance(item, str) and item in owner.shapes)
        case str() if isinstance(item, str):
            return g.constant(item in owner)
        case Array(shape=(_, *_)):
            matches = g.map("eq", owner.contents, arrays.array(g, item))
            return g.mask(arrays.along(g, matches, None, None, functools.partial(arrays.reduce, g, "any")))
        case Items() | Stream():
            found = g.false
            for mask, value in iteration.entries(g, owner, in_order=False):
                found = g.either(
                    found, g.both(mask, within(g, mask, functools.partial(same, g, item, value)))
                )
            return found
    raise g.error(f"`in` needs a list or a dictionary, but this is {describe(owner)}. Use == instead.")
