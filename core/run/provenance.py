"""Digests of the user's code, values and files that an object can reach, by which a run notices an edit.

Only what is reached counts, so a script's budget and its other functions do not.
"""

import ast
import contextlib
import importlib
import importlib.util
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import gymnasium as gym

from .definitions import Definition, Reference, definition_of, first_values, global_names
from .digests import digest_of
from .named_files import NamedFiles
from .user_code import is_users_class, is_users_module
from .values import ValueDescriber

_OF_THE_MACHINE = re.compile(
    r"(SLURM_(?!ARRAY)|CUDA_|SDL_).*|.*(_KEY|_TOKEN|_GL|TMPDIR|DISPLAY|HOME|HOSTNAME)"
)
"""Environment variables that say where a run is, and not what it does."""


class Provenance(ValueDescriber):
    """While it describes values, it gathers the code and the files that they reach."""

    def __init__(self, trained: Iterable[Any] = ()) -> None:
        super().__init__(trained)
        self._files = NamedFiles()
        self._entries: dict[str, list[Any]] = defaultdict(list)
        self._variables: dict[tuple[int, Any], tuple[Mapping[str, Any], Any]] = {}
        """The module and the value of each global or class attribute, by owner and name."""
        self._changed: set[tuple[int, Any]] = set()
        self._changed_on_classes: set[Any] = set()
        self._classes: set[int] = set()
        self._seen: dict[int, Any] = {}

    def file_digests(self) -> dict[str, str]:
        described: dict[tuple[int, Any], Any] = {}
        while waiting := [key for key in self._variables if key not in described]:
            # Functions and classes first, since their code tells which of the others are running state.
            key = min(waiting, key=lambda key: not callable(self._variables[key][1]))
            described[key] = self._describe_variable(key)
        entries = defaultdict(list, {file: list(found) for file, found in self._entries.items()})
        for key, (module, _) in self._variables.items():
            value = [each.text for each in self._first_values(key)] if self._is_state(key) else described[key]
            entries[_label(module)].append([str(key[1]), value])
        for file, digests in self._files.digests().items():
            entries[file] += digests
        return {file: digest_of(sorted(map(digest_of, found))) for file, found in sorted(entries.items())}

    def _describe_variable(self, key: tuple[int, Any]) -> Any:
        module, value = self._variables[key]
        self._project = (module.get("__file__") or "").removesuffix(os.path.normpath(_label(module)))
        if callable(value) or not self._is_state(key):
            return self.describe(value, str(key[1]))
        if is_users_class(type(value)):  # its attributes move on, but its code and its arguments count
            self._code(type(value))
            for definition in self._first_values(key):
                for reference in definition.reads:
                    if reference[0] in module and not reference[0].startswith("__"):
                        self._follow(module, reference, module, False)
        return None

    def _first_values(self, key: tuple[int, Any]) -> list[Definition]:
        return first_values(self._variables[key][0].get("__file__") or "", key[1])

    def _is_state(self, key: tuple[int, Any]) -> bool:
        return key in self._changed or (key[0] in self._classes and key[1] in self._changed_on_classes)

    def _code(self, code: type | FunctionType | ModuleType) -> str:
        if id(code) not in self._seen:
            self._seen[id(code)] = code
            if isinstance(code, FunctionType):
                self._add_function(code)
            elif isinstance(code, type):
                self._add_class(code)
            elif _is_users(vars(code)):  # it is used as a whole, as by getattr
                for name in [name for name in vars(code) if not name.startswith("__")]:
                    self._add_variable(vars(code), name, vars(code))
        return f"<{code.__name__}>"

    def _add_class(self, cls: type) -> None:
        if not is_users_class(cls):
            return
        module = getattr(sys.modules.get(cls.__module__), "__dict__", {"__name__": cls.__module__})
        self._classes.add(id(cls))
        self._files.homes.add(_folder(module))
        self._entries[_label(module)].append([cls.__name__, self.describe(cls.__bases__)])
        for name, value in vars(cls).items():
            is_generated = name.startswith(("__", "_abc_")) and not isinstance(value, FunctionType)
            if not is_generated and not name.startswith("__annotate"):
                self._variables[id(cls), name] = module, value

    def _add_function(self, function: FunctionType) -> None:
        module, code = function.__globals__, function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        enclosed = {}
        for name, cell in cells.items():
            with contextlib.suppress(ValueError):  # an empty cell
                enclosed[name] = cell.cell_contents
        if not _is_users(module):  # a library's decorator or closure may hold a function of the user's
            self.describe([each for each in enclosed.values() if isinstance(each, FunctionType | type)])
            return
        definition = definition_of(function)
        imported, uses = _imported(definition, module), []
        for reference in sorted(definition.reads, key=repr):
            name, is_changed = reference[0], reference in definition.changes
            if "environ" in reference[:2] and isinstance(reference[-1], str) and not is_changed:
                if not _OF_THE_MACHINE.fullmatch(variable := reference[-1]):
                    uses.append([variable, self.describe(os.environ.get(variable), variable)])
            elif name in enclosed:
                is_state = any(reference[: len(each)] == each for each in definition.changes)
                if name != "__class__" and (is_changed or not is_state):
                    uses.append(
                        [name, self.describe(self._follow(enclosed, reference, None, is_changed), name)]
                    )
            elif name in imported:
                uses.append([name, self.describe(self._follow(imported, reference, None, is_changed))])
            elif name in module and name in global_names(code) and not name.startswith("__"):
                self._follow(module, reference, module, is_changed)
            elif is_changed and len(reference) > 1:
                self._note_change_on_class(reference, definition)
        for text in sorted(definition.strings):
            self._add_named(text)
        self._files.homes.add(_folder(module))
        if definition.node:
            self._files.add_function(definition.node)
        names = reversed(code.co_varnames[: code.co_argcount])
        positional = dict(zip(names, reversed(function.__defaults__ or ()), strict=False))
        defaults = self.describe([positional, function.__kwdefaults__])
        self._entries[_label(module)].append([definition.text, uses, defaults])

    def _note_change_on_class(self, reference: Reference, definition: Definition) -> None:
        """`cls.count += 1` changes a class, and so may `self.log.append(x)`. `self.count = 0` does not."""
        if reference[0] != "self" or not re.search(rf"self\.{reference[1]} \S*= ", definition.text):
            self._changed_on_classes.add(reference[2 if reference[1:-1] == ("__class__",) else 1])

    def _follow(self, owner: Any, reference: Reference, module: Any, is_changed: bool) -> Any:
        """Go as far along `reference` as modules, mappings and plain attributes lead.

        Within a module, the end becomes one of its variables. Otherwise it is returned.
        """
        name, *steps = reference
        while steps and steps[0] in _members(value := _members(owner)[name]):
            if isinstance(value, type) and not is_users_class(value):
                return None
            if hasattr(_members(value)[steps[0]], "__get__") and isinstance(value, type):
                break  # a method may use all of its class
            if isinstance(value, ModuleType):
                if not _is_users(vars(value)):
                    return None
                module = value = vars(value)
            owner, name = value, steps.pop(0)
        if is_changed:
            self._changed.add((id(owner), name))
        if module is None:
            return None if is_changed else _members(owner)[name]
        self._add_variable(owner, name, module)
        return None

    def _add_variable(self, owner: Any, name: Any, module: Mapping[str, Any]) -> None:
        self._variables[id(owner), name] = module, _members(owner)[name]

    def _add_named(self, text: str, key: str = "") -> None:
        """Take in the environment or the file that a string names, if it names one."""
        module_name, _, name = text.rpartition(":")
        if spec := gym.registry.get(name):
            if id(spec) not in self._seen:
                self._seen[id(spec)] = spec
                self._entries[f"the registration of {name}"].append(self.describe(spec))
        elif module_name in sys.modules and name.partition(".")[0] in vars(
            module := sys.modules[module_name]
        ):
            if _is_users(vars(module)):
                self._follow(vars(module), tuple(name.split(".")), vars(module), False)
        else:
            self._files.add_text(text, key)


def _members(owner: Any) -> Mapping[Any, Any]:
    return owner if isinstance(owner, dict) else getattr(owner, "__dict__", {})


def _is_users(module: Mapping[str, Any]) -> bool:
    name, file = module.get("__name__") or "__main__", module.get("__file__")
    return (
        name not in sys.modules
        if file is None and name != "__main__" and "__path__" not in module
        else (is_users_module(name, file))
    )


def _folder(module: Mapping[str, Any]) -> Path:
    return Path(module.get("__file__") or ".").parent


def _label(module: Mapping[str, Any]) -> str:
    """Its file's path within its package, so that the project may move."""
    name, file = module.get("__name__") or "__main__", module.get("__file__")
    depth = name.count(".") + 1 + ("__path__" in module)
    return "/".join(Path(file).parts[-depth:]) if file else name


def _imported(definition: Definition, module: Mapping[str, Any]) -> dict[str, Any]:
    """What a function imports from the user's other modules, by the name that it gives each."""
    found = {}
    for statement in definition.imports:
        for alias in statement.names:
            with contextlib.suppress(Exception):  # the function may never reach that import
                name = alias.name
                if isinstance(statement, ast.ImportFrom):
                    relative = "." * statement.level + (statement.module or "")
                    name = importlib.util.resolve_name(relative, module.get("__package__"))
                top = importlib.util.find_spec(name.partition(".")[0])
                assert top is not None
                place = top.origin or next(iter(top.submodule_search_locations or ()))
                if not os.path.isabs(place) or not is_users_module(top.name, place):
                    continue
                if isinstance(statement, ast.ImportFrom):
                    found[alias.asname or alias.name] = getattr(
                        __import__(name, fromlist=[alias.name]), alias.name
                    )
                else:
                    imported = importlib.import_module(name)
                    found[alias.asname or top.name] = imported if alias.asname else sys.modules[top.name]
    return found
