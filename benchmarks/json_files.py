"""Reading the JSON files of runs, which anyone may have written."""

import json
import math
from pathlib import Path
from typing import Any, TypeAlias

from ..core.errors import StorageError
from ..core.text import read_text

Row: TypeAlias = dict[str, Any]
"""One line of a run's metrics, or of what a measurement found."""


def read_json_object(file: Path) -> dict[str, Any]:
    try:
        contents = json.loads(read_text(file))
    except json.JSONDecodeError as error:
        raise StorageError(f"{file} is damaged: line {error.lineno} is not valid JSON.") from error
    if not isinstance(contents, dict):
        raise StorageError(f"{file} is damaged: it must hold one JSON object.")
    return contents


def is_number(value: object) -> bool:
    """Whether a value from JSON is a finite number."""
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
