"""What a function says, whatever its comments and layout, and which outside names it reads and changes."""

import ast
import contextlib
import copy
import dis
import functools
import linecache
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any, TypeAlias

from .named_files import text_pattern

Reference: TypeAlias = tuple[Any, ...]
"""A name, then the attributes and constant keys that follow it: `args.maze["size"]` has three entries."""

_MUTATORS = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault", "pop", "popleft"}
_MUTATORS |= {"remove", "discard", "clear", "put", "write", "fill", "sort", "reverse"}


@dataclass
class Definition:
    text: str
    node: ast.AST | None = None
    """None where there is no source."""
    reads: set[Reference] = field(default_factory=set)
    changes: set[Reference] = field(default_factory=set)
    """What it assigns to or mutates. That is running state, whose value says nothing about the code."""
    imports: list[ast.Import | ast.ImportFrom] = field(default_factory=list)
    strings: set[str] = field(default_factory=set)
    """Its string constants, which may name a file or an environment that it makes."""


def definition_of(function: FunctionType) -> Definition:
    """From the source if that is what runs. Otherwise from the bytecode, which differs between Pythons."""
    code = function.__code__
    lines_read_earlier = linecache.getlines(code.co_filename, function.__globals__)
    linecache.checkcache(code.co_filename)
    for lines in (linecache.getlines(code.co_filename, function.__globals__), lines_read_earlier):
        if node := _node_of(code, "".join(lines)):
            return _from_source(node)
    return _from_bytecode(code)


def text_of(node: ast.AST) -> str:
    return ast.unparse(_WithoutRemarks().visit(copy.deepcopy(node)))


def first_values(file: str, name: str) -> list[Definition]:
    """What is assigned to `name` at the top of a file or of one of its classes."""
    tree = _parsed("".join(linecache.getlines(file)))[0]
    bodies = [tree.body, *(node.body for node in ast.walk(tree) if isinstance(node, ast.ClassDef))]
    return [
        _from_source(statement.value)
        for body in bodies
        for statement in body
        if isinstance(statement, ast.Assign | ast.AnnAssign)
        and statement.value is not None
        and any(
            isinstance(each, ast.Name) and each.id == name for each in ast.walk(statement) if _is_stored(each)
        )
    ]


@functools.lru_cache(256)
def global_names(code: CodeType) -> set[str]:
    instructions = nested_instructions(code)
    return {each.argval for each in instructions if each.opname.endswith(("_GLOBAL", "LOAD_NAME"))}


def nested_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for each in nested_code(code):
        yield from dis.get_instructions(each)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


@functools.lru_cache(64)
def _parsed(source: str) -> tuple[ast.Module, list[CodeType]]:
    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source)
        return tree, list(nested_code(compile(tree, "", "exec", dont_inherit=True)))
    return ast.Module([], []), []


@functools.lru_cache(64)
def _functions_in(source: str) -> list[ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda]:
    nodes = ast.walk(_parsed(source)[0])
    return [node for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)]


def _node_of(code: CodeType, source: str) -> ast.AST | None:
    _, compiled = _parsed(source)
    line, text = code.co_firstlineno, _from_bytecode(code).text
    if not any(each.co_firstlineno == line and _from_bytecode(each).text == text for each in compiled):
        return None
    found = [
        node
        for node in _functions_in(source)
        if getattr(node, "name", "<lambda>") == code.co_name
        and min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))) == line
    ]
    if len(found) > 1:  # lambdas on one line: ours is the innermost that holds all its instructions
        places = [(row, start) for row, _, start, end in code.co_positions() if row and start and end]
        found = [node for node in found if isinstance(node, ast.Lambda) and _holds(node.body, places)]
    return found[-1] if found else None


def _holds(node: ast.expr, places: list[tuple[int, int]]) -> bool:
    start, end = (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)
    return sum(start <= place < end for place in places) >= max(1, len(places) - 1)


def _from_source(node: ast.AST) -> Definition:
    definition = Definition(text_of(node), node)
    _Uses(definition).visit(_WithoutRemarks().visit(copy.deepcopy(node)))
    return definition


def _from_bytecode(code: CodeType) -> Definition:
    definition, lines = Definition(""), []
    for each in nested_code(code):
        definition.reads |= {(name,) for name in each.co_names + each.co_freevars}
        for instruction in dis.get_instructions(each):
            value = instruction.argval
            if isinstance(value, frozenset):
                value = sorted(map(repr, value))
            lines.append(f"{instruction.opname} {'' if isinstance(value, CodeType) else repr(value)}")
            if instruction.opname in ("STORE_GLOBAL", "STORE_DEREF"):
                definition.changes.add((value,))
            elif instruction.opname == "LOAD_CONST" and isinstance(value, str):
                definition.strings.add(value)
    definition.text = "\n".join(lines)
    return definition


def _is_stored(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)


class _WithoutRemarks(ast.NodeTransformer):
    """Drops docstrings and annotations."""

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)


class _Uses(ast.NodeVisitor):
    def __init__(self, definition: Definition) -> None:
        self.definition = definition

    def visit_Name(self, node: ast.expr) -> None:
        reference = self._reference(node)
        if not _is_stored(node):
            self.definition.reads.add(reference)
        elif not isinstance(node, ast.Name):
            self._note_change(reference)

    visit_Attribute = visit_Subscript = visit_Name

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> None:
        for name in node.names:
            self._note_change((name,))

    visit_Nonlocal = visit_Global

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> None:
        self.definition.imports.append(node)

    visit_ImportFrom = visit_Import

    def visit_Constant(self, node: ast.Constant) -> None:
        if isinstance(node.value, str):
            self.definition.strings.add(node.value)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> None:
        self.definition.strings.add(text_pattern(node))
        for value in node.values:
            if not isinstance(value, ast.Constant):
                self.visit(value)

    def visit_Call(self, node: ast.Call) -> None:
        name = getattr(node.func, "attr", getattr(node.func, "id", ""))
        if isinstance(node.func, ast.Attribute) and name in _MUTATORS:
            self._note_change(self._reference(node.func.value))
        if isinstance(node.func, ast.Attribute) and name == "get" and node.args:  # it reads only that key
            node.func = ast.Subscript(node.func.value, node.args[0], ast.Load())
        if name == "getenv" and node.args:
            node.func = ast.Subscript(ast.Name("environ"), node.args[0], ast.Load())
        self.generic_visit(node)

    def _note_change(self, reference: Reference) -> None:
        self.definition.changes.add(reference)
        self.definition.reads.add(reference)

    def _reference(self, node: ast.expr) -> Reference:
        """It ends before the first key that is not a constant. One that starts at no name starts with ''."""
        steps: list[Any] = []
        while isinstance(node, ast.Attribute | ast.Subscript):
            if isinstance(node, ast.Attribute):
                steps.insert(0, node.attr)
            elif isinstance(node.slice, ast.Constant):
                steps.insert(0, node.slice.value)
            else:
                steps.clear()
                self.visit(node.slice)
            node = node.value
        if isinstance(node, ast.Name):
            return node.id, *steps
        self.visit(node)
        return "", *steps
