"""The process of one of a suite's measurements: it calls a function, and writes down the rows."""

import importlib
import json
import signal
import sys
from typing import Any, TypeAlias

from ..core.run_directory import RunDirectory

Row: TypeAlias = dict[str, Any]


def _main(keys: dict[str, Any], folder: str) -> None:
    module, name = keys.pop("function").split(":")
    result = getattr(importlib.import_module(module), name)(**keys)
    RunDirectory(folder).write_summary({"rows": [result] if isinstance(result, dict) else list(result)})


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that its processes end too
    _main(json.loads(sys.argv[1]), sys.argv[2])
