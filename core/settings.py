"""Typed, checked settings that remember which of them the user chose."""

import ast
import dataclasses
import inspect
import itertools
import math
import numbers
import textwrap
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias

from .errors import ConfigError, did_you_mean


@dataclass(frozen=True)
class Range:
    low: float = -math.inf
    high: float = math.inf
    above_low: bool = False
    """Whether `low` itself is excluded."""

    def __contains__(self, value: float) -> bool:
        return (value > self.low if self.above_low else value >= self.low) and value <= self.high

    def __str__(self) -> str:
        lower = f"{'above' if self.above_low else 'at least'} {self.low:,}"
        return lower if self.high == math.inf else f"{lower} and at most {self.high:,}"


Count: TypeAlias = Annotated[int, Range(1)]
Whole: TypeAlias = Annotated[int, Range(0)]
Threads: TypeAlias = Annotated[int, Range(1, 1024)]
Positive: TypeAlias = Annotated[float, Range(0, above_low=True)]
NonNegative: TypeAlias = Annotated[float, Range(0)]
Fraction: TypeAlias = Annotated[float, Range(0, 1)]
PositiveFraction: TypeAlias = Annotated[float, Range(0, 1, above_low=True)]
Widths: TypeAlias = tuple[Annotated[int, Range(1, 16_384)], ...]


def checked(name: str, value: Any, kind: Any) -> Any:
    """`value` as the annotated type `kind`, so that 1e6 becomes an int and a list a tuple."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Annotated:
        value = checked(name, value, arguments[0])
        if value not in arguments[1]:
            raise ConfigError(f"{name} must be {arguments[1]}, got {value}.")
        return value
    if origin is Literal:
        if value not in arguments:
            choices, hint = ", ".join(arguments), did_you_mean(str(value), arguments)
            raise ConfigError(f"{name} must be one of {choices}; got {value!r}.{hint}")
        return value
    if origin is tuple:
        if arguments[0] is str and isinstance(value, Sequence):
            return (value,) if isinstance(value, str) else tuple(map(str, value))
        if isinstance(value, str) or not isinstance(value, Sequence) or not value:
            raise ConfigError(f"{name} must be a list with at least one entry, like [64,64]; got {value!r}.")
        return tuple(checked(f"each entry of {name}", entry, arguments[0]) for entry in value)
    if kind in (int, float):
        return _number(name, value, kind)
    if kind is bool and not isinstance(value, bool):
        raise ConfigError(f"{name} must be true or false, got {value!r}.")
    return value


def _number(name: str, value: Any, kind: type) -> Any:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not abs(float(value)) < math.inf:
        raise ConfigError(f"{name} must be a finite number, got {value!r}.")
    if kind is int and value != math.floor(value):
        raise ConfigError(f"{name} must be a whole number, got {value}.")
    return kind(value)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Base of every algorithm's `Config`. A field that was passed beats a preset, whatever its value."""

    execution_only: ClassVar[tuple[str, ...]] = ()
    """Fields that change how the work is done but not what is learned; a run may resume with others."""

    when_absent: ClassVar[Mapping[str, Any]] = {}
    """What runs that were stored before a field existed were trained with, where that is not its default."""

    prefix: ClassVar[str] = "algo."
    """What comes before a field's name on the command line."""

    def __new__(cls, **chosen: Any) -> Self:
        names = [field.name for field in dataclasses.fields(cls)]
        for key in chosen:
            if key not in names:
                hint = did_you_mean(key, names) or f" The settings are: {', '.join(names)}."
                raise ConfigError(f"{cls.prefix}{key} is not a setting of this algorithm.{hint}")
        settings = super().__new__(cls)
        settings.__dict__["_chosen"] = tuple(chosen)
        return settings

    def __post_init__(self) -> None:
        kinds = typing.get_type_hints(type(self), include_extras=True)
        for name, value in self.to_dict().items():
            self.__dict__[name] = checked(self.prefix + name, value, kinds[name])

    @classmethod
    def descriptions(cls) -> dict[str, str]:
        """The string that follows each field in the source, which is its one piece of documentation."""
        found = {}
        for owner in reversed(cls.__mro__[:-1]):
            body = ast.parse(textwrap.dedent(inspect.getsource(owner))).body[0]
            for field, text in itertools.pairwise(getattr(body, "body", [])):
                if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
                    found[ast.unparse(field.target)] = " ".join(ast.literal_eval(text.value).split())
        return found

    def to_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def explicit(self) -> dict[str, Any]:
        """The fields that were passed to the constructor."""
        return {name: getattr(self, name) for name in self.__dict__["_chosen"]}

    def over(self, preset: Mapping[str, Any]) -> Self:
        """These settings, with `preset` in place of the class defaults."""
        return type(self)(**{**preset, **self.explicit()})


def plain(value: Any) -> Any:
    """`value` in YAML's types, for recording and comparing. Code and objects are recorded by name."""
    if isinstance(value, Mapping):
        return {str(key): plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    if hasattr(value, "tolist") and not isinstance(value, type):
        return value.tolist()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if hasattr(value, "__fspath__"):
        return str(value)
    if hasattr(value, "settings") and not isinstance(value, type):
        return plain(value.settings())
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"<{named.__qualname__}>"
