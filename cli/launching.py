"""Running many pieces of work through the launcher that the command chose."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ..core.errors import ScoutError

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Failure:
    """In place of the result of an item that raised, or whose worker kept dying."""

    message: str


def launch(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result | Failure]:
    """`function(item)` for each item, in order."""
    results: list[Result | Failure] = []
    for item in items:
        try:
            results.append(function(item))
        except Exception as error:
            results.append(Failure(str(error) if isinstance(error, ScoutError) else repr(error)))
    return results
