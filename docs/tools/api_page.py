"""The reference page of the Python API, from signatures and docstrings."""

import importlib
import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

from markdown_text import ARGUMENTS, docstring_arguments

from scoutrl.rewards import Reward

_INTRODUCTION = """\
# Python API

These are the public names. A class lists the methods that it defines itself, and has those of the classes
that it extends too. The fields of each `Config` are in [algorithm settings](algorithm-settings.md), and the
arguments of the rewards are in [reward settings](reward-settings.md)."""
_PACKAGES = "algos algos.qd envs rewards rewards.analysis rewards.llm rewards.programs core core.datasets"
_FURTHER_NAMES = {
    "algos.collect": ["collect"],
    "algos.offline.agent": ["OfflineAgent"],
    "algos.off_policy": ["OffPolicyAgent", "Batch"],
    "envs.mujoco": ["MujocoTask", "field", "QuadrupedJoystick"],
    "benchmarks.report": ["write_report"],
}


def api() -> str:
    packages = {}
    for package, names in (dict.fromkeys(_PACKAGES.split()) | _FURTHER_NAMES).items():
        module = importlib.import_module(f"scoutrl.{package}")
        packages[package] = {
            name: getattr(module, name) for name in sorted(names or module.__all__, key=str.lower)
        }
    public = {value for members in packages.values() for value in members.values()}
    parts, described = [_INTRODUCTION], set()
    for package, members in packages.items():
        parts.append(f"## scoutrl.{package}")
        if repeated := [f"`{name}`" for name, value in members.items() if value in described]:
            parts.append(f"It also has {', '.join(repeated)}, as described above.")
        for name, value in members.items():
            if value not in described:
                described.add(value)
                parts += [f"### {name}", *_entry(name, value, public)]
    return "\n\n".join(filter(None, parts))


def _entry(name: str, value: Any, public: set[Any]) -> Iterator[str]:
    is_class = inspect.isclass(value)
    if not is_class or ("__init__" in vars(value) and not getattr(value, "_is_protocol", False)):
        call = textwrap.fill(_call(name, value), 76, subsequent_indent="    ")
        yield f"```text\n{call}\n```"
    yield _prose(value, with_arguments=not (is_class and issubclass(value, Reward)))
    if is_class:
        if base := next((each for each in value.__mro__[1:] if each in public), None):
            yield f"It extends [`{base.__name__}`](#{base.__name__.lower()})."
        if members := list(_members(value)):
            yield "Members:\n\n" + "\n".join(members)


def _members(owner: type) -> Iterator[str]:
    for name, member in vars(owner).items():
        is_function = inspect.isfunction(member) or isinstance(member, classmethod | staticmethod)
        if not name.startswith("_") and (is_function or isinstance(member, property)) and member.__doc__:
            label = _call(name, getattr(owner, name)) if is_function else name
            yield f"- `{label}`: " + textwrap.indent(_prose(member, with_arguments=True), "    ").lstrip()


def _call(name: str, function: Callable[..., Any]) -> str:
    """Without annotations, whose text depends on the versions of Python and of other libraries."""
    signature = inspect.signature(function)
    plain = [
        each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"
    ]
    text = str(signature.replace(parameters=plain, return_annotation=signature.empty))
    return name + re.sub(r"<class '[\w.]*?(\w+)'>|<.*?>+", lambda found: found[1] or "...", text)


def _prose(documented: Any, with_arguments: bool) -> str:
    docstring = documented.__doc__ or ""
    if re.match(r"\w+\(.*\)$", docstring):  # what a dataclass without one is given
        return ""
    text = ARGUMENTS.split(inspect.cleandoc(docstring))[0].strip()
    arguments = docstring_arguments(docstring) if with_arguments else []
    return "\n\n".join(filter(None, [text, "\n".join(f"- `{names}`: {about}" for names, about in arguments)]))
