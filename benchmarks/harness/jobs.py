"""One piece of a suite: a run, an input or a measurement."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from ..labels import Label

_PLAIN = re.compile(r"(?!(true|false|null|nan|inf)$)[a-z_][\w./:+-]*", re.ASCII | re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Job:
    name: str
    """Also its folder within the suite's."""
    kind: Literal["train", "collect", "sb3", "measure"]
    keys: Mapping[str, Any]
    """They may hold `{inputs}`, `{data}` and `{suite}`."""
    inputs: tuple["Job", ...] = ()
    """The jobs that make what it reads, at first or second hand, in their order."""
    label: Label | None = None
    minutes: float | None = None
    needs: tuple[str, ...] = ()
    alone: bool = False
    """Whether it has the machine to itself, with all of its cores."""

    @property
    def command(self) -> str:
        """What it does, with no path of this machine in it."""
        return " ".join([self.kind, *overrides(self.keys)])

    def uses(self, place: str) -> list[str]:
        """The paths that it names within `inputs`, `data` or `suite`."""
        return re.findall(rf'\{{{place}\}}/([^"]+)', json.dumps(self.keys, ensure_ascii=False))

    def with_seed(self, seed: int) -> Self:
        return replace(
            self, name=f"{self.name.rpartition('/')[0]}/seed{seed}", keys={**self.keys, "seed": seed}
        )


def overrides(keys: Mapping[str, Any]) -> list[str]:
    """In Hydra's grammar."""

    def text(value: Any) -> str:
        if isinstance(value, list):
            return f"[{','.join(map(text, value))}]"
        if isinstance(value, dict):
            return "{" + ",".join(f"{key}:{text(each)}" for key, each in value.items()) + "}"
        if isinstance(value, str) and not _PLAIN.fullmatch(value):
            return (
                "'" + re.sub(r"(\\*)('|\Z)", lambda end: 2 * end[1] + end[2].replace("'", "\\'"), value) + "'"
            )
        return value if isinstance(value, str) else json.dumps(value)

    return [f"{key}={text(value)}" for key, value in keys.items()]
