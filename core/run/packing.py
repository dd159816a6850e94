"""Any state as tensors and plain values, which a checkpoint holds without pickle, and back again."""

import collections
import copyreg
import enum
import functools
import io
import logging
import random
import threading
import zlib
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from types import ModuleType, SimpleNamespace
from typing import Any, TypeVar, cast

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from ..env import Env
from ..settings import Settings
from ..transition import Transition
from .user_code import is_ours, is_users_class

Record = TypeVar("Record", bound=type)
SCALARS = (type(None), bool, int, float, complex, str)
_STATELESS = (ModuleType, Env, gym.Space, torch.device, torch.dtype, np.dtype, PurePath, range, slice)
_STATELESS += (logging.Logger, io.IOBase, type(threading.Lock()), type(threading.RLock()))  # type: ignore[assignment]
_OWN_RECORDS: set[type] = {Transition}
_AS_BUILT = ("as built",)
_FACTORIES = {each.__name__: each for each in (int, float, list, set, dict, collections.deque)}
_MAPPINGS = {each.__name__: each for each in (dict, collections.OrderedDict, collections.Counter)}
_BIT_GENERATORS = {each.__name__: each for each in np.random.BitGenerator.__subclasses__()}
_SEQUENCES = {each.__name__: each for each in (tuple, set, frozenset)}


class Unsavable(Exception):
    """Its arguments are the path of a value, and what is wrong with it."""


def saved_record(cls: Record) -> Record:
    """Mark a dataclass of ours as state. Our other plain objects are built again instead."""
    _OWN_RECORDS.add(cls)
    return cls


def is_as_built(packed: Any) -> bool:
    return type(packed) is tuple and packed[:1] == _AS_BUILT


def loads_itself(value: object) -> bool:
    return hasattr(type(value), "load_state_dict") and not isinstance(value, Env)


def checksum(value: Any) -> int | None:
    """Of a plain array or tensor, to tell whether training has changed it. None for any other value."""
    if type(value) is Tensor and not value.requires_grad and value.layout is torch.strided:
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    is_plain = type(value) is np.ndarray and not value.dtype.hasobject
    return zlib.crc32(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data) if is_plain else None


def members(value: Any) -> Iterator[tuple[Any, Any]]:
    """The keys and entries that are packed with `value`."""
    if isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, list | tuple | collections.deque):
        yield from enumerate(value)
    elif _is_record(value):
        state: Any = object.__getstate__(value)
        for attributes in state if isinstance(state, tuple) else (state,):  # a tuple where it has slots
            yield from (attributes or {}).items()


class Packer:
    """What is not a plain value becomes a tuple that starts with its kind.

    Args:
        built: What stood at each path when its owner had just been built. A new owner has those too, so they
            are restored in place, and only they can be modules or optimisers.
        device: That of the run. Tensors on it follow the run to another.
    """

    def __init__(self, built: Mapping[str, Any], device: torch.device) -> None:
        self.built, self.device = built, device
        # Emitters hold many thousands of small arrays, and torch.save takes 50 µs for each tensor.
        self.arrays = bytearray()
        self.constants: list[str] = []
        """The paths of the numbers, strings and arrays that still are as they were built."""
        self.paths: dict[int, tuple[str | None, object]] = {}

    def pack(self, value: Any, path: str) -> Any:
        if type(value) in SCALARS:
            if path in self.built and type(self.built[path]) is type(value) and self.built[path] == value:
                self.constants.append(path)
            return value
        if id(value) in self.paths:
            first = self.paths[id(value)][0]
            return _AS_BUILT if first is None else ("alias", first)
        if not isinstance(value, tuple | frozenset | bytes | np.generic | enum.Enum):
            self.paths[id(value)] = path, value
        if (first := self.built.get(f"{path} checksum")) is not None and first == checksum(value):
            self.constants.append(path)
        packed = self._pack(value, path)
        if packed is _AS_BUILT:
            self.paths[id(value)] = None, value
            return packed
        return ("in place", packed) if self.built.get(path) is value else packed

    def _pack(self, value: Any, path: str) -> Any:
        match value:
            case Tensor():
                kind = "parameter" if isinstance(value, torch.nn.Parameter) else "tensor"
                return (
                    kind,
                    value.detach().clone(),
                    value.device == self.device,
                    value.is_leaf and value.requires_grad,
                )
            case np.ndarray() if not value.dtype.hasobject:
                start = len(self.arrays)
                self.arrays += np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
                return (
                    "array",
                    np.lib.format.dtype_to_descr(value.dtype),
                    value.shape,
                    start,
                    len(self.arrays),
                )
            case np.generic():
                return "scalar", self._pack(np.asarray(value), path)
            case bytes():
                return "bytes", value.hex()
            case np.random.Generator():
                return "generator", self._pack(value.bit_generator.state, f"{path}.state")
            case np.random.RandomState():
                return "random state", self._pack(value.get_state(legacy=False), f"{path}.state")
            case random.Random():
                return "python generator", value.getstate()
            case torch.Generator():
                return "torch generator", value.device.type, value.get_state()
            case enum.Enum() if is_users_class(type(value)):
                return "enum", _name_of(type(value)), value.name
            case _ if loads_itself(value):
                if type(self.built.get(path)) is not type(value):
                    raise Unsavable(path, f"is a {type(value).__name__} that was made only during training")
                return "state dict", self._pack(cast(Any, value).state_dict(), f"{path}.state_dict()")
            case list() if type(value) is list:
                return self._entries(value, path)
            case dict() if type(value) is dict and all(type(key) in SCALARS for key in value):
                return dict(zip(value, self._entries(value, path), strict=True))
            case dict():
                return self._mapping(value, path)
            case collections.deque():
                return "deque", self._entries(value, path), value.maxlen
            case tuple() if hasattr(value, "_fields"):
                return "named tuple", _name_of(type(value)), self._entries(value, path)
            case tuple():
                return "tuple", self._entries(value, path)
            case set() | frozenset():
                entries = [self.pack(each, f"{path}{{}}") for each in sorted(value, key=repr)]
                return "set" if isinstance(value, set) else "frozenset", entries
            case _ if _is_record(value) and (self.built.get(path) is value or _can_be_made(type(value))):
                names = [name for name, _ in members(value)]
                return (
                    "record",
                    _name_of(type(value)),
                    dict(zip(names, self._entries(value, path), strict=True)),
                )
            case _ if _is_stateless(value):
                first = self.built.get(path)
                if callable(first) and getattr(first, "__code__", None) != getattr(value, "__code__", None):
                    raise Unsavable(path, "is a function that was exchanged for another during training")
                return _AS_BUILT
        raise Unsavable(path, f"is a {type(value).__name__}, which cannot be stored without pickle")

    def _entries(self, value: Any, path: str) -> list[Any]:
        return [self.pack(entry, f"{path}[{key!r}]") for key, entry in members(value)]

    def _mapping(self, value: dict[Any, Any], path: str) -> Any:
        kind = type(value).__name__
        if isinstance(value, collections.defaultdict):
            kind = f"defaultdict {getattr(value.default_factory, '__name__', '')}"
        is_known = kind in _MAPPINGS or kind.partition(" ")[2] in _FACTORIES
        is_known |= type(self.built.get(path)) is type(value)
        # A nested defaultdict is made again by the factory of the one that holds it.
        is_nested = isinstance(self.built.get(path.rpartition("[")[0]), collections.defaultdict)
        if not (is_known or is_nested):
            raise Unsavable(path, f"is a {type(value).__name__} that was made only during training")
        return "mapping", kind, [self.pack(key, f"{path}{{}}") for key in value], self._entries(value, path)


class Unpacker:
    """The reverse of `Packer`. The values at the paths in `kept` stay as they were built."""

    def __init__(
        self, built: Mapping[str, Any], device: torch.device, arrays: np.ndarray, kept: set[str]
    ) -> None:
        self.built, self.device, self.arrays, self.kept = built, device, arrays, kept
        self.restored: dict[str, Any] = {}
        self._class_named = functools.cache(_class_named)

    def unpack(self, packed: Any, path: str, into: Any = None) -> Any:
        if path in self.kept and path in self.built:
            return self.restored.setdefault(path, self.built[path])
        if type(packed) is tuple and packed[:1] == ("in place",):
            packed, into = packed[1], self.built.get(path)
        self.restored[path] = value = self._unpack(packed, path, into)
        return value

    def _unpack(self, packed: Any, path: str, into: Any) -> Any:
        match packed:
            case list():
                return self._refilled(into if isinstance(into, list) else [], packed, path)
            case dict():
                return self._mapping(
                    into if isinstance(into, dict) else {}, list(packed), packed.values(), path
                )
            case ("as built",):
                return self.built.get(path)
            case "alias", first:
                return self.restored[first]
            case "tensor" | "parameter" as kind, values, follows_run, requires_grad:
                if isinstance(into, Tensor) and (into.shape, into.dtype) == (values.shape, values.dtype):
                    if not torch.equal(into.detach().cpu(), values):  # an expanded constant cannot be written
                        into.detach().copy_(values)
                    return into
                values = values.to(self.device if follows_run else "cpu", copy=True).requires_grad_(
                    requires_grad
                )
                return torch.nn.Parameter(values, requires_grad) if kind == "parameter" else values
            case "array", layout, shape, start, end:
                array = (
                    self.arrays[start:end].copy().view(np.lib.format.descr_to_dtype(layout)).reshape(shape)
                )
                if not isinstance(into, np.ndarray) or (into.shape, into.dtype) != (array.shape, array.dtype):
                    return array
                if into.flags.writeable:
                    into[...] = array
                return into
            case "scalar", array:
                return self._unpack(array, path, None)[()]
            case "bytes", digits:
                return bytes.fromhex(digits)
            case "generator", state:
                state = self._unpack(state, f"{path}.state", None)
                into = into or np.random.Generator(_BIT_GENERATORS[state["bit_generator"]](0))
                into.bit_generator.state = state
                return into
            case "random state", state:
                (into := into or np.random.RandomState(0)).set_state(
                    self._unpack(state, f"{path}.state", None)
                )
                return into
            case "python generator", state:
                (into := into or random.Random()).setstate(state)
                return into
            case "torch generator", device_type, state:
                into = into or torch.Generator("cpu" if device_type == "cpu" else self.device)
                return into.set_state(state.clone()) if into.device.type == device_type else into
            case "enum", name, member:
                return self._class_named(name, enum.Enum)[member]
            case "state dict", state:
                self.built[path].load_state_dict(self._unpack(state, f"{path}.state_dict()", None))
                return self.built[path]
            case "mapping", kind, keys, entries:
                keys = [self.unpack(key, f"{path}{{}}") for key in keys]
                return self._mapping(
                    self._new_mapping(kind, path) if into is None else into, keys, entries, path
                )
            case "deque", entries, longest:
                return self._refilled(
                    collections.deque(maxlen=longest) if into is None else into, entries, path
                )
            case "named tuple", name, entries:
                return tuple.__new__(self._class_named(name, tuple), self._refilled([], entries, path))
            case "tuple", entries:
                return tuple(self._refilled([], entries, path))
            case "set" | "frozenset" as kind, entries:
                found = _SEQUENCES[kind](self.unpack(each, f"{path}{{}}") for each in entries)
                if isinstance(into, set):
                    into.clear()
                    into.update(found)
                return into if isinstance(into, set) else found
            case "record", name, attributes:
                if into is None:
                    cls = self._class_named(name, object)
                    into = cls.__new__(cls)
                self.restored[path] = into
                for key, entry in attributes.items():
                    object.__setattr__(into, key, self.unpack(entry, f"{path}[{key!r}]"))
                return into
        return packed

    def _refilled(self, into: Any, entries: list[Any], path: str) -> Any:
        self.restored[path] = into
        into.clear()
        into.extend(self.unpack(entry, f"{path}[{index}]") for index, entry in enumerate(entries))
        return into

    def _mapping(self, into: Any, keys: list[Any], entries: Any, path: str) -> Any:
        self.restored[path] = into
        into.clear()
        for key, entry in zip(keys, entries, strict=True):
            is_nested = (
                isinstance(into, collections.defaultdict) and type(entry) is tuple and entry[0] == "mapping"
            )
            into[key] = self.unpack(entry, f"{path}[{key!r}]", into[key] if is_nested else None)
        return into

    def _new_mapping(self, kind: str, path: str) -> Any:
        if factory := _FACTORIES.get(kind.partition(" ")[2]):
            return collections.defaultdict(factory)
        return _MAPPINGS[kind]() if kind in _MAPPINGS else self.built[path].copy()


def _is_stateless(value: object) -> bool:
    """Code, handles, and parts of ours such as a context or a dataset. A new owner builds them again."""
    if is_users_class(type(value)):
        return isinstance(value, type | Env | gym.Space | Settings)
    return isinstance(value, _STATELESS) or callable(value) or is_ours(type(value).__module__)


def _is_record(value: Any) -> bool:
    """Whether its attributes are all that it holds."""
    cls = type(value)
    if cls in SCALARS or loads_itself(value) or isinstance(value, Tensor | np.ndarray | enum.Enum):
        return False
    if is_ours(cls.__module__):
        return cls in _OWN_RECORDS
    if _is_stateless(value):
        return False
    try:
        make, arguments, *_ = value.__reduce_ex__(2)
    except Exception:
        return False
    is_plain = make is copyreg.__newobj__ and len(arguments) == 1  # type: ignore[attr-defined]
    return cls is SimpleNamespace or (is_plain and not isinstance(value, list | dict))


def _can_be_made(cls: type) -> bool:
    """A file must not be able to have any library's class filled with attributes of its choosing."""
    is_plain = cls is SimpleNamespace or hasattr(cls, "_fields")
    return is_plain or is_users_class(cls) or cls in _OWN_RECORDS


def _name_of(cls: type) -> str:
    """Ours go without their module, since they may move between releases."""
    return cls.__name__ if cls in _OWN_RECORDS else f"{cls.__module__}:{cls.__qualname__}"


def _class_named(name: str, base: type) -> Any:
    """The latest class of this name among those that are loaded. Nothing is imported."""
    found: dict[int, type] = {}
    waiting = [base]
    while waiting:
        subclasses: list[type] = type.__subclasses__(waiting.pop(0))
        subclasses = [cls for cls in subclasses if id(cls) not in found]
        found |= {id(cls): cls for cls in subclasses}
        waiting += subclasses
    return [cls for cls in found.values() if _name_of(cls) == name and _can_be_made(cls)][-1]
