"""The process of one of a suite's measurements: it calls a function, and writes down the rows."""

import importlib
import json
import sys
from typing import Any, TypeAlias

from ..core.run_directory import RunDirectory

Row: TypeAlias = dict[str, Any]


def _whole(text: str) -> float:
    """So that 1e6 can be a count."""
    return int(number) if (number := float(text)).is_integer() else number


def _main(keys: dict[str, Any], folder: str) -> None:
    module, name = keys.pop("function").split(":")
    result = getattr(importlib.import_module(module), name)(**keys)
    RunDirectory(folder).write_summary({"rows": [result] if isinstance(result, dict) else list(result)})


if __name__ == "__main__":
    _main(json.loads(sys.argv[1], parse_float=_whole), sys.argv[2])
