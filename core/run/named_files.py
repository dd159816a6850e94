"""Which files the user's code and arguments name, and which of them a run reads rather than writes."""

import ast
import contextlib
import glob
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

_NAMES_AN_OUTPUT = re.compile(
    r"(^|_)(log|logs|logfile|out|output|save|record|video|cache|results?)(_|$)", re.I
)
_WRITERS = re.compile(
    r"save.*|.*Writer|.*FileHandler|[im]*(write_.*|save)|imwrite|to_(csv|json|parquet|pickle|hdf)|tofile|unlink|touch"
)
_WRITING_MODE = re.compile(r"[wax][bt+]*")
_PATH_BUILDERS = ("Path", "str", "fspath", "join", "joinpath", "abspath", "expanduser", "resolve")


class NamedFiles:
    """A path may be put together from pieces, so each name of a file is looked for in each named folder."""

    def __init__(self) -> None:
        self.homes = {Path()}
        """The working directory, and the folders of the user's modules."""
        self._texts: set[tuple[str, str]] = set()
        self._written: set[str] = set()
        self._attribute_sources: dict[str, set[str]] = defaultdict(set)

    def add_text(self, text: str, key: str = "") -> None:
        """`key` is the name that it was given under."""
        if len(text) < 4096 and "\0" not in text and not _NAMES_AN_OUTPUT.search(key):
            self._texts.add((key, text))

    def add_function(self, function: ast.AST) -> None:
        """Note the strings, attributes, globals and constructor's arguments that name a file it writes."""
        sources: dict[str, set[str]] = defaultdict(set)
        written: set[str] = set()
        for node in ast.walk(function):
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    sources[getattr(target, "attr", getattr(target, "id", ""))] |= _endings(node.value)
            elif isinstance(node, ast.Call) and _writes(node):
                written.update(*map(_endings, _operands(node)))
            elif isinstance(node, ast.arguments):
                arguments = reversed(node.args + node.kwonlyargs)
                for argument, default in zip(
                    arguments, reversed(node.defaults + node.kw_defaults), strict=False
                ):
                    sources[argument.arg] |= _endings(default)
        stored = [node for node in ast.walk(function) if isinstance(getattr(node, "ctx", None), ast.Store)]
        attributes = {node.attr for node in stored if isinstance(node, ast.Attribute)}
        private = {node.id for node in stored if isinstance(node, ast.Name)}
        if getattr(function, "name", "") != "__init__":
            private |= {node.arg for node in ast.walk(function) if isinstance(node, ast.arg)}
        self._written |= _with_sources(written, sources) - private
        for name in attributes:
            self._attribute_sources[name] |= _with_sources({name}, sources) - private

    def digests(self) -> dict[str, set[str]]:
        """By file name."""
        written = _with_sources(self._written, self._attribute_sources)
        texts = {os.path.expanduser(text) for _, text in self._texts}
        homes = {Path(os.path.abspath(each)) for each in self.homes}
        named = _folders(_folders(homes, texts) | homes, texts) - homes
        found: dict[str, set[str]] = defaultdict(set)
        for text in {os.path.expanduser(text) for key, text in self._texts if not {key, text} & written}:
            if os.path.splitext(text)[1] not in ("", ".log", ".py"):
                name = text.removeprefix("*/")
                for folder in named if name.startswith("*") else named | homes:
                    for file in glob.glob(name, root_dir=folder) if "*" in name else [name]:
                        _add_file(folder / file, found)
        return found


def text_pattern(node: ast.JoinedStr) -> str:
    """An f-string, with a star for each of its values."""
    return "".join(str(each.value) if isinstance(each, ast.Constant) else "*" for each in node.values)


def _name_of(call: ast.Call) -> str:
    return getattr(call.func, "attr", getattr(call.func, "id", ""))


def _operands(call: ast.Call) -> list[ast.expr]:
    owner = [call.func.value] if isinstance(call.func, ast.Attribute) else []
    return [*owner, *call.args, *(word.value for word in call.keywords)]


def _writes(call: ast.Call) -> bool:
    if _name_of(call) in ("open", "File"):
        constants = [each.value for each in _operands(call) if isinstance(each, ast.Constant)]
        return any(_WRITING_MODE.fullmatch(str(each)) for each in constants)
    return bool(_WRITERS.fullmatch(_name_of(call)))


def _endings(node: ast.AST | None) -> set[str]:
    """The names and strings that a path may end in."""
    match node:
        case ast.Name(name) | ast.Attribute(_, name) | ast.Constant(str(name)):
            return {name}
        case ast.JoinedStr():
            return {text_pattern(node)}
        case ast.BinOp():
            return _endings(node.right)
        case ast.BoolOp():
            return _endings(node.values[0]) | _endings(node.values[-1])
        case ast.IfExp(_, first, second):
            return _endings(first) | _endings(second)
        case ast.Call() if _name_of(node) in _PATH_BUILDERS:
            return _endings([None, *_operands(node)][-1])
    return set()


def _with_sources(names: set[str], sources: Mapping[str, set[str]]) -> set[str]:
    more = names.union(*(sources.get(name, ()) for name in names))
    return names if more == names else _with_sources(more, sources)


def _folders(parents: set[Path], texts: set[str]) -> set[Path]:
    names = [text for text in texts if text.strip("./")]
    return {
        parent / name for parent in parents for name in names if os.path.isdir(os.path.join(parent, name))
    }


def _add_file(file: Path, found: dict[str, set[str]]) -> None:
    if not os.path.isfile(file):
        return
    with contextlib.suppress(OSError), file.open("rb") as contents:
        digest = hashlib.file_digest(contents, "sha256").hexdigest()
        if digest not in found[file.name]:
            found[file.name].add(digest)
            if file.suffix == ".xml":  # a MuJoCo model includes others
                for included in re.findall(rb"""\bfile\s*=\s*["']([^"']+)""", file.read_bytes()):
                    _add_file(file.parent / os.fsdecode(included), found)
