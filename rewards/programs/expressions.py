"""Translating expressions, and the branching that they share with statements."""

import ast
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeAlias

from . import containers, iteration, library, operators, tables
from . import python_functions as python
from .attributes import attribute
from .calls import call
from .graph import Graph
from .limits import MOST_DEPTH, WORK_OF_AN_ERROR, LimitError, ProgramError, too_deep
from .merging import each, merge
from .node import Node
from .syntax import unknown_name
from .values import UNBOUND, Entry, Function, Items, Scope, Slice, Stream, Table, Value, options, within

Path: TypeAlias = tuple[Node, dict[str, Value]]
"""The environments that got to some place, and their variables there."""


def _may_change(node: ast.AST) -> bool:
    match node:
        case ast.NamedExpr() | ast.Call(func=ast.Attribute(attr="pop" | "setdefault")):
            return True
        case ast.Call(func=ast.Name(id=name)):
            return name not in python.BUILTINS
    return False


class Expressions(ABC):
    def __init__(self, g: Graph, fields: Collection[str]) -> None:
        self.g, self.fields = g, fields
        self.scope = Scope(Scope(None, dict(library.PREDEFINED)))
        self.errors: list[ProgramError] = []
        """From branches. The rest goes on, since it may write the memory that such a branch lacked."""
        self._depth = 0

    @abstractmethod
    def assign(self, target: ast.expr, value: Value) -> None: ...

    @abstractmethod
    def define(self, definition: ast.FunctionDef | ast.Lambda) -> Function: ...

    def evaluate(self, node: ast.expr) -> Value:
        g, outer = self.g, self.g.line
        g.line, self._depth = node.lineno, self._depth + 1
        try:
            g.spend()
            if self._depth > MOST_DEPTH:
                raise too_deep(g.line)
            return self._evaluate(node)
        finally:
            g.line, self._depth = outer, self._depth - 1

    def condition(self, node: ast.expr) -> Node:
        return operators.truth(self.g, self.evaluate(node))

    def subscript(self, owner: Value, key: Value) -> Value:
        return each(self.g, lambda owner, key: containers.read(self.g, owner, key), owner, key)

    def fork(self, condition: Node, yes: Callable[[], Value], no: Callable[[], Value]) -> Value:
        """Translate both sides, each under its mask, and join their variables and results."""
        g, start, scope = self.g, self.g.active, self.scope
        masks = [g.both(start, condition), g.both(start, g.negate(condition))]
        if g.false in masks:
            return yes() if masks[1] is g.false else no()
        before, paths, results = scope.names, [], []
        for mask, side in zip(masks, (yes, no), strict=True):
            g.active, scope.names = mask, dict(before)
            result = self.attempt(side)
            if g.active is not g.false:
                paths.append((g.active, scope.names))
                results.append(result)
        if len(paths) < 2:
            self.join(paths)
            return results[0] if results else None
        ends = [mask for mask, _ in paths]
        g.active = start if ends == masks else g.either(*ends)
        scope.names = self._merged_names(condition, paths[0][1], paths[1][1])
        return merge(g, condition, *results)

    def attempt(self, branch: Callable[[], Value]) -> Value:
        """Translate a branch. One that fails ends there, and its error is put off."""
        try:
            return branch()
        except LimitError:
            raise
        except ProgramError as error:
            self.g.spend(WORK_OF_AN_ERROR)
            self.errors.append(error)
            self.g.active = self.g.false
            return None

    def join(self, paths: Sequence[Path]) -> None:
        """Go on with all these paths, which do not overlap."""
        g = self.g
        g.active, names = paths[-1] if paths else (g.false, self.scope.names)
        for mask, others in reversed(paths[:-1]):
            g.active, names = g.either(mask, g.active), self._merged_names(mask, others, names)
        self.scope.names = names

    def _merged_names(self, mask: Node, yes: dict[str, Value], no: dict[str, Value]) -> dict[str, Value]:
        self.g.spend(len(yes) // 16)
        return {name: merge(self.g, mask, yes.get(name, UNBOUND), no.get(name, UNBOUND)) for name in yes | no}

    def _evaluate(self, node: ast.expr) -> Value:
        g = self.g
        match node:
            case ast.Constant():
                return self._constant(node.value)
            case ast.Name():
                return self._look_up(node.id)
            case ast.Attribute():
                return attribute(g, self.evaluate(node.value), node.attr)
            case ast.Subscript():
                return self.subscript(self.evaluate(node.value), self.evaluate(node.slice))
            case ast.Slice():
                return Slice(*(end and self.evaluate(end) for end in (node.lower, node.upper, node.step)))
            case ast.UnaryOp(op=ast.Not()):
                return g.negate(self.condition(node.operand))
            case ast.UnaryOp():
                return operators.unary(g, node.op, self.evaluate(node.operand))
            case ast.BinOp():
                return operators.binary(g, node.op, self.evaluate(node.left), self.evaluate(node.right))
            case ast.BoolOp():
                return self._short_circuit(isinstance(node.op, ast.And), node.values)
            case ast.Compare():
                return self._compare(self.evaluate(node.left), node.ops, node.comparators)
            case ast.IfExp():
                yes, no = (functools.partial(self.evaluate, side) for side in (node.body, node.orelse))
                return self.fork(self.condition(node.test), yes, no)
            case ast.Call():
                return self._call(node)
            case ast.List() | ast.Tuple():
                return Items(g, self._spread(node.elts), is_tuple=isinstance(node, ast.Tuple))
            case ast.Set():
                return self._set(node)
            case ast.Dict():
                return self._dictionary(node)
            case ast.GeneratorExp():
                self.scope.is_captured = True
                return self._generator(node.generators, lambda: self.evaluate(node.elt))
            case ast.ListComp():
                stream = self._generator(node.generators, lambda: self.evaluate(node.elt))
                return Items(g, iteration.entries(g, stream))
            case ast.DictComp():
                table, parts = Table(g), (node.key, node.value)
                pairs = self._generator(node.generators, lambda: Items.of(g, map(self.evaluate, parts)))
                containers.update(g, table, pairs)
                return table
            case ast.Lambda():
                return self.define(node)
            case ast.NamedExpr():
                return self._name(node.target.id, self.evaluate(node.value))
            case ast.JoinedStr():
                join = functools.partial(operators.binary, g, ast.Add())
                return functools.reduce(join, map(self.evaluate, node.values), "")
            case ast.FormattedValue(format_spec=None, conversion=-1):
                return python.text(g, self.evaluate(node.value))
        raise g.error("this kind of expression is not allowed. Write it with plain arithmetic.")

    def _constant(self, value: object) -> Value:
        if isinstance(value, int | float):
            if isinstance(value, int) and value.bit_length() > 128:
                raise self.g.too_large()
            return self.g.constant(value)
        if isinstance(value, bytes | complex):
            raise self.g.error("only real numbers and plain texts are allowed. Replace this value.")
        return value

    def _look_up(self, name: str) -> Value:
        def bound(value: Value) -> Value:
            if value is UNBOUND:
                raise self.g.error(
                    f"`{name}` has no value on some paths. Set `{name} = 0.0` before the `if`."
                )
            return value

        scope: Scope | None = self.scope
        while scope and name not in scope.names:
            scope = scope.parent
        if scope is None:
            raise self.g.error(unknown_name(name, self.scope.names, self.fields))
        value = scope.names[name]
        may_be_unbound = any(option is UNBOUND for _, option in options(self.g, value))
        return each(self.g, bound, value) if may_be_unbound else value

    def _name(self, name: str, value: Value) -> Value:
        """`(name := value)`, which within a comprehension sets a variable of the function around it."""
        scope = self.scope
        while scope.is_comprehension and scope.parent:
            scope = scope.parent
        is_direct = scope is self.scope
        scope.names[name] = (
            value if is_direct else merge(self.g, self.g.active, value, scope.names.get(name, UNBOUND))
        )
        return value

    def _short_circuit(self, is_and: bool, operands: list[ast.expr]) -> Value:
        value = self.evaluate(operands[0])
        for operand in operands[1:]:
            sides = [functools.partial(self.evaluate, operand), functools.partial(lambda kept: kept, value)]
            value = self.fork(operators.truth(self.g, value), *(sides if is_and else sides[::-1]))
        return value

    def _compare(self, left: Value, ops: list[ast.cmpop], others: list[ast.expr]) -> Value:
        g, last = self.g, others[0]
        is_membership = isinstance(last, ast.Set) and isinstance(ops[0], ast.In | ast.NotIn)
        right = (
            Items(g, self._spread(last.elts))
            if isinstance(last, ast.Set) and is_membership
            else self.evaluate(last)
        )
        result = operators.compare(g, ops[0], left, right)
        if len(ops) == 1:
            return result
        holds = operators.truth(g, result)
        return self.fork(holds, lambda: self._compare(right, ops[1:], others[1:]), lambda: result)

    def _call(self, node: ast.Call) -> Value:
        g, callee = self.g, self.evaluate(node.func)
        if callee is python.BUILTINS["print"]:
            self._effects([*node.args, *node.keywords])
            return None
        args, named = iteration.elements(g, Items(g, self._spread(node.args))), {}
        for keyword in node.keywords:
            if keyword.arg is None:
                raise g.error("`**` is not allowed in a call. Pass each argument by its name.")
            named[keyword.arg] = self.evaluate(keyword.value)
        return each(g, lambda function: call(g, function, args, named), callee)

    def _effects(self, nodes: Sequence[ast.AST]) -> None:
        """Of what is printed, only the parts that may change something are translated."""
        for node in nodes:
            is_whole = isinstance(
                node, ast.IfExp | ast.BoolOp | ast.ListComp | ast.DictComp | ast.GeneratorExp
            )
            if isinstance(node, ast.expr) and any(map(_may_change, ast.walk(node) if is_whole else [node])):
                value = self.evaluate(node)
                if isinstance(value, Stream):
                    iteration.entries(self.g, value)
            else:
                self._effects(list(ast.iter_child_nodes(node)))

    def _set(self, node: ast.Set) -> Items:
        """A tuple of the distinct items. Python orders numbers by their hashes, and texts at random."""
        g = self.g
        found = [tables.cases(g, item) for item in iteration.elements(g, Items(g, self._spread(node.elts)))]
        if any(len(cases) > 1 for cases in found):
            raise g.error("a set cannot depend on the state. Use a list, in square brackets.")
        keys = [key for ((_, key),) in found]
        distinct = set(keys) if all(isinstance(key, int | float) for key in keys) else dict.fromkeys(keys)
        return Items.of(g, [tables.from_key(g, key) for key in distinct], is_tuple=True)

    def _spread(self, nodes: list[ast.expr]) -> list[Entry]:
        entries: list[Entry] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                entries += iteration.entries(self.g, self.evaluate(node.value))
            else:
                entries.append((self.g.true, self.evaluate(node)))
        return entries

    def _dictionary(self, node: ast.Dict) -> Table:
        g, table, line = self.g, Table(self.g), self.g.line
        for key, item in zip(node.keys, node.values, strict=True):
            name, value = key and self.evaluate(key), self.evaluate(item)
            g.line = item.lineno
            if key is None:
                each(g, functools.partial(containers.update, g, table), value)
            else:
                tables.write(g, table, name, value)
        g.line = line
        return table

    def _generator(self, loops: list[ast.comprehension], make: Callable[[], Value]) -> Stream:
        """As in Python, only the first loop's source is evaluated at once."""
        g, source, scope = self.g, self.evaluate(loops[0].iter), Scope(self.scope, is_comprehension=True)

        def inside(mask: Node, action: Callable[..., Value], *args: Value) -> Value:
            outer, self.scope = self.scope, scope
            try:
                return within(g, mask, functools.partial(action, *args))
            finally:
                self.scope = outer

        def pull(loops: list[ast.comprehension], source: Value, in_order: bool) -> Iterator[Entry]:
            loop, *inner = loops
            for mask, item in iteration.iterate(g, source, in_order):
                inside(mask, self.assign, loop.target, item)
                for test in loop.ifs:
                    mask = g.both(mask, inside(mask, self.condition, test) or g.false)
                if g.both(g.active, mask) is g.false:
                    continue
                if inner:
                    items = pull(inner, inside(mask, self.evaluate, inner[0].iter), in_order)
                    yield from iteration.masked(g, mask, items)
                else:
                    yield mask, inside(mask, make)

        return Stream(functools.partial(pull, loops, source), g.false)
