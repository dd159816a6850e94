"""The YAML of a suite, as plain values: names stay text, and 1e6 is a number."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from ..core.errors import ConfigError
from ..core.text import read_text

_MOST_BYTES, _MOST_VALUES = 2**20, 200_000
_TEXT, _MERGE = "tag:yaml.org,2002:str", "tag:yaml.org,2002:merge"


class _Loader(yaml.SafeLoader):
    def construct_exponent(self, node: yaml.ScalarNode) -> float:
        return int(number) if (number := float(node.value)).is_integer() else number


_Loader.add_implicit_resolver("!exponent", re.compile(r"^-?\d+(\.\d*)?[eE][-+]?\d+$"), list("-0123456789"))
_Loader.add_constructor("!exponent", _Loader.construct_exponent)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def load_yaml(file: Path) -> Any:
    if file.stat().st_size > _MOST_BYTES:
        raise ConfigError("A suite may be at most 1 MiB.")
    text = read_text(file)
    try:
        root = yaml.compose(text, _Loader)
        _prepare(root)
        return root and json.loads(json.dumps(_Loader("").construct_document(root)))
    except ConfigError:
        raise
    except (yaml.YAMLError, RecursionError, TypeError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"Line {mark.line + 1}" if mark else "It"
        hint = " Quote a value that starts with {inputs}, {data} or {suite}." * bool(
            re.search(r"[^'\"]\{\w+\}/", text)
        )
        raise ConfigError(f"{place} is not valid YAML: {getattr(error, 'problem', error)}.{hint}") from error


def _prepare(root: Any) -> None:
    """YAML would read `on` as true, drop the first of two equal keys, and expand aliases without limit."""
    waiting, count = [root], 0
    while waiting:
        node, count = waiting.pop(), count + 1
        if count + len(waiting) > _MOST_VALUES:
            raise ConfigError(f"With its aliases written out, it has over {_MOST_VALUES:,} values.")
        if isinstance(node, yaml.SequenceNode):
            waiting += node.value
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, value in node.value:
                if key.value in seen:
                    raise ConfigError(f"Line {key.start_mark.line + 1} repeats the key {key.value!r}.")
                seen.add(key.value)
                waiting.append(value)
                listed = value.value if isinstance(value, yaml.SequenceNode) else [value]
                for name in [key, *(listed if key.value == "methods" else ())]:
                    if isinstance(name, yaml.ScalarNode) and name.tag != _MERGE:
                        name.tag = _TEXT
