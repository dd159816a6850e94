"""Saving and restoring whatever an object holds, so that no algorithm or reward lists its own parts.

A state has `parts`, the attributes that are tensors or load themselves; `generators`; and `values`, packed
with their `arrays`. Values are all else that the user's code keeps, on the owner or on a module within it.
"""

import collections
import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ..errors import ConfigError
from .definitions import nested_instructions
from .packing import SCALARS, Packer, Unpacker, Unsavable, checksum, is_as_built, loads_itself, members
from .user_code import is_users_class

_BUILT = "_as_built"
_NEVER_SAVED = {*vars(nn.Module()), _BUILT, "_arguments", "config", "is_bound"}
_CPU = torch.device("cpu")


class Stateful:
    """A part of a search. All its attributes are saved, but for `config` and our own private ones."""

    unsaved: ClassVar[tuple[str, ...]] = ()
    """Attributes that checkpoints leave out."""

    def state_dict(self) -> dict[str, Any]:
        return save_state(self)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        load_state(self, state)


def mark_as_built(owner: object) -> None:
    """Note what a new owner holds. When a run resumes, those objects are refilled rather than replaced."""
    built: dict[str, Any] = {}

    def note(value: Any, path: str, within: tuple[int, ...]) -> None:
        built[path] = value
        if isinstance(value, nn.Module):
            built.update(value.named_modules(prefix=path), **dict(value.named_parameters(prefix=path)))
        elif id(value) not in within:
            for key, entry in members(value):
                note(entry, f"{path}[{key!r}]", (*within, id(value)))

    for prefix, holder in _holders(owner):
        for name, value in _values(holder).items():
            note(value, prefix + name, (id(owner),))
    # A buffer is part of its network, and may have been drawn at random.
    buffers = {
        id(each) for _, holder in _holders(owner) for each in vars(holder).get("_buffers", {}).values()
    }
    built |= {
        f"{path} checksum": checksum(value)
        for path, value in built.items()
        if isinstance(value, Tensor | np.ndarray) and id(value) not in buffers
    }
    for path, value in _parts(owner):
        note(value, path, (id(value),))
    vars(owner)[_BUILT] = built


def save_state(owner: object, device: torch.device = _CPU) -> dict[str, Any]:
    """Refuses, by name, an attribute that could not be restored."""
    built = vars(owner).get(_BUILT, {})
    packer = Packer(built, device)
    # A reference to the owner or to one of its parts is no state of whatever holds it.
    packer.paths |= {id(each): (None, each) for each in (owner, *_loading_parts(owner).values())}
    values = {}
    try:
        for prefix, holder in _holders(owner):
            _require_built_layers(holder, prefix, built)
            for name, value in _values(holder).items():
                try:
                    values[prefix + name] = packer.pack(value, prefix + name)
                except Unsavable:
                    if not _saves_itself(holder):
                        raise
        parts = {
            name: part if isinstance(part, Tensor) else _storable(part.state_dict(), name, packer)
            for name, part in _parts(owner)
            if name not in values
        }
    except Unsavable as error:
        path, fault = error.args
        attribute = path.partition("[")[0].rpartition(".")[2]
        raise ConfigError(
            f"A checkpoint cannot hold {path.removeprefix('objective.')}, which {fault}. Create modules and "
            "optimisers in build() or bind(), and give any other object state_dict and load_state_dict. "
            f"If training does not depend on it, add `unsaved = ({attribute!r},)` to the class."
        ) from None
    return {
        "parts": parts,
        "generators": {
            name: (each.device.type, each.get_state()) for name, each in generators(owner).items()
        },
        "values": values,
        "arrays": torch.from_numpy(np.frombuffer(packer.arrays, np.uint8)),
        "constants": packer.constants,
    }


def load_state(
    owner: object, state: Mapping[str, Any], device: torch.device = _CPU, *, new_constants: bool = False
) -> bool:
    """Restore in place. False if the generators were saved on another kind of device, and so left alone.

    With `new_constants`, numbers, strings and arrays that training never changed keep their present values.
    """
    values, arrays = state.get("values", {}), state.get("arrays", torch.zeros(0)).numpy()
    kept = set(state.get("constants", ()) if new_constants else ())
    unpacker = Unpacker(vars(owner).get(_BUILT, {}), device, arrays, kept)
    holders = dict(_holders(owner))
    for path, packed in values.items():
        prefix, dot, name = path.rpartition(".")
        if not is_as_built(packed):
            setattr(holders[prefix + dot], name, unpacker.unpack(packed, path))
    for name, part in _parts(owner):
        if name in values:
            continue
        if isinstance(part, Tensor):
            part.detach().copy_(state["parts"][name])
        else:
            part.load_state_dict(_restored(state["parts"][name], name, unpacker))
    restored = True
    for name, generator in generators(owner).items():
        if name in state.get("generators", ()):
            device_type, saved = state["generators"][name]
            if device_type == generator.device.type:
                generator.set_state(saved)
            else:
                restored = False
    return restored


def generators(owner: object) -> dict[str, torch.Generator]:
    """The generators of `owner` and of the modules that it holds, at any depth."""
    return {
        prefix + name: value
        for prefix, holder in _holders(owner)
        for name, value in vars(holder).items()
        if isinstance(value, torch.Generator)
    }


def _loading_parts(owner: object) -> dict[str, Any]:
    unsaved = getattr(owner, "unsaved", ())
    # An environment is saved by the collector that steps it.
    return {name: value for name, value in vars(owner).items() if loads_itself(value) and name not in unsaved}


def _parts(owner: object) -> Iterator[tuple[str, Any]]:
    yield from _loading_parts(owner).items()
    for name, value in vars(owner).items():
        if isinstance(value, Tensor) and name not in getattr(owner, "unsaved", ()):
            yield name, value


def _holders(owner: object) -> Iterator[tuple[str, object]]:
    """The owner and the modules within it, each after the path that leads to its attributes."""
    yield "", owner
    for name, part in _loading_parts(owner).items():
        if isinstance(part, nn.Module):
            yield from ((f"{path}.", module) for path, module in part.named_modules(prefix=name))


def _values(holder: object) -> dict[str, Any]:
    """The attributes of `holder` that no `state_dict` covers, and that its own classes do not rebuild."""
    cls: type = type(holder)
    attributes = dict(vars(holder))
    names = {name for name in attributes if name[0] != "_"} if isinstance(holder, Stateful) else set()
    if is_users_class(cls):
        names |= attributes.keys() - (_assigned(cls, by_user=False) - _assigned(cls, by_user=True))
        for base in filter(is_users_class, cls.__mro__):
            for name, value in vars(base).items():  # a container on the class may be filled through `self`
                if isinstance(value, list | dict | set | collections.deque | np.ndarray) and name[:2] != "__":
                    names.add(name)
                    attributes.setdefault(name, value)
        if isinstance(holder, nn.Module):  # buffers may grow, or be left out of the module's own state
            attributes |= holder._buffers
            names |= holder._buffers.keys()
    names -= _NEVER_SAVED | {*getattr(holder, "unsaved", ())}
    if not isinstance(holder, nn.Module):
        names -= _loading_parts(holder).keys()
    return {name: value for name, value in attributes.items() if name in names}


@functools.cache
def _assigned(cls: type, *, by_user: bool) -> frozenset[str]:
    """The attributes that the methods of the user's classes assign, or those of the libraries' classes."""
    return frozenset(
        instruction.argval
        for base in cls.__mro__
        if is_users_class(base) == by_user
        for method in vars(base).values()
        if isinstance(function := getattr(method, "__wrapped__", method), FunctionType)
        for instruction in nested_instructions(function.__code__)
        if instruction.opname == "STORE_ATTR"
    )


def _require_built_layers(holder: object, prefix: str, built: Mapping[str, Any]) -> None:
    """A layer or an optimiser that appears during training has nothing to be loaded into."""
    if not built or not (is_users_class(type(holder)) or isinstance(holder, nn.ModuleList | nn.ModuleDict)):
        return
    found = _loading_parts(holder)
    if isinstance(holder, nn.Module):
        found = dict(holder.named_children()) | dict(holder.named_parameters(recurse=False))
    for name, part in found.items():
        if built.get(prefix + name) is None:
            raise Unsavable(prefix + name, f"is a {type(part).__name__} that was made only during training")


def _saves_itself(holder: object) -> bool:
    cls = type(holder)
    return any(
        vars(base).keys() & {"get_extra_state", "state_dict"} for base in cls.__mro__ if is_users_class(base)
    )


def _storable(state: Any, path: str, packer: Packer) -> Any:
    """A user's `state_dict` may hold arrays or objects, which torch would pickle and then refuse to read."""
    if type(state) in SCALARS or isinstance(state, Tensor | torch.Size | torch.dtype):
        return state
    if type(state) in (dict, collections.OrderedDict) and all(type(key) in SCALARS for key in state):
        if state.keys() >= {"values", "arrays", "constants"}:
            return state
        return _with_entries(state, lambda key, each: _storable(each, f"{path}.{key}", packer))
    if type(state) in (list, tuple):
        return type(state)(_storable(each, f"{path}.{index}", packer) for index, each in enumerate(state))
    return {"packed value": packer.pack(state, path)}


def _restored(state: Any, path: str, unpacker: Unpacker) -> Any:
    if isinstance(state, dict):
        if "packed value" in state:
            return unpacker.unpack(state["packed value"], path)
        return _with_entries(state, lambda key, each: _restored(each, f"{path}.{key}", unpacker))
    if type(state) in (list, tuple):
        return type(state)(_restored(each, f"{path}.{index}", unpacker) for index, each in enumerate(state))
    return state


def _with_entries(state: dict[Any, Any], change: Callable[[Any, Any], Any]) -> dict[Any, Any]:
    changed = copy.copy(state)  # which keeps the versions that torch hangs on a module's state
    for key, each in state.items():
        changed[key] = change(key, each)
    return changed
