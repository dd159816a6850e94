"""Short digests of plain values and of Python files."""

import ast
import hashlib
import json
from pathlib import Path
from typing import Any

from .definitions import text_of


def source_digest(file: Path) -> str:
    """The digest of a whole Python file, without its comments, docstrings and layout."""
    return digest_of(text_of(ast.parse(file.read_bytes())))


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
