"""The code and constants that numba would compile into a user's kernel.

numba copies the values of globals into machine code, and then remembers that code by the function alone.
So a kernel is identified here by those values, wherever they came from: a module, a file or a notebook.
"""

import collections
import contextlib
import enum
import hashlib
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.core.typing.templates import builtin_registry

from ...core.run.definitions import nested_instructions

_COMPILERS_OWN = {"numba", "numba_cuda", "numpy", "llvmlite"}


class UserCode:
    """All that `functions` reach. Of `params`, only the names of the fields are compiled in."""

    def __init__(self, *functions: Any, params: Any) -> None:
        self._overloads = collections.defaultdict(list)
        for template in builtin_registry.functions:
            if hasattr(template, "_overload_func"):
                self._overloads[id(template.key)].append(template)
        self._order: dict[Any, int] = {}
        self._templates: list[Any] = []
        self._dispatchers: list[Any] = []
        description = self._describe(functions), _field_names(params)
        self.digest = hashlib.sha256(repr(description).encode()).hexdigest()

    @contextlib.contextmanager
    def compiling(self, *, boundscheck: bool) -> Iterator[None]:
        """Within this, numba compiles every helper again. They do not inherit `boundscheck` by themselves."""
        options = [template._jit_options for template in self._templates]
        for template in self._templates:
            template._impl_cache.clear()
            template._jit_options = template._jit_options | ({"boundscheck": True} if boundscheck else {})
        try:
            for dispatcher in self._dispatchers if boundscheck else ():
                dispatcher.targetoptions["boundscheck"] = True
                dispatcher.recompile()
            yield
        finally:
            for template, own_options in zip(self._templates, options, strict=True):
                template._impl_cache.clear()
                template._jit_options = own_options

    def _describe(self, value: Any, names: tuple[str, ...] = ()) -> Any:
        """`names` are the attributes that the code may read from a module."""
        if isinstance(value, np.ndarray):
            return value.dtype, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, np.generic):  # its repr may be rounded
            return value.dtype, value.tobytes()
        if isinstance(value, tuple | list):
            return getattr(value, "_fields", ()), [self._describe(each, names) for each in value]
        if isinstance(value, frozenset):
            return sorted(map(repr, value))
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, value.co_varnames, self._describe(value.co_consts)
        if isinstance(value, ModuleType):
            return self._describe_module(value, names)
        if isinstance(value, type):
            members = list(value) if issubclass(value, enum.Enum) else []
            return value.__qualname__, _field_names(value), getattr(value, "_field_defaults", {}), members
        return self._describe_function(value) if callable(value) else value

    def _describe_module(self, module: ModuleType, names: tuple[str, ...]) -> Any:
        if _is_compilers_own(module.__name__) or not self._is_new((module, names)):
            return module.__name__
        return {name: self._describe(vars(module)[name], names) for name in names if name in vars(module)}

    def _describe_function(self, function: Any) -> Any:
        if not self._is_new(function):
            return self._order[function]
        if isinstance(function, Dispatcher):
            options = {key: value for key, value in function.targetoptions.items() if key != "boundscheck"}
            description = self._describe(function.py_func), options, function.locals
            self._dispatchers.append(function)  # after those that it calls
            return description
        if not isinstance(function, FunctionType):  # numba's other decorators keep what they wrap
            wrapped = getattr(function, "_defn", None) or getattr(function, "_dispatcher", None)
            return getattr(function, "__name__", function), self._describe(
                getattr(wrapped, "py_func", wrapped)
            )
        if _is_compilers_own(function.__module__):
            return function.__module__, function.__qualname__

        templates = self._overloads[id(function)]
        self._templates += templates
        instructions = list(nested_instructions(function.__code__))
        names = tuple(each.argval for each in instructions if each.opname in ("LOAD_ATTR", "LOAD_METHOD"))
        read = [
            function.__globals__.get(each.argval) for each in instructions if each.opname == "LOAD_GLOBAL"
        ]
        read += [cell.cell_contents for cell in function.__closure__ or ()]
        read += [template._overload_func for template in templates]
        description = self._describe([function.__code__, function.__defaults__, *read], names)
        return description, [template._jit_options for template in templates]

    def _is_new(self, key: Any) -> bool:
        is_new = key not in self._order
        self._order.setdefault(key, len(self._order))
        return is_new


def _is_compilers_own(module: str | None) -> bool:
    return str(module).partition(".")[0] in _COMPILERS_OWN


def _field_names(value: Any) -> Any:
    parts = value if isinstance(value, tuple) else ()
    return getattr(value, "_fields", ()), [_field_names(part) for part in parts]
