"""Which columns of a table hold which part of a transition."""

import fnmatch
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from ...errors import ConfigError, did_you_mean
from ...spaces import observation_leaves
from ...tree import Path
from ..names import ALIASES, ALSO_FIELDS, EARLIER, ColumnMap, as_key, canonical, normal
from ..record import listed

_VECTORS = ("next_obs", "obs", "action")
_NEVER_ACTIONS = re.compile(r"(^|_)(masks?|probs?|probability|log_?p(robs?)?|names?|labels?|values?)(_|\d|$)")
_RECORD_KEEPING = r"time|timestamp|date|id|idx|index|uuid|count|source|valid|reward|returns?|advantages?|done"
_ABOUT = {
    "obs": re.compile(rf"({_RECORD_KEEPING}|(action_|q_)?values?)(_(ms|s|us|ns|estimate|est|pred))?"),
    "action": re.compile(
        rf"(.*_)?({_RECORD_KEEPING}|latency|delay|entropy|mean|std|noise|logits?|dist|cost|pad|q|prev)(_.*)?"
    ),
}
"""Endings that make a column likelier to be about a part than of it, such as `state_value`."""
_NUMBERED = re.compile(r"(.*?)_?(\d+(?:_\d+)*)")


@dataclass
class ColumnRoles:
    parts: dict[Path, list[int]]
    """The columns, by position, for each of our names: ("obs",), ("reward",), ("fields", "x_velocity")."""
    doubtful: dict[str, list[int]]
    """Columns that may belong to `obs` or to `action`. They are read as fields until their values decide."""
    columns: ColumnMap
    notes: list[str]


def assign_columns(
    source: str, header: Sequence[str], columns: ColumnMap, nested: Iterable[int] = ()
) -> ColumnRoles:
    """`nested` gives the columns that have an array in each cell."""
    names, mapped, nested = canonical(header), columns.parts, set(nested)
    # A spreadsheet's or a data frame's own row numbers are no part of the data.
    free = {
        index: name
        for index, name in enumerate(names)
        if name and not name.startswith("unnamed") and not header[index].startswith("__")
    }
    parts: dict[Path, list[int]] = {}
    for role, paths in mapped.items():
        for path, wanted in paths.items():
            found = [index for name in wanted for index in _named(source, header, role, name)]
            if role not in (*_VECTORS, "env") and len(found) > 1:
                raise ConfigError(f"columns.{role} must name one column of {source}, got {wanted}.")
            parts[role, *path] = found
    free, doubtful = _without(free, parts), {}
    for role in ALIASES:
        if role in mapped or (role == "next_obs" and "obs" in mapped):
            continue
        suffixes = _group(free, role)
        _require_distinct(
            source, header, {index: free[index] for index in suffixes} if role == "env" else suffixes
        )
        space = columns.actions if role == "action" else columns.observations
        if role in _ABOUT:
            suffixes, doubtful[role] = _members(role, suffixes, space, nested)
        if suffixes and role in ("obs", "next_obs"):
            parts |= {(role, *path): each for path, each in _arrays(suffixes, space, nested).items()}
        elif suffixes:
            parts[role,] = _in_order(suffixes)
        free = _without(free, parts)
    for role, pattern in (("obs", "obs_0, obs_1"), ("action", "action, or action_0, action_1")):
        if not any(key[0] == role for key in parts):
            raise ConfigError(
                f"{source} has no columns named {pattern} and so on. Name yours with columns.{role}=[A,B]. "
                f"It has: {listed([name.strip() for name in header if name.strip()], 20)}."
            )
    _pair_successors(source, header, parts, free, mapped.keys())
    has_successors = any(key[0] == "next_obs" for key in parts)
    if "obs" not in mapped and not has_successors:
        _refuse_earlier_twins(source, header, parts)
    notes = [note for key, each in parts.items() if key[0] not in mapped for note in _gaps(header, each)]
    return ColumnRoles(parts | _fields(_without(free, parts), has_successors), doubtful, columns, notes)


def _group(free: dict[int, str], role: str) -> dict[int, str]:
    """The columns that are named after `role`, each with the rest of its name."""
    groups = [group for alias in _aliases(role, free) if (group := _suffixes(free, alias, role))]
    if role == "env":
        return {index: rest for group in groups for index, rest in group.items()}
    if role in _ABOUT:  # `obs_time` must not hide `state_0`
        groups.sort(key=lambda group: all(map(_ABOUT[role].fullmatch, group.values())))
    return groups[0] if groups else {}


def _members(
    role: str, suffixes: dict[int, str], space: gym.Space[Any] | None, nested: set[int]
) -> tuple[dict[int, str], list[int]]:
    """Of the columns named after `role`, those that surely belong to it, and those that may."""
    if len(suffixes) < 2 or isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        return suffixes, []
    about = [index for index, rest in suffixes.items() if _ABOUT[role].fullmatch(rest)]
    depths = {index: len(_stem(rest)[1]) for index, rest in suffixes.items() if not _stem(rest)[0]}
    numbered = [index for index, depth in depths.items() if depth == min(depths.values())]
    if role == "obs" and nested & suffixes.keys():  # arrays in cells are the keys of a Dict
        sure = [index for index in suffixes if index not in about or index in nested]
    else:
        sure = numbered or [index for index in suffixes if index not in about] or list(suffixes)
    odd = [index for index in suffixes if index not in sure and not (numbered and index in about)]
    size = math.prod(space.shape or ()) if isinstance(space, gym.Space) else None
    for candidates in (sure, sure + odd, list(suffixes)):
        if len(candidates) == size and nested.isdisjoint(candidates):
            sure, odd = candidates, []
            break
    return {index: rest for index, rest in suffixes.items() if index in sure}, odd


def _refuse_earlier_twins(source: str, header: Sequence[str], parts: dict[Path, list[int]]) -> None:
    """Beside `prev_state`, the column `state` may be what the action led to."""
    observed = [index for key, indices in parts.items() if key[0] == "obs" for index in indices]
    earlier = {}
    for index, name in enumerate(header):
        words = normal(name).split("_")
        if index not in observed and not EARLIER.isdisjoint(words):
            earlier["_".join(word for word in words if word not in EARLIER)] = name
    later = [header[index] for index in observed]
    if all(normal(name) in earlier for name in later):
        before = [earlier[normal(name)] for name in later]
        raise ConfigError(
            f"{source} has both {before[0].strip()} and {later[0].strip()}. If each action was chosen in the "
            f"former, give {as_key('obs', before)} {as_key('next_obs', later)}. If in the latter, give "
            f"{as_key('obs', later)}."
        )


def _aliases(role: str, free: dict[int, str]) -> Sequence[str]:
    """Beside `obs` and `state`, `next_state` follows the state, which is then a field."""
    has_both = all(
        any(_suffixes(free, each, "obs") for each in names) for names in (("obs", "observation"), ("state",))
    )
    return [each for each in ALIASES[role] if not (has_both and each.startswith("next_state"))]


def _without(free: dict[int, str], parts: dict[Path, list[int]]) -> dict[int, str]:
    taken = {index for key, indices in parts.items() if key[0] not in ALSO_FIELDS for index in indices}
    return {index: name for index, name in free.items() if index not in taken}


def _named(source: str, header: Sequence[str], role: str, wanted: str) -> list[int]:
    """The column of that name, or those that match a pattern such as `joint_*`."""
    exact = [index for index, name in enumerate(header) if name.strip() == wanted]
    found = exact or [index for index, name in enumerate(header) if normal(name) == normal(wanted)]
    if "*" in wanted and not exact:
        matches = (fnmatch.fnmatchcase(name.strip().lower(), wanted.lower()) for name in header)
        named = {
            index: name
            for (index, name), match in zip(enumerate(canonical(header)), matches, strict=True)
            if match
        }
        # `joint_*` means the joints, and not their successors such as `joint_0_next`.
        twins = {f"next_{name}" for name in named.values()}
        found = _in_order({index: name for index, name in named.items() if name not in twins})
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
        index: rest for index, rest in suffixes.items() if role != "action" or not _NEVER_ACTIONS.search(rest)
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
    source: str,
    header: Sequence[str],
    parts: dict[Path, list[int]],
    free: dict[int, str],
    mapped: Collection[str],
) -> None:
    """Where each observation column has a `next_` twin, list those in the same order."""
    names = canonical(header)
    observed = {key[1:]: indices for key, indices in parts.items() if key[0] == "obs"}
    own = [index for key, indices in parts.items() if key[0] == "next_obs" for index in indices]
    candidates = free if "obs" in mapped and "next_obs" not in mapped else own
    # By whole names, or else by what follows the first word, as with `obs_x` and `next_state_x`.
    for pattern in ("^next_", "^(next_)?[a-z]+"):
        by_name = {re.sub(pattern, "", names[index]): index for index in candidates if "next" in names[index]}
        twins = {
            ("next_obs", *path): [by_name.get(re.sub(pattern, "", names[index]), -1) for index in indices]
            for path, indices in observed.items()
        }
        if all(min(indices) >= 0 for indices in twins.values()):
            parts |= twins
            return
        candidates = own
    listing = [index for indices in observed.values() for index in indices]
    if own and (len(own) != len(listing) or "next_obs" not in mapped):
        both = [header[index] for index in sorted(listing + own)]
        raise ConfigError(
            f"{source} has {len(listing)} observation columns, but {len(own)} for the next observation that "
            f"do not match them: {listed([header[index] for index in own])}. Ignore those with "
            f"columns.next_obs=null, or if they are observed before acting, give {as_key('obs', both)}."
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
