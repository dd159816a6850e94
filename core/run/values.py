"""Describing any value in YAML's types, so that a run can record its arguments and notice a change."""

import contextlib
import enum
import functools
import hashlib
import json
import logging
import os
import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec, load_env_creator
from torch import nn

from .arguments import RecordsArguments
from .definitions import definition_of
from .digests import digest_of
from .user_code import is_ours, is_users_class

_LONGEST_SHOWN = 200  # characters; a longer value is recorded as its digest
_MOST_KEYS_SHOWN = 32
_DEEPEST = 40
_MODULE_INTERNALS = frozenset(vars(nn.Module()))


class ValueDescriber(ABC):
    """Code and strings may lead on to more code and to files, which a subclass follows."""

    def __init__(self, trained: Iterable[Any] = ()) -> None:
        """`trained` holds the networks whose weights come from the checkpoint."""
        self._trained: set[int] = set()
        self._note_trained(list(trained))
        self._project = ""
        """The project of the variable being described. Paths are taken from there, so that it may move."""
        self._open: list[int] = []
        self._handles = 0

    def describe(self, value: Any, key: str = "") -> Any:
        """`key` is the name that the value was given under."""
        if value is None or type(value) in (bool, int, float):
            return value if value == value else "nan"
        if id(value) in self._open or len(self._open) > _DEEPEST:
            return "..."
        self._open.append(id(value))
        try:
            described = self._describe(value, key)
        finally:
            self._open.pop()
        is_shown_by_key = isinstance(described, dict) and len(described) <= _MOST_KEYS_SHOWN
        if not is_shown_by_key and len(json.dumps(described)) > _LONGEST_SHOWN:
            return f"<{type(value).__name__} {digest_of(described)}>"
        return described

    @abstractmethod
    def _code(self, code: type | FunctionType | ModuleType) -> str:
        """Take note of a class, a function or a module, and return its name."""

    @abstractmethod
    def _add_named(self, text: str, key: str = "") -> None:
        """Take note of whatever a string names."""

    def _note_trained(self, values: Any) -> None:
        networks = [each for each in _leaves(values) if isinstance(each, nn.Module)]
        self._trained |= {id(part) for network in networks for part in network.modules()}

    def _describe(self, value: Any, key: str) -> Any:
        if isinstance(value, enum.Enum | Mapping | Sequence):  # the user's may have methods
            self._code(type(value))
        match value:
            case enum.Enum():
                return [value.name, self.describe(value.value)]
            case str() | os.PathLike():
                self._add_named(str(value), key)
                return f"{value}{os.sep}".removeprefix(self._project) if self._project else str(value)
            case bytes() | bytearray():
                return f"<bytes {hashlib.sha256(value).hexdigest()[:16]}>"
            case np.generic():
                return self.describe(value.item()) if value.dtype.kind in "biuf" else str(value)
            case np.ndarray() | torch.Tensor():
                return self._array(value)
            case Mapping():
                return {
                    str(self.describe(name)): self.describe(each, str(name)) for name, each in value.items()
                }
            case list() | tuple():
                return [self.describe(each, key) for each in value]
            case set() | frozenset():
                return sorted(json.dumps(self.describe(each)) for each in value)
            case type() | FunctionType() | ModuleType():
                return self._code(value)
            case MethodType():
                return [self.describe(value.__func__), self.describe(value.__self__)]
            case functools.partial():
                return self.describe({"partial of": [value.func, *value.args], **value.keywords})
            case property():
                return [self.describe(each) for each in (value.fget, value.fset)]
            case EnvSpec():
                creator: Any = value.entry_point
                with contextlib.suppress(Exception):  # `make` explains an entry point that cannot be loaded
                    creator = load_env_creator(creator) if isinstance(creator, str) else creator
                return self.describe(
                    [creator, value.kwargs, value.max_episode_steps, value.additional_wrappers]
                )
        name, contents = self._code(type(value)), self._contents(value)
        return {"class": name, **contents} if isinstance(contents, dict) else [name, contents]

    def _contents(self, value: Any) -> Any:
        attributes = getattr(value, "__dict__", {})
        match value:
            case np.random.Generator():  # its state moves on, and an unseeded one has 128 bits of entropy
                seed = getattr(value.bit_generator.seed_seq, "entropy", None)
                return seed if isinstance(seed, int) and seed < 2**64 else None
            case np.random.RandomState() | random.Random() | torch.Generator() | logging.Logger():
                return None
            case gym.Space():
                return [repr(value), self.describe([attributes.get("low"), attributes.get("high")])]
            case staticmethod() | classmethod():
                return self.describe(value.__func__)
            case functools.cached_property():
                return self.describe(value.func)
            case _ if "__wrapped__" in attributes:  # numba's dispatchers, and cached functions
                return self.describe(attributes["__wrapped__"])
            case RecordsArguments():
                return self._contents_of_reward(value)
            case nn.Module():
                return self._contents_of_network(value)
            case _ if type(value).__module__.startswith("pandas") and hasattr(value, "to_dict"):
                return self.describe([value.to_numpy(), *(axis.to_numpy() for axis in value.axes)])
        try:  # what pickle would store, though nothing is pickled
            recipe = value.__reduce_ex__(2)
        except Exception:
            self._handles += 1
            return self.describe(attributes) if is_users_class(type(value)) else None
        if isinstance(recipe, str):
            return recipe
        handles = self._handles
        contents = self.describe([*recipe[1:3], *(list(items) for items in recipe[3:5] if items is not None)])
        # A library's object with a file or a lock in it, such as a logger, is a connection and not a value.
        is_value = self._handles == handles or is_users_class(type(value)) or is_ours(type(value).__module__)
        return contents if is_value or isinstance(value, SimpleNamespace) else None

    def _contents_of_reward(self, reward: RecordsArguments) -> Any:
        if is_users_class(type(reward)):
            methods = [
                each for cls in type(reward).__mro__ if is_users_class(cls) for each in vars(cls).items()
            ]
            if any(name in ("update", "fit", "absorb") for name, _ in methods):
                self._note_trained([reward, reward.passed_arguments()])
            # One that an earlier agent has used also holds what `bind` gave it.
            binds = [each for name, each in methods if name == "bind" and getattr(reward, "is_bound", False)]
            bound = {each[-1] for bind in binds for each in definition_of(bind).changes}
            return self.describe(reward.passed_arguments(bound))
        # Ours record their own settings, and know which of their files may move or grow.
        parts = [each for each in _leaves(reward.passed_arguments()) if callable(each)]
        return self.describe([*parts, reward.identifying_values()])

    def _contents_of_network(self, network: nn.Module) -> Any:
        """Trained weights start at random and come from the checkpoint, so only their shapes count."""
        is_trained = id(network) in self._trained
        tensors = [*network.named_parameters(recurse=False), *network.named_buffers(recurse=False)]
        shapes = [
            [name, list(each.shape) if is_trained else each, each.requires_grad]
            for name, each in tensors
            if not nn.parameter.is_lazy(each)
        ]
        own = {name: each for name, each in vars(network).items() if name not in _MODULE_INTERNALS}
        if is_users_class(type(network)):
            own = {
                name: each.shape if is_trained and torch.is_tensor(each) else each
                for name, each in own.items()
            }
        else:
            own = {
                name: each for name, each in own.items() if name[0] != "_" and isinstance(each, int | float)
            }
            own["repr"] = network.extra_repr()
        return self.describe({**own, **dict(network.named_children()), "own tensors": shapes})

    def _array(self, values: np.ndarray | torch.Tensor) -> Any:
        if isinstance(values, torch.Tensor):
            values = (
                (values.float() if values.dtype == torch.bfloat16 else values).to_dense().numpy(force=True)
            )
        if values.size <= 16 or values.dtype.hasobject:
            return self.describe(values.tolist())
        digest = hashlib.sha256(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data).hexdigest()[:16]
        return f"<{values.dtype} array of shape {values.shape} {digest}>"


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        value = list(value.values())
    is_nested = isinstance(value, Sequence) and not isinstance(value, str | bytes)
    return [leaf for each in value for leaf in _leaves(each)] if is_nested else [value]
