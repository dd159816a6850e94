"""The values that a level's code can reach, so that a change in any of them can be noticed."""

import collections
import functools
import hashlib
import pickle
import random
import sys
from collections.abc import Iterable, Iterator, Mapping
from io import IOBase
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from ...core.run.definitions import nested_instructions
from .rules import NotNative

_FRAMEWORKS = {"scoutrl", "gymnasium", "minigrid"}
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, np.generic)
_PICKLED = (random.Random, np.random.Generator, np.random.RandomState, bytearray)


class Snapshot:
    """A digest for each named value, and for each global that the user's code among them reads.

    `own` are classes and functions of the user's, whose packages are followed even if they are installed.
    """

    def __init__(self, values: Mapping[str, Any], own: Iterable[Any]) -> None:
        packages = {_package(getattr(each, "__module__", "")) for each in own}
        self._own_packages = packages - _FRAMEWORKS - sys.stdlib_module_names
        self._waiting = collections.deque(values.items())
        self._seen: dict[int, Any] = {}
        self.classes: list[type] = []
        """The user's classes that were reached."""
        self.digests: dict[str, bytes] = {}
        while self._waiting:
            name, value = self._waiting.popleft()
            if name not in self.digests:
                self.digests[name] = self._digest(name, value)

    def first_difference(self, other: "Snapshot") -> str | None:
        names = (*self.digests, *other.digests)
        return next((name for name in names if self.digests.get(name) != other.digests.get(name)), None)

    def _digest(self, name: str, root: Any) -> bytes:
        digest, stack = hashlib.sha256(), [root]
        while stack:  # rooms and mazes link to each other more deeply than recursion could follow
            value = stack.pop()
            if isinstance(value, _PLAIN):
                digest.update(f"{value!r},".encode())
            elif isinstance(value, tuple):
                stack += [len(value), *value]
            elif id(value) not in self._seen:
                self._seen[id(value)] = value
                if isinstance(value, Iterator) and not isinstance(value, IOBase):
                    raise NotNative(f"it keeps state between episodes in {name}")
                stack += [type(value).__name__, *self._parts(value)]
        return digest.digest()

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, torch.Tensor):
            value = value.numpy(force=True)
        if isinstance(value, np.ndarray):
            return list(value.flat) if value.dtype == object else [hashlib.sha256(value.tobytes()).digest()]
        if isinstance(value, _PICKLED) and not isinstance(value, random.SystemRandom):
            return [pickle.dumps(value)]
        if isinstance(value, dict):
            return list(value.items())
        if isinstance(value, list | set | frozenset | collections.deque):
            return list(value)
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, FunctionType):
            return self._function_parts(value) if self._is_users(value.__module__) else [value.__qualname__]
        if isinstance(value, type):
            return self._class_parts(value)
        kind = type(value)
        is_minigrids = _package(kind.__module__) == "minigrid" and not isinstance(value, gym.Space)
        if is_minigrids or isinstance(value, SimpleNamespace) or self._is_users(kind.__module__):
            slots = [getattr(value, name, None) for name in getattr(kind, "__slots__", ())]
            return [kind, *getattr(value, "__dict__", {}).items(), *slots]
        return []

    def _class_parts(self, kind: type) -> list[Any]:
        if self._is_users(kind.__module__):
            self.classes.append(kind)
            members = vars(kind).items()
            self._waiting += [(f"{kind.__name__}.{name}", each) for name, each in members if _is_state(name)]
        return [kind.__qualname__, *kind.__bases__]

    def _function_parts(self, function: FunctionType) -> list[Any]:
        instructions = list(nested_instructions(function.__code__))
        attributes = {each.argval for each in instructions if each.opname.endswith(("_ATTR", "_METHOD"))}
        for name in (each.argval for each in instructions if each.opname.endswith("_GLOBAL")):
            value = function.__globals__.get(name)
            if not isinstance(value, ModuleType):
                self._waiting.append((f"{function.__module__}.{name}", value))
            elif self._is_users(value.__name__):
                used = sorted(attributes & vars(value).keys())
                self._waiting += [(f"{value.__name__}.{each}", vars(value)[each]) for each in used]
        closed_over = [_contents(cell) for cell in function.__closure__ or ()]
        return [
            function.__qualname__,
            function.__defaults__,
            function.__kwdefaults__,
            vars(function),
            *closed_over,
        ]

    def _is_users(self, module: str | None) -> bool:
        package = _package(module)
        if str(module).startswith("minigrid.envs."):  # people add their levels to a copy of that package
            return True
        if package in _FRAMEWORKS or package in sys.stdlib_module_names:
            return False
        file = str(getattr(sys.modules.get(package), "__file__", ""))
        return package in self._own_packages or not ("site-packages" in file or "dist-packages" in file)


def _package(module: str | None) -> str:
    return str(module).partition(".")[0]


def _is_state(name: str) -> bool:
    return name not in ("__slotnames__", "__annotations__")  # Python adds these when they are first needed


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has no value yet
        return None
