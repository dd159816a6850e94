"""The `info` of each step in replay, for goal functions that read it."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from ..env import Infos

_ARRAY = "__array__"


class InfoRing:
    """Python objects on the host, each under the serial number of its transition."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._infos: dict[int, Mapping[str, Any]] = {}

    def add(self, first_serial: int, infos: Infos) -> None:
        for serial, info in enumerate(infos, first_serial):
            self._infos.pop(serial - self._capacity, None)
            self._infos[serial] = info

    def get(self, serials: list[int]) -> list[Mapping[str, Any] | None]:
        """None for a step whose info was not in the checkpoint that the run was resumed from."""
        return [self._infos.get(serial) for serial in serials]

    def state_dict(self) -> dict[int, Any]:
        """Those infos that hold nothing but numbers, texts, arrays and containers of them."""
        state = {}
        for serial, info in self._infos.items():
            with contextlib.suppress(TypeError):
                state[serial] = _plain(info)
        return state

    def load_state_dict(self, state: Mapping[int, Any]) -> None:
        self._infos = {serial: _restored(info) for serial, info in state.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
        return {_ARRAY: (value.tolist(), value.dtype.str, isinstance(value, np.generic))}
    if isinstance(value, Mapping):
        return {_plain(key): _plain(each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    if value is None or type(value) in (bool, int, float, str, Tensor):
        return value
    raise TypeError(f"A checkpoint cannot hold a {type(value).__name__}.")


def _restored(value: Any) -> Any:
    if isinstance(value, dict) and _ARRAY in value:
        values, dtype, is_scalar = value[_ARRAY]
        return np.array(values, dtype)[() if is_scalar else ...]
    if isinstance(value, dict):
        return {key: _restored(each) for key, each in value.items()}
    return type(value)(map(_restored, value)) if isinstance(value, list | tuple) else value
