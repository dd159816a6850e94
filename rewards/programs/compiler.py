"""From source text to a `CompiledProgram`. The text is parsed and translated, and never run."""

import ast
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym

from ...core.env import Field
from . import arrays, library, syntax
from .compiled import CompiledProgram
from .dtypes import FLOAT, INT, DType, Origin
from .graph import Graph
from .layout import MemoryLayout
from .limits import MOST_TERMS, LimitError, ProgramError, too_deep
from .loading import Loaded
from .merging import widest
from .node import Node, Shape
from .statements import Translator
from .storing import Stored
from .values import (
    UNKNOWN_ACTION,
    Entry,
    Function,
    Items,
    State,
    Stream,
    Table,
    Value,
    describe,
    held,
    options,
)

_ONLY_TERM = "reward"
_LONGEST_NAME = 80
_NOTHING = "a path returns nothing. End it with `return` and a number or a dictionary of numbers."


def compile_reward(
    source: str,
    fields: Mapping[str, Field | Sequence[int]],
    *,
    action_shape: Sequence[int] | None = None,
    whole_actions: bool = False,
    function: str = "reward",
) -> CompiledProgram:
    """Translate plain Python for one environment into operations on batches.

    Args:
        source: Defines `function`, whose parameters are any of `s`, `action`, `prev` and `memory`.
        fields: An environment's `fields`, or the shape of each by its name.
        action_shape: For one environment. Needed only if the program reads `action`.
        whole_actions: Whether the actions are integers, as in a discrete space, and not real numbers.
    """
    source = syntax.normalized(source)
    shapes = {name: tuple(each.shape if isinstance(each, Field) else each) for name, each in fields.items()}
    tree, layout, work = syntax.parse(source), MemoryLayout(), 0
    syntax.drop_unused_imports(tree)
    syntax.check(tree, library.PREDEFINED, shapes)
    # What `memory` holds is known only from what the program writes to it. So the first translation is for an
    # empty one, and each further one for what has been found so far. The limit on work ends the search.
    action = None if action_shape is None else (tuple(action_shape), INT if whole_actions else FLOAT)
    while True:
        translation = _Translation(Graph(work), shapes, action)
        try:
            program = translation.attempt(source, tree, function, layout)
        except RecursionError:
            raise too_deep(translation.g.line) from None
        if program:
            return program
        work = translation.g.work


def compile_expression(
    text: str,
    fields: Mapping[str, Field | Sequence[int]],
    *,
    action_shape: Sequence[int] | None = None,
    whole_actions: bool = False,
) -> CompiledProgram:
    """A program that returns one expression over the fields, such as `abs(s.x) > 1`."""
    try:
        match syntax.parse(syntax.normalized(text).strip()).body:
            case [ast.Expr(value=value)] if not isinstance(value, ast.Dict):
                source = f"def reward(s, action, prev):\n    return {syntax.written(value)}\n"
                program = compile_reward(
                    source, fields, action_shape=action_shape, whole_actions=whole_actions
                )
                if program.term_names == (_ONLY_TERM,):
                    return program
    except ProgramError as error:
        raise ProgramError(error.problem) from None  # its line would be one that the user never wrote
    raise ProgramError("this must be one expression that gives one number, such as -s.x_velocity.")


def action_arguments(space: gym.Space[Any]) -> dict[str, Any]:
    """The `action_shape` and `whole_actions` of an action space."""
    return {"action_shape": space.shape, "whole_actions": space.dtype is not None and space.dtype.kind != "f"}


class _Translation:
    def __init__(self, g: Graph, shapes: Mapping[str, Shape], action: tuple[Shape, DType] | None) -> None:
        self.g, self.shapes, self.action = g, shapes, action
        self.translator = Translator(g, shapes)

    def attempt(
        self, source: str, tree: ast.Module, name: str, layout: MemoryLayout
    ) -> CompiledProgram | None:
        """None if `layout` had to grow."""
        g, errors, terms = self.g, self.translator.errors, {}
        self.translator.run(tree.body)
        function = self.translator.scope.names.get(name)
        if not isinstance(function, Function):
            raise ProgramError(
                f"there is no function `{name}`. Define `def {name}(s, action, prev, memory):`."
            )
        for value in self.translator.scope.names.values():
            if isinstance(value, Stream) and value.used:
                value.used = g.true  # the first step would use it up
        g.is_in_step, g.line = True, function.definition.lineno
        loaded = Loaded(g, layout)
        try:
            terms = self._terms(
                self.translator.returns(function, [], self._arguments(function, loaded.table))
            )
        except LimitError:
            raise
        except ProgramError as error:
            errors.append(error)
        g.active = g.true
        stored = Stored(g, loaded)
        if stored.has_grown:
            return None
        if errors:
            raise errors[0]
        if not terms:
            problem = f"`{name}` returns no terms. Return a number, or a dictionary of numbers."
            raise ProgramError(problem, function.definition.lineno)
        return CompiledProgram(source, g, terms, stored)

    def _arguments(self, function: Function, memory: Table) -> dict[str, Value]:
        g, given = self.g, function.definition.args
        action = UNKNOWN_ACTION if self.action is None else held(g, g.input("action", "action", *self.action))
        known = {
            "s": State("s", self.shapes),
            "action": action,
            "prev": State("prev", self.shapes),
            "memory": memory,
        }
        names = [each.arg for each in given.posonlyargs + given.args + given.kwonlyargs]
        for name in names:
            if name not in known and name not in function.defaults:
                raise g.error(
                    f"`{name}` cannot be a parameter. Write `def {function.name}(s, action, prev, memory):`, "
                    "and read each field as s.name."
                )
        return {name: known[name] for name in names if name in known}

    def _terms(self, returns: list[tuple[Entry, int]]) -> dict[str, Node]:
        g = self.g
        found: dict[str, list[tuple[Node, Node]]] = {}
        for (reached, result), line in returns:
            for chosen, value in options(g, widest(result)):
                g.line, path = line, g.both(reached, chosen)
                if path is g.false:
                    continue
                if value is None and chosen is not g.true:  # the program's own tests may rule this out
                    g.active = reached
                    g.fail_where(chosen, _NOTHING)
                    continue
                for name, (had, term) in self._named(value).items():
                    g.line = value.lines.get(name, line) if isinstance(value, Table) else line
                    g.active = g.both(path, had)
                    if g.active is not g.false:
                        mask = had if len(returns) == 1 and chosen is g.true else g.active
                        number = g.with_origin(g.cast(arrays.scalar(g, term, "a term"), FLOAT), Origin.PYTHON)
                        found.setdefault(name, []).append((mask, number))
        if len(found) > MOST_TERMS:
            raise LimitError(
                f"{len(found)} terms are over the limit of {MOST_TERMS}. Add some together.", g.line
            )
        return {name: self._on_every_path(cases) for name, cases in found.items()}

    def _on_every_path(self, cases: list[tuple[Node, Node]]) -> Node:
        g, term = self.g, self.g.constant(0.0)
        for mask, value in reversed(cases):
            term = g.where(mask, value, term)
        return term

    def _named(self, result: Value) -> dict[str, Entry]:
        g = self.g
        if result is None:
            raise g.error(_NOTHING)
        if isinstance(result, Items) and len(result.entries) != 1:
            raise g.error(
                f'the result is {describe(result)}. Return one number, or only {{"name": number, ...}}.'
            )
        if not isinstance(result, Table):
            return {_ONLY_TERM: (g.true, result)}
        named = {name: entry for name, entry in result.entries.items() if isinstance(name, str)}
        if len(named) < len(result.entries) or not all(
            0 < len(n) <= _LONGEST_NAME and n.isprintable() for n in named
        ):
            raise g.error('the name of a term must be a short text. Write it like {"speed": value}.')
        return named
