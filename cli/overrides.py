"""Turning `key=value` as people type it into Hydra's grammar, which would reject or alter many paths."""

import os
import re
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from ..core.errors import ConfigError

# Keys that hold a path even when it is new and reads like a number or a list, as in run_dir=2024.10.
_PATH_KEYS = (
    "run_dir",
    "run",
    "runs",
    "suite",
    "data",
    "out",
    "video",
    "dataset",
    "videos",
    "reward.videos",
    "reward.labels",
    "init_from",
)
_NAMES_A_PATH = re.compile(r"[._](path|file|dir|folder|run|dataset)$")  # the same, if it exists
_LISTS_OF_PATHS = ("run", "runs", "videos", "reward.videos")
_TEXT_KEYS = (
    "task",
    "feedback",
    "fitness",
    "control",
    "title",
    "baseline",
    "names",
    "colors",
    "name",
    "goal",
    "failure",
    "reward.goal",
    "reward.failure",
)
# Their keys are checked by whatever they are passed to.
_OPEN_GROUPS = re.compile(r"(algo|reward|encoder|\w*env_kwargs|columns|llm|hydra\.launcher\.ray)\.")
_FLAGS_WITH_PATHS = ("--config-dir", "-cd", "--config-path", "-cp", "--config-name", "-cn")
_CLOSERS = {"(": ")", "[": "]", "{": "}", "'": "'", '"': '"'}


def split_flags(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the flags and the overrides. argparse wants the overrides in one run, but people mix them."""
    flags: list[str] = []
    overrides: list[str] = []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        is_override = argument.startswith("~") or ("=" in argument and not argument.startswith("-"))
        (overrides if is_override and previous not in _FLAGS_WITH_PATHS else flags).append(argument)
    return flags, overrides


def prepare_override(override: str, sweeping: bool) -> str:
    key, equals, value = override.partition("=")
    if not equals:
        return override
    name = key.lstrip("+")
    if name in _TEXT_KEYS and value != "null":
        return opened(f"{key}={_literal(value)}")
    if "env_kwargs." in name and re.fullmatch(r"\d+(\.\d+)?[eE]\d", value) and float(value).is_integer():
        value = str(int(float(value)))  # it may have to be an int
    choices = _split(value) if sweeping and not _exists(value) else [value]
    return opened(f"{key}={','.join(_value(name, choice) for choice in choices)}")


def opened(override: str) -> str:
    """Spare the open groups their `+`."""
    return f"++{override}" if _OPEN_GROUPS.match(override) else override


def decode_text(encoded: str) -> str:
    return os.fsdecode(bytes.fromhex(encoded[1:]))


def read_mapping(key: str, value: Any) -> Any:
    """`{a b:c (d),'e:f':#123}`, whose keys Hydra's grammar could not hold. A config file's is ready."""
    if not isinstance(value, str):
        return value
    entries = filter(None, _split(value.strip().removeprefix("{").removesuffix("}")))
    pairs = [re.fullmatch(r"""('.*?'|".*?"|[^:]+):(.+)""", entry) for entry in entries]
    if not all(pairs):
        raise ConfigError(f'{key} must be written as "{key}={{name:text,other name:text}}", got {value!r}.')
    return {_unquoted(pair[1]): _unquoted(pair[2]) for pair in filter(None, pairs)}


def _unquoted(text: str) -> str:
    return re.sub(r"""^(['"])(.*)\1$""", r"\2", text.strip())


def _value(key: str, text: str) -> str:
    """Leave `text` to Hydra if it is meant in Hydra's grammar, and quote it otherwise."""
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    if is_quoted or text.lower() in ("", "null", "true", "false"):
        return text
    is_list = text.startswith("[") and text.endswith("]")
    if is_list and (key in _LISTS_OF_PATHS or key not in _PATH_KEYS):
        return f"[{','.join(_value(key, entry) for entry in _split(text[1:-1]))}]"
    is_path = key in _PATH_KEYS or (_NAMES_A_PATH.search(key) and _exists(text))
    if not is_path and not _is_text(text):
        return text
    text = os.path.expanduser(text)
    is_interpolation = re.search(r"\$\{[^{}]+\}", text) and not _exists(text)
    is_literal = "${" in text and not is_interpolation
    return QuotedString(_literal(text) if is_literal else text, Quote.single).with_quotes()


def _is_text(text: str) -> bool:
    """Whether this is a path or a name that Hydra would refuse or change."""
    try:
        [parsed] = OverridesParser.create().parse_overrides([f"key={text}"])
    except HydraException:
        # A faulty list, mapping or function such as range() is better refused than passed on as text.
        return _looks_like_path(text) or not re.fullmatch(r"[(\[{].*|\w+\(.*,.*\)", text)
    if parsed.is_sweep_override():
        return _looks_like_path(text)
    value: Any = parsed.value()
    if isinstance(value, str) and "\\" in text:  # Hydra reads `\\` and `\(` as escapes
        return _exists(text) or bool(re.match(r"\\\\|[A-Za-z]:\\", text))
    return isinstance(value, str) and "${" in text and _exists(text)


def _looks_like_path(text: str) -> bool:
    return _exists(text) or bool(re.search(r"(\.[A-Za-z]\w*|[/\\][^\]})]*)$", text))


def _exists(text: str) -> bool:
    return os.path.exists(os.path.expanduser(text))


def _literal(text: str) -> str:
    """A resolver's result is never interpolated again, and hexadecimal needs no quoting."""
    return f"${{text:x{os.fsencode(text).hex()}}}"


def _split(text: str) -> list[str]:
    """Split at the commas that are outside brackets and quotes, and not escaped."""
    parts, awaited = [""], list[str]()
    for index, character in enumerate(text):
        in_quotes = bool(awaited) and awaited[-1] in "'\""
        is_escaped = text[index - 1 : index] == "\\" and os.sep != "\\"
        is_apostrophe = character in "'\"" and parts[-1].rstrip()[-1:] not in "([{,:="
        if is_escaped:
            pass
        elif awaited and character == awaited[-1]:
            awaited.pop()
        elif character in _CLOSERS and not in_quotes and not is_apostrophe:
            awaited.append(_CLOSERS[character])
        elif character == "," and not awaited:
            parts.append("")
            continue
        parts[-1] += character
    return [part.strip() for part in parts]
