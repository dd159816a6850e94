"""Which columns of a table hold which part of a transition."""

import fnmatch
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from ..errors import ConfigError, did_you_mean
from ..spaces import observation_leaves
from ..tree import Path
from .names import ALIASES, ColumnMap, normal
from .record import listed

_VECTORS = ("next_obs", "obs", "action")
_ABOUT_ACTIONS = re.compile(r"(^|_)(masks?|probs?|probability|log_?p(robs?)?|names?|labels?|values?)(_|\d|$)")
_NUMBERED = re.compile(r"(.*?)_?(\d+(?:_\d+)*)")


@dataclass
class Layout:
    parts: dict[Path, list[int]]
    """The columns, by position, for each of our names: ("obs",), ("reward",), ("fields", "x_velocity")."""
    notes: list[str]


def table_layout(
    source: str,
    header: Sequence[str],
    columns: ColumnMap,
    space: gym.Space[Any] | None,
    nested: Iterable[int] = (),
) -> Layout:
    """`nested` gives the columns that have an array in each cell."""
    names = {
        index: _next_first(normal(name)) for index, name in enumerate(header) if not name.startswith("__")
    }
    # A spreadsheet's or a data frame's own row numbers are no part of the data.
    free = {index: name for index, name in names.items() if name and not name.startswith("unnamed")}
    parts: dict[Path, list[int]] = {}
    for role, paths in columns.items():
        for path, wanted in paths.items():
            found = [index for name in wanted for index in _named(source, header, role, name)]
            if role not in _VECTORS and len(found) > 1:
                raise ConfigError(f"columns.{role} must name one column of {source}, got {wanted}.")
            parts[role, *path] = found
    free = _without(free, parts)
    for role in ALIASES:
        suffixes = next(filter(None, (_suffixes(free, alias, role) for alias in _aliases(role, free))), {})
        if role in columns or not suffixes or (role == "next_obs" and "obs" in columns):
            continue
        _require_distinct(source, header, suffixes)
        if role == "action" or role not in _VECTORS:
            parts[role,] = _in_order(suffixes)
        else:
            parts |= {(role, *path): each for path, each in _arrays(suffixes, space, set(nested)).items()}
        free = _without(free, parts)
    for role, pattern in (("obs", "obs_0, obs_1"), ("action", "action, or action_0, action_1")):
        if not any(key[0] == role for key in parts):
            raise ConfigError(
                f"{source} has no columns named {pattern} and so on. Name yours with columns.{role}=[A,B]. "
                f"It has: {listed([name.strip() for name in header if name.strip()], 20)}."
            )
    _pair_successors(source, header, parts, free, follow_names="obs" in columns and "next_obs" not in columns)
    notes = [note for key, each in parts.items() if key[0] not in columns for note in _gaps(header, each)]
    return Layout(parts | _fields(_without(free, parts), any(key[0] == "next_obs" for key in parts)), notes)


def _next_first(name: str) -> str:
    """`obs_0_next` is `next_obs_0`, and must not pass for one more observation."""
    return f"next_{name.removesuffix('_next')}" if name.endswith("_next") else name


def _aliases(role: str, free: dict[int, str]) -> Sequence[str]:
    """Beside `obs` and `state`, `next_state` follows the state, which is then a field."""
    has_both = all(
        any(_suffixes(free, each, "obs") for each in names) for names in (("obs", "observation"), ("state",))
    )
    return [each for each in ALIASES[role] if not (has_both and each.startswith("next_state"))]


def _without(free: dict[int, str], parts: dict[Path, list[int]]) -> dict[int, str]:
    taken = {index for indices in parts.values() for index in indices}
    return {index: name for index, name in free.items() if index not in taken}


def _named(source: str, header: Sequence[str], role: str, wanted: str) -> list[int]:
    """The column of that name, or those that match a pattern such as `joint_*`."""
    exact = [index for index, name in enumerate(header) if name.strip() == wanted]
    found = exact or [index for index, name in enumerate(header) if normal(name) == normal(wanted)]
    if "*" in wanted and not exact:
        matches = (fnmatch.fnmatchcase(name.strip().lower(), wanted.lower()) for name in header)
        found = _in_order({index: normal(header[index]) for index, match in enumerate(matches) if match})
    else:
        _require_distinct(source, header, dict.fromkeys(found, wanted))
    if not found:
        hint = did_you_mean(wanted, header) or f" It has: {listed(header, 20)}."
        raise ConfigError(f"{source} has no column {wanted!r}, which columns.{role} names.{hint}")
    return found


def _suffixes(free: dict[int, str], alias: str, role: str) -> dict[int, str]:
    """What follows `alias` in each name that begins with it."""
    pattern = re.compile(rf"{alias}(?:_(.+)|(\d.*))?" if role in _VECTORS else alias)
    matches = {index: pattern.fullmatch(name) for index, name in free.items()}
    suffixes = {index: "".join(match.groups("")) for index, match in matches.items() if match}
    return {
        index: rest for index, rest in suffixes.items() if role != "action" or not _ABOUT_ACTIONS.search(rest)
    }


def _require_distinct(source: str, header: Sequence[str], names: dict[int, str]) -> None:
    counts = Counter(names.values())
    if twins := [index for index, name in names.items() if counts[name] > 1]:
        raise ConfigError(f"{source} has more than one column named {header[twins[0]].strip()}. Rename one.")


def _stem(name: str) -> tuple[str, tuple[int, ...]]:
    match = _NUMBERED.fullmatch(name)
    return (match[1], tuple(map(int, re.findall(r"\d+", match[2])))) if match else (name, ())


def _in_order(names: dict[int, str]) -> list[int]:
    """The file's order, except that a run of columns which differ only in their numbers follows those."""
    runs: list[list[int]] = []
    for index, name in names.items():
        if runs and _stem(names[runs[-1][0]])[0] == _stem(name)[0]:
            runs[-1].append(index)
        else:
            runs.append([index])
    return [index for run in runs for index in sorted(run, key=lambda index: _stem(names[index])[1])]


def _arrays(
    suffixes: dict[int, str], space: gym.Space[Any] | None, nested: set[int]
) -> dict[Path, list[int]]:
    """One vector, unless the space has keys that the columns are named after, or the cells hold arrays."""
    paths = [leaf.path for leaf in observation_leaves(space) if leaf.path] if space is not None else []
    keys = {normal("_".join(map(str, path))): path for path in paths}
    if space is None and len(suffixes) > 1 and nested & suffixes.keys():
        keys = {rest or "obs": (rest or "obs",) for rest in suffixes.values()}
    groups: dict[Path, dict[int, str]] = {}
    for index, rest in suffixes.items():
        fitting = [key for key in keys if re.fullmatch(rf"{key}(_.+|(?<!\d)\d.*)?", rest or "obs")]
        if fitting:
            groups.setdefault(keys[max(fitting, key=len)], {})[index] = rest
    return {path: _in_order(group) for path, group in groups.items()} or {(): _in_order(suffixes)}


def _pair_successors(
    source: str, header: Sequence[str], parts: dict[Path, list[int]], free: dict[int, str], follow_names: bool
) -> None:
    """Where each observation column has a `next_` twin, list those in the same order."""
    own = [index for key, indices in parts.items() if key[0] == "next_obs" for index in indices]
    by_name = {_next_first(normal(header[index])): index for index in (free if follow_names else own)}
    twins = {
        ("next_obs", *key[1:]): [by_name.get(f"next_{normal(header[index])}", -1) for index in indices]
        for key, indices in parts.items()
        if key[0] == "obs"
    }
    if all(min(indices) >= 0 for indices in twins.values()):
        parts |= twins
    elif own and set(
        by_suffix := {re.sub(r"^next_[a-z]+", "", name): index for name, index in by_name.items()}
    ) == set(wanted := [re.sub(r"^[a-z]+", "", normal(header[index])) for index in parts.get(("obs",), [])]):
        parts["next_obs",] = [by_suffix[suffix] for suffix in wanted]
    elif own and len(own) != (count := sum(map(len, twins.values()))):
        raise ConfigError(
            f"{source} has {count} observation columns, but {len(own)} for the next observation: "
            f"{listed([header[index] for index in own])}. Ignore those with columns.next_obs=null."
        )


def _gaps(header: Sequence[str], indices: list[int]) -> list[str]:
    stems = [_stem(normal(header[index])) for index in indices]
    return [
        f"The columns jump from {header[before].strip()} to {header[after].strip()}. Is one missing?"
        for before, after, (name, first), (other, second) in zip(
            indices, indices[1:], stems, stems[1:], strict=False
        )
        if name == other and len(first) == len(second) == 1 and second[0] > first[0] + 1
    ]


def _fields(free: dict[int, str], has_successors: bool) -> dict[Path, list[int]]:
    """`qpos_0`, `qpos_1` make one field. Beside next observations, `next_x` is `x` after the step."""
    stems = Counter(_stem(name)[0] for name in set(free.values()) if _stem(name)[1])
    groups: dict[str, dict[str, int]] = {}
    for index, name in free.items():
        stem, numbers = _stem(name)
        groups.setdefault(stem if stem and numbers and stems[stem] > 1 else name, {}).setdefault(name, index)
    fields: dict[Path, list[int]] = {}
    for name, group in groups.items():
        is_after = has_successors and name.startswith("next_") and name[5:] in groups
        key = ("next_fields", name[5:]) if is_after else ("fields", name)
        fields[key] = _in_order({index: each for each, index in group.items()})
    return fields
