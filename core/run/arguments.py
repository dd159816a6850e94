"""Remembering the arguments that an object was made with, whatever its class then does with them."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Container
from typing import Any

from . import clock


class RecordsArguments:
    """Every subclass's `__init__` notes its arguments, and the outermost one then calls `_constructed`."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        owner = next(base for base in cls.__mro__ if "__init__" in vars(base))
        if owner is cls or not (issubclass(owner, RecordsArguments) or owner is object):  # it may be a mixin
            cls.__init__ = _recording(cls.__init__)  # type: ignore[method-assign]

    def passed_arguments(self, set_by_itself: Container[str] = ()) -> dict[str, Any]:
        """The arguments by name, and any public attribute that was set from outside afterwards."""
        passed, at_first = vars(self).get("_arguments", ({}, {}))
        if at_first is None:  # it is still being constructed
            return dict(passed)
        later = {name: value for name, value in _public(self).items() if name not in set_by_itself}
        return {
            **passed,
            **{name: value for name, value in later.items() if at_first.get(name, self) is not value},
        }

    def identifying_values(self) -> Any:
        """For one of ours: data that decide its results, and that its settings do not record."""
        return None

    def _until_constructed(self, context: contextlib.AbstractContextManager[None]) -> None:
        """Enter `context`, and leave it when the outermost constructor ends."""
        vars(self)["_construction"].enter_context(context)

    def _constructed(self, seconds: float) -> None:
        """`seconds` is how long the constructors took."""


def _recording(init: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(init)
    def recording(self: RecordsArguments, *positional: Any, **named: Any) -> None:
        if "_arguments" in vars(self):  # a subclass's constructor has called this one
            return init(self, *positional, **named)
        started = clock.now()
        passed: dict[str, Any] = {}
        bound = inspect.signature(init).bind_partial(self, *positional, **named)
        for name, value in list(bound.arguments.items())[1:]:
            is_collected = bound.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            passed |= value if is_collected else {name: value}
        vars(self)["_arguments"] = passed, None
        with contextlib.ExitStack() as vars(self)["_construction"]:
            init(self, *positional, **named)
        del vars(self)["_construction"]
        vars(self)["_arguments"] = passed, _public(self)
        return self._constructed(clock.now() - started)

    return recording


def _public(owner: object) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(owner).items()
        if name[0] != "_" and name not in ("training", "is_bound")
    }
