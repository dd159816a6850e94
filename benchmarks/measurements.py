"""Suites that are a set of named measurements, and their table."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

Row: TypeAlias = dict[str, Any]
Measurements: TypeAlias = Mapping[str, Callable[[], Row | Iterable[Row]]]
"""Each gives one row, or several that name their own `workload`."""


def measure(suite: Measurements, names: Sequence[str]) -> Iterator[Row]:
    for name in names:
        result = suite[name]()
        yield from [{"workload": name, **result}] if isinstance(result, dict) else result


def measurements_table(rows: Sequence[Row]) -> str:
    lines = ["| Workload | Result |", "|---|---|"]
    for row in rows:
        results = [f"{key}: {_text(value)}" for key, value in row.items() if key != "workload"]
        lines.append(f"| {row['workload']} | {'; '.join(results)} |")
    return "\n".join(lines)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return " / ".join(map(_text, value))
    return (
        f"{value:,}" if isinstance(value, int) else f"{value:.3g}" if isinstance(value, float) else str(value)
    )
