"""Parsing a program, and refusing what the language leaves out wherever it stands."""

import ast
import builtins
import re
import textwrap
import warnings
from collections.abc import Collection, Iterator

from .hints import did_you_mean
from .limits import MOST_CHARACTERS, MOST_DEPTH, LimitError, ProgramError, too_deep

MODULES = {
    "math": "math",
    "numpy": "np",
    "numpy.linalg": "np",
    "torch": "torch",
    "torch.linalg": "torch",
    "torch.nn": "torch",
    "torch.nn.functional": "torch",
    **{name: name for name in ("torch.jit", "collections", "scipy", "scipy.spatial")},
    **{name: name for name in ("scipy.spatial.distance", "scipy.spatial.transform")},
}
"""Each module that can be imported, and the library that stands in for it."""
FOR_ANNOTATIONS = ("typing", "numpy.typing", "collections.abc", "__future__")
PARAMETERS = ("s", "action", "prev", "memory")

_DECORATORS = {"torch.jit.script", "jit.script", "script"}
_REFUSED: list[tuple[tuple[type, ...], str]] = [
    ((ast.While,), "`while` is not allowed. Use `for i in range(10):`, with a fixed count."),
    ((ast.ClassDef,), "classes are not allowed. Write plain functions."),
    ((ast.Global, ast.Nonlocal), "`global` and `nonlocal` are not allowed. Keep values in `memory`."),
    ((ast.Try, ast.TryStar), "`try` is not allowed. Test the value with `if` instead."),
    ((ast.With,), "`with` is not allowed. Remove it."),
    ((ast.Match,), "`match` is not allowed. Use `if` and `elif`."),
    ((ast.Yield, ast.YieldFrom), "`yield` is not allowed. Return a list."),
    ((ast.AsyncFunctionDef, ast.AsyncFor, ast.AsyncWith, ast.Await), "`async` is not allowed. Remove it."),
    ((ast.SetComp,), "sets cannot be built. Use a list, in square brackets."),
]


def normalized(source: str) -> str:
    """The same text whichever editor saved it, or web page it was copied from."""
    text = source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")
    return textwrap.dedent(re.sub(r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(4), text))


def parse(source: str) -> ast.Module:
    if len(source) > MOST_CHARACTERS:
        raise LimitError(
            f"the program is over the limit of {MOST_CHARACTERS:,} characters. Write a shorter one."
        )
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except SyntaxError as error:
        if "too many" in error.msg:
            raise too_deep(error.lineno) from None
        text = (error.text or "").strip()[:120]
        fix = f"Correct `{text}`." if text else "Correct it."
        raise ProgramError(
            f"this is not valid Python: {error.msg.rstrip('.?')}. {fix}", error.lineno
        ) from None
    except (RecursionError, MemoryError):  # how the parser reports its own limits on nesting
        raise too_deep() from None
    except ValueError:
        raise ProgramError("the program holds characters that are not text. Remove them.") from None
    level: list[ast.AST] = [tree]
    for _ in range(MOST_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise too_deep(getattr(level[0], "lineno", None))
    return tree


def written(node: ast.AST) -> str:
    try:
        return ast.unparse(node)
    except (ValueError, RecursionError):  # a whole number with thousands of digits, or an odd f-string
        raise ProgramError("this code is too involved. Write it more simply.") from None


def is_main_guard(node: ast.AST) -> bool:
    test = node.test if isinstance(node, ast.If) else None
    return isinstance(test, ast.Compare) and isinstance(test.left, ast.Name) and test.left.id == "__name__"


def measured(test: ast.expr) -> ast.expr | None:
    """The first variable or entry whose `len` the test takes, if reading that cannot change anything."""
    for node in ast.walk(test):
        match node:
            case ast.Call(func=ast.Name(id="len"), args=[target]):
                parts = (ast.Name, ast.Subscript, ast.Constant, ast.Load)
                if all(isinstance(part, parts) for part in ast.walk(target)):
                    return target
    return None


def walk(node: ast.AST) -> Iterator[ast.AST]:
    """Every node in reading order, but for annotations, what is raised, and the `__main__` block."""
    if not is_main_guard(node):
        yield node
        skipped = [getattr(node, name, None) for name in ("annotation", "returns", "exc")]
        for child in ast.iter_child_nodes(node):
            if child not in skipped:
                yield from walk(child)


def names_bound(node: ast.AST) -> list[str]:
    """The names that this one node gives a value."""
    match node:
        case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name) | ast.FunctionDef(name=name):
            return [name]
        case ast.ClassDef(name=name):
            return [name]
        case ast.alias():
            return [node.asname or node.name.partition(".")[0]]
    return []


def drop_unused_imports(tree: ast.Module) -> None:
    """Nothing is ever imported, so a name that the program does not mention again cannot matter."""
    nodes = list(walk(tree))
    used = {node.id for node in nodes if isinstance(node, ast.Name)} | {"*"}
    used |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            node.names = [alias for alias in node.names if used.issuperset(names_bound(alias))]


def check(tree: ast.Module, predefined: Collection[str], fields: Collection[str]) -> None:
    nodes = list(walk(tree))
    for node in nodes:
        if problem := _problem(node):
            raise ProgramError(problem, getattr(node, "lineno", None))
    known = {name for node in nodes for name in names_bound(node)} | set(predefined)
    if "*" not in known:
        for node in nodes:
            if isinstance(node, ast.Name) and node.id not in known:
                raise ProgramError(unknown_name(node.id, known, fields), node.lineno)


def unknown_name(name: str, known: Collection[str], fields: Collection[str]) -> str:
    if name in PARAMETERS:
        return f"`{name}` is not defined here. Add it to the function's parameters."
    if name in fields:
        return f"`{name}` is not defined. Write s.{name} to read the field."
    hint = did_you_mean(name, sorted(known), vars(builtins))
    return (
        f"`{name}` is not defined or not allowed.{hint} Give it a value before this line, or do without it."
    )


def _problem(node: ast.AST) -> str | None:
    match node:
        case ast.Import() | ast.ImportFrom(names=[_, *_]):
            modules = [each.name for each in node.names] if isinstance(node, ast.Import) else [node.module]
            for module in modules:
                if module not in MODULES and module not in FOR_ANNOTATIONS:
                    return (
                        f"importing {module} is not allowed. Use only math, numpy, torch and scipy.spatial."
                    )
        case ast.Attribute(attr=name) if name.startswith("__"):
            return f"`.{name}` is not allowed. Read only the fields, as s.name."
        case ast.FunctionDef() if not _DECORATORS.issuperset(map(written, node.decorator_list)):
            return f"this decorator is not allowed. Remove the line with @ above `def {node.name}`."
    return next((message for kinds, message in _REFUSED if isinstance(node, kinds)), None)
