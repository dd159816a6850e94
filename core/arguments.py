"""Remembering the arguments that an object was made with, whatever its class then does with them."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from . import clock


class RecordsArguments:
    """Every subclass's `__init__` notes its arguments, and the outermost one then calls `_constructed`."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "__init__" in vars(cls):
            cls.__init__ = _recording(cls.__init__)  # type: ignore[method-assign]

    def passed_arguments(self) -> dict[str, Any]:
        """The arguments by name, and any public attribute that was set from outside afterwards."""
        passed, at_first = vars(self).get("_arguments", ({}, {}))
        if at_first is None:  # it is still being constructed
            return dict(passed)
        set_later = {
            name: value for name, value in _public(self).items() if at_first.get(name, self) is not value
        }
        return passed | set_later

    def identifying_values(self) -> Any:
        """For one of ours: data that decide its results, and that its settings do not record."""
        return None

    def _constructed(self, seconds: float) -> None:
        """`seconds` is how long the constructors took."""


def _recording(init: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(init)
    def recording(self: RecordsArguments, *positional: Any, **named: Any) -> None:
        if "_arguments" in vars(self):  # a subclass's constructor has called this one
            return init(self, *positional, **named)
        started, passed = clock.now(), {}
        bound = inspect.signature(init).bind_partial(self, *positional, **named)
        for name, value in list(bound.arguments.items())[1:]:
            is_collected = bound.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            passed |= value if is_collected else {name: value}
        vars(self)["_arguments"] = passed, None
        init(self, *positional, **named)
        vars(self)["_arguments"] = passed, _public(self)
        return self._constructed(clock.now() - started)

    return recording


def _public(owner: object) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(owner).items()
        if name[0] != "_" and name not in ("training", "is_bound")
    }
