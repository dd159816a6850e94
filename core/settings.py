"""Typed, checked settings that remember which of them the user chose."""

import ast
import dataclasses
import functools
import inspect
import itertools
import math
import numbers
import textwrap
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias

import pydantic

from .errors import ConfigError, did_you_mean

_NOT_A_LIST = "a list with at least one entry, like [64,64]"
_EXPECTED = {"bool_type": "true or false", "tuple_type": _NOT_A_LIST}


@dataclass(frozen=True)
class Range:
    low: float = -math.inf
    high: float = math.inf
    above_low: bool = False
    """Whether `low` itself is excluded."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return pydantic.AfterValidator(self._check).__get_pydantic_core_schema__(source, handler)

    def _check(self, value: float) -> float:
        if self.low <= value <= self.high and not (self.above_low and value == self.low):
            return value
        lower = f"{'above' if self.above_low else 'at least'} {self.low:,}"
        raise ValueError(lower if self.high == math.inf else f"{lower} and at most {self.high:,}")


PositiveInt: TypeAlias = Annotated[int, Range(1)]
Whole: TypeAlias = Annotated[int, Range(0)]
Threads: TypeAlias = Annotated[int, Range(1, 1024)]
Positive: TypeAlias = Annotated[float, Range(0, above_low=True)]
NonNegative: TypeAlias = Annotated[float, Range(0)]
Fraction: TypeAlias = Annotated[float, Range(0, 1)]
PositiveFraction: TypeAlias = Annotated[float, Range(0, 1, above_low=True)]
Widths: TypeAlias = tuple[Annotated[int, Range(1, 16_384)], ...]


def checked(name: str, value: Any, kind: Any) -> Any:
    """`value` as the annotated type `kind`, so that 1e6 becomes an int and a list a tuple."""
    if kind == tuple[str, ...] and isinstance(value, Sequence):
        return (value,) if isinstance(value, str) else tuple(map(str, value))
    try:
        return _adapter(kind).validate_python(_as_typed(value), strict=True)
    except pydantic.ValidationError as errors:
        raise ConfigError(_in_words(name, errors.errors()[0], kind)) from None


@functools.cache
def _adapter(kind: Any) -> "pydantic.TypeAdapter[Any]":
    return pydantic.TypeAdapter(kind, config={"allow_inf_nan": False, "arbitrary_types_allowed": True})


def _as_typed(value: Any) -> Any:
    """The conversions that we allow. pydantic's lax mode would also take "3" and True for numbers."""
    if isinstance(value, Sequence) and not isinstance(value, str) and value:
        return tuple(map(_as_typed, value))
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        is_whole = isinstance(value, numbers.Integral) or float(value).is_integer()
        return math.floor(value) if is_whole else float(value)
    return [] if isinstance(value, tuple) else value


def _in_words(name: str, error: Any, kind: Any) -> str:
    value, subject = error["input"], "each entry of " * len(error["loc"]) + name
    if error["type"] == "literal_error":
        choices = [str(each) for each in typing.get_args(kind)]
        hint = did_you_mean(str(value), choices)
        return f"{subject} must be one of {', '.join(choices)}; got {value!r}.{hint}"
    expected = _EXPECTED.get(error["type"], "a finite number")
    if error["type"] == "value_error":
        expected = error["ctx"]["error"]
    elif isinstance(value, float) and math.isfinite(value) and error["type"] == "int_type":
        expected = "a whole number"
    return f"{subject} must be {expected}{';' if expected is _NOT_A_LIST else ','} got {value!r}."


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
            kind = kinds[name]
            if kind in (int, float, bool) or typing.get_origin(kind) in (Annotated, Literal, tuple):
                self.__dict__[name] = checked(self.prefix + name, value, kind)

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


def is_recorded_by_name(recorded: Any) -> bool:
    """Whether a result of `plain` holds only the name of some code or object."""
    if isinstance(recorded, dict | list):
        return any(map(is_recorded_by_name, recorded.values() if isinstance(recorded, dict) else recorded))
    return isinstance(recorded, str) and recorded.startswith("<") and recorded.endswith(">")
