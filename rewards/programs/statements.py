"""Translating statements and functions. Loops are unrolled, and calls are inlined."""

import ast
import functools
from collections.abc import Collection
from dataclasses import dataclass, field

from . import calls, containers, iteration, library, lists, operators
from .expressions import Expressions, Path
from .graph import Graph
from .limits import LimitError, ProgramError
from .merging import each, gathered
from .node import Node
from .syntax import MODULES, is_main_guard, measured
from .values import UNBOUND, Entry, Function, Items, Module, Scope, Value, possible, within


@dataclass
class _Loop:
    breaks: list[Path] = field(default_factory=list)
    continues: list[Path] = field(default_factory=list)


@dataclass
class _Call:
    function: Function | None = None
    returns: list[tuple[Entry, int]] = field(default_factory=list)
    """Each with its line."""
    loops: list[_Loop] = field(default_factory=list)
    exits: list[Path] = field(default_factory=list)


class Translator(Expressions):
    def __init__(self, g: Graph, fields: Collection[str]) -> None:
        super().__init__(g, fields)
        self._calls = [_Call()]

    def run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            if self.g.active is not self.g.false:
                self.g.line = statement.lineno
                self.g.spend()
                self._execute(statement)

    def define(self, definition: ast.FunctionDef | ast.Lambda) -> Function:
        given = definition.args
        with_defaults = [
            *zip(reversed(given.posonlyargs + given.args), reversed(given.defaults), strict=False),
            *zip(given.kwonlyargs, given.kw_defaults, strict=True),
        ]
        defaults = {each.arg: self.evaluate(default) for each, default in with_defaults if default}
        self.scope.is_captured = True
        return Function(getattr(definition, "name", "lambda"), definition, self.scope, defaults, self._result)

    def returns(
        self, function: Function, args: list[Value], named: dict[str, Value]
    ) -> list[tuple[Entry, int]]:
        """What a call gives at each `return` that it can reach, and the line of that."""
        g, definition = self.g, function.definition
        if any(each.function and each.function.definition is definition for each in self._calls):
            raise g.error(f"`{function.name}` calls itself, and recursion is not allowed. Use a `for` loop.")
        saved, names = (g.active, g.line, self.scope), self._bind(function, args, named)
        self.scope = Scope(function.scope, names)
        self._calls.append(call := _Call(function))
        try:
            if isinstance(definition, ast.Lambda):
                return [((g.active, self.evaluate(definition.body)), definition.lineno)]
            self.run(definition.body)
            if self.scope.is_captured:
                rest = g.active
                self._resume(call.exits, None)
                g.active = rest
            if g.active is g.false:
                return call.returns
            g.line = definition.end_lineno or definition.lineno
            if any(value is not None for (_, value), _ in call.returns):
                raise g.error(f"a path through `{function.name}` returns nothing. End it with `return 0.0`.")
            return [((saved[0], None), g.line)]
        finally:
            self._calls.pop()
            g.active, g.line, self.scope = saved

    def assign(self, target: ast.expr, value: Value) -> None:
        g = self.g
        match target:
            case ast.Name():
                self.scope.names[target.id] = value
            case ast.Tuple() | ast.List():
                self._unpack(target.elts, iteration.elements(g, value))
            case ast.Subscript():
                self._store(self.evaluate(target.value), self.evaluate(target.slice), value)
            case _:
                raise g.error(
                    'only variables can be assigned. To keep a value, write memory["name"] = value.'
                )

    def _store(self, owner: Value, key: Value, value: Value) -> None:
        each(self.g, functools.partial(containers.write, self.g, value=value), owner, key)

    def _result(self, function: Function, args: list[Value], named: dict[str, Value]) -> Value:
        entries = [entry for entry, _ in self.returns(function, args, named)]
        return entries[0][1] if len(entries) == 1 else gathered(self.g, entries)

    def _bind(self, function: Function, args: list[Value], named: dict[str, Value]) -> dict[str, Value]:
        g, given = self.g, function.definition.args
        positional = [each.arg for each in given.posonlyargs + given.args]
        wanted = positional + [each.arg for each in given.kwonlyargs]
        g.spend(len(wanted))
        passed = dict(zip(positional, args, strict=False))
        names = function.defaults | passed | named
        has_surplus = len(args) > len(positional) and not given.vararg
        if has_surplus or passed.keys() & named.keys() or names.keys() != set(wanted):
            raise g.error(
                f"these arguments do not suit `{function.name}`. Pass: {', '.join(wanted) or 'none'}."
            )
        if given.vararg:
            names[given.vararg.arg] = Items.of(g, args[len(positional) :], is_tuple=True)
        return names

    def _execute(self, node: ast.stmt) -> None:
        g, call = self.g, self._calls[-1]
        match node:
            case ast.Pass() | ast.AnnAssign(value=None):
                pass
            case ast.Expr():
                self.evaluate(node.value)
            case ast.Assign():
                value = self.evaluate(node.value)
                for target in node.targets:
                    self.assign(target, value)
            case ast.AnnAssign(value=ast.expr() as given):
                self.assign(node.target, self.evaluate(given))
            case ast.AugAssign():
                self._augment(node)
            case ast.If():
                if not is_main_guard(node):
                    self._branch(node)
            case ast.For():
                self._loop(node)
            case ast.Return() if call.function:
                value = node.value and self.evaluate(node.value)
                call.returns.append(((g.active, value), node.lineno))
                call.exits.append((g.active, dict(self.scope.names)))
                g.active = g.false
            case ast.Break() | ast.Continue() if call.loops:
                paths = call.loops[-1].breaks if isinstance(node, ast.Break) else call.loops[-1].continues
                paths.append((g.active, dict(self.scope.names)))
                g.active = g.false
            case ast.FunctionDef():
                self.scope.names[node.name] = self._decorated(node)
            case ast.Import() | ast.ImportFrom():
                self._import(node)
            case ast.Assert():
                g.fail_where(g.negate(self.condition(node.test)), "this assertion fails. Remove it.")
            case ast.Raise():
                g.fail_where(g.true, "this line raises an error. Return a number instead.")
                g.active = g.false
            case ast.Delete():
                for target in node.targets:
                    self._delete(target)
            case _:
                raise g.error("this statement cannot stand here. Check its indentation.")

    def _decorated(self, node: ast.FunctionDef) -> Value:
        function: Value = self.define(node)
        for decorator in reversed(node.decorator_list):
            function = calls.call(self.g, self.evaluate(decorator), [function], {})
        return function

    def _branch(self, node: ast.If, may_split: bool = True) -> None:
        """A test of a list's length is made for each length apart, so that trimming is seen to bound it."""
        g, start, before = self.g, self.g.active, self.scope.names
        masks = self._lengths(node.test) if may_split else []
        if len(masks) < 2:
            self.fork(self.condition(node.test), lambda: self.run(node.body), lambda: self.run(node.orelse))
            return
        paths, has_left = [], False
        for mask in masks:
            entered = g.active = g.both(start, mask)
            self.scope.names, g.line = dict(before), node.lineno
            self.attempt(functools.partial(self._branch, node, may_split=False))
            has_left |= g.active is not entered
            if g.active is not g.false:
                paths.append((g.active, self.scope.names))
        self.join(paths)
        if not has_left:
            g.active = start

    def _lengths(self, test: ast.expr) -> list[Node]:
        """Masks that share out the running environments by the length of a list that `test` measures."""
        g, faults, target = self.g, len(self.g.faults), measured(test)
        try:
            found = possible(g, target and self.evaluate(target))
        except LimitError:
            raise
        except ProgramError:
            return []
        finally:
            may_be_missing = len(g.faults) > faults
            del g.faults[faults:]  # the test itself may guard against these
        if may_be_missing or not all(isinstance(option, Items) for _, option in found):
            return []
        masks = []
        for mask, items in found:
            unsure = within(g, mask, functools.partial(lists.doubts, g, items))
            sides = (unsure[0], g.negate(unsure[0])) if len(unsure) == 1 else (g.true,)
            masks += [g.both(mask, side) for side in sides]
        return [mask for mask in masks if g.both(g.active, mask) is not g.false]

    def _augment(self, node: ast.AugAssign) -> None:
        g, target = self.g, node.target
        if isinstance(target, ast.Subscript):
            owner, key = self.evaluate(target.value), self.evaluate(target.slice)
            old = self.subscript(owner, key)
            self._store(owner, key, operators.in_place(g, node.op, old, self.evaluate(node.value)))
            return
        if isinstance(target, ast.Name) and target.id not in self.scope.names:
            raise g.error(
                f"`{target.id}` is changed before this function gives it a value. Set it first, or keep it "
                "in `memory` if it must last between steps."
            )
        self.assign(target, operators.in_place(g, node.op, self.evaluate(target), self.evaluate(node.value)))

    def _unpack(self, targets: list[ast.expr], values: list[Value]) -> None:
        star = next((at for at, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
        if star is not None and len(values) >= len(targets) - 1:
            end = len(values) - (len(targets) - star - 1)
            values = [*values[:star], Items.of(self.g, values[star:end]), *values[end:]]
        if len(values) != len(targets):
            raise self.g.error(
                f"{len(values)} values cannot be unpacked into {len(targets)} names. Make them match."
            )
        for target, value in zip(targets, values, strict=True):
            self.assign(target.value if isinstance(target, ast.Starred) else target, value)

    def _delete(self, target: ast.expr) -> None:
        if isinstance(target, ast.Name):
            self.scope.names[target.id] = UNBOUND
        elif isinstance(target, ast.Subscript):
            owner, key = self.evaluate(target.value), self.evaluate(target.slice)
            each(self.g, functools.partial(containers.delete, self.g), owner, key)
        else:
            raise self.g.error("only a variable or an item can be deleted. Remove `del`.")

    def _loop(self, node: ast.For) -> None:
        g, call, loop = self.g, self._calls[-1], _Loop()
        start, returns = g.active, len(call.returns)

        def turn(item: Value) -> None:
            g.line = node.lineno
            self.assign(node.target, item)
            self.run(node.body)

        entries = iteration.iterate(g, self.evaluate(node.iter))
        call.loops.append(loop)
        try:
            while g.active is not g.false and (entry := next(entries, None)):
                mask, item = entry
                before, left = g.active, len(call.returns) + len(loop.breaks)
                self.fork(mask, functools.partial(turn, item), lambda: None)
                self._resume(loop.continues, before if left == len(call.returns) + len(loop.breaks) else None)
                loop.continues.clear()
                g.line = node.lineno
        finally:
            call.loops.pop()
        self.run(node.orelse)
        self._resume(loop.breaks, start if returns == len(call.returns) and not node.orelse else None)

    def _resume(self, paths: list[Path], everyone: Node | None) -> None:
        """Join `paths` to the running one. `everyone` is their union, where that is known without work."""
        g = self.g
        self.join(paths if g.active is g.false else [*paths, (g.active, self.scope.names)])
        if everyone and paths:
            g.active = everyone

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            path = alias.name if isinstance(node, ast.Import) else node.module
            if path not in MODULES:
                continue
            module = Module(MODULES[path], is_linalg=path.endswith("linalg"))
            if isinstance(node, ast.Import):
                package = path.partition(".")[0]
                self.scope.names[alias.asname or package] = (
                    module if alias.asname else Module(MODULES[package])
                )
            elif alias.name == "*":
                names = library.starred(module)
                self.g.spend(len(names))
                self.scope.names |= {name: library.member(self.g, module, name) for name in names}
            else:
                self.scope.names[alias.asname or alias.name] = library.member(self.g, module, alias.name)
