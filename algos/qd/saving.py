"""A search's state as plain values and one tensor of bytes, which a checkpoint holds without pickle."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import torch

Record = TypeVar("Record", bound=type)
_RECORDS: dict[str, type] = {}


def saved_record(cls: Record) -> Record:
    """Let instances of a dataclass be part of a search's state."""
    _RECORDS[cls.__name__] = cls
    return cls


class Stateful:
    """Saves every attribute but `config` and those that start with an underscore, under its name."""

    def state_dict(self) -> dict[str, Any]:
        # Emitters hold many thousands of small arrays, and torch.save takes 50 µs for each tensor.
        data = bytearray()
        values = _pack({name: part for name, part in self._saved().items() if not _loads_itself(part)}, data)
        parts = {name: part.state_dict() for name, part in self._saved().items() if _loads_itself(part)}
        return {"values": values, "arrays": torch.from_numpy(np.frombuffer(data, np.uint8)), "parts": parts}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        values = _unpack(state["values"], state["arrays"].numpy())
        for name, part in self._saved().items():
            if _loads_itself(part):
                part.load_state_dict(state["parts"][name])
            else:
                setattr(self, name, values[name])

    def _saved(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if name != "config" and name[0] != "_"}


def _loads_itself(part: object) -> bool:
    return hasattr(part, "load_state_dict")


def _pack(value: Any, data: bytearray) -> Any:
    """What is not a plain value becomes a tuple that starts with its kind."""
    if isinstance(value, np.ndarray):
        start = len(data)
        data += np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
        return "array", value.dtype.str, value.shape, start, len(data)
    if isinstance(value, np.random.Generator):
        return "generator", value.bit_generator.state
    if dataclasses.is_dataclass(value):
        return "record", type(value).__name__, _pack(vars(value), data)
    if isinstance(value, dict):
        return {key: _pack(entry, data) for key, entry in value.items()}
    if isinstance(value, list):
        return [_pack(entry, data) for entry in value]
    return value.item() if isinstance(value, np.generic) else value


def _unpack(value: Any, data: np.ndarray) -> Any:
    match value:
        case tuple(("array", dtype, shape, start, end)):
            return data[start:end].copy().view(dtype).reshape(shape)
        case tuple(("generator", state)):
            generator = np.random.default_rng(0)
            generator.bit_generator.state = state
            return generator
        case tuple(("record", name, fields)):
            return _RECORDS[name](**_unpack(fields, data))
        case dict():
            return {key: _unpack(entry, data) for key, entry in value.items()}
        case list():
            return [_unpack(entry, data) for entry in value]
    return value
