"""The YAML of a suite, as plain values: names stay text, and 1e6 is a whole number."""

import json
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, SafeConstructor, ScalarNode, SequenceNode, YAMLError

from ...core.errors import ConfigError
from ...core.text import read_text

_MOST_BYTES, _MOST_VALUES = 2**20, 200_000
_TAG = "tag:yaml.org,2002:"
_EXPONENT = re.compile(r"[eE]\d|^-?\d+[eE]")  # 1.0e+3 is how programs write a real number


class _Constructor(SafeConstructor):
    def construct_document(self, node: Any) -> Any:
        _keep_names_as_text(node)
        return super().construct_document(node)

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        if node.tag == f"{_TAG}timestamp":
            return node.value
        value = super().construct_object(node, deep)
        if isinstance(value, str) and not node.style:  # YAML 1.2 dropped these, but people write them
            return {"yes": True, "on": True, "no": False, "off": False}.get(value.lower(), value)
        is_whole = isinstance(value, float) and value.is_integer()
        return int(value) if is_whole and _EXPONENT.search(node.value) else value


def load_yaml(file: Path) -> Any:
    if file.stat().st_size > _MOST_BYTES:
        raise ConfigError("A suite may be at most 1 MiB.")
    text, yaml = read_text(file), YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        return json.loads(json.dumps(yaml.load(text)))
    except ConfigError:
        raise
    except (YAMLError, RecursionError, TypeError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"Line {mark.line + 1}" if mark else "It"
        is_unquoted = re.search(r"[^'\"]\{\w+\}/", text)
        hint = " Quote a value that starts with {inputs}, {data} or {suite}." if is_unquoted else ""
        raise ConfigError(f"{place} is not valid YAML: {getattr(error, 'problem', error)}.{hint}") from error


def _keep_names_as_text(root: Any) -> None:
    """Also refuse aliases that expand without limit, and repeated keys, which ruamel misses beside `<<`."""
    waiting, count = [root], 0
    while waiting:
        node, count = waiting.pop(), count + 1
        if count + len(waiting) > _MOST_VALUES:
            raise ConfigError(f"With its aliases written out, it has over {_MOST_VALUES:,} values.")
        if isinstance(node, SequenceNode):
            waiting += node.value
        elif isinstance(node, MappingNode):
            seen = set()
            for key, value in node.value:
                if key.value in seen:
                    raise ConfigError(f"Line {key.start_mark.line + 1} repeats the key {key.value!r}.")
                seen.add(key.value)
                waiting.append(value)
                listed = value.value if isinstance(value, SequenceNode) else [value]
                for name in [key, *(listed if key.value == "methods" else ())]:
                    if isinstance(name, ScalarNode) and name.value != "<<":
                        name.tag, name.style = f"{_TAG}str", '"'
