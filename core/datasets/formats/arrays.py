"""Sources that are a few long arrays: D4RL's HDF5 files, NPZ files, and arrays from Python."""

import math
import re
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
import torch

from ...errors import ConfigError, did_you_mean
from ...tree import Path, Tree, tree_items
from ..guards import require_room
from ..leaks import refuse_leaks
from ..names import ALIASES, ALSO_FIELDS, FLAGS, MARKERS, ColumnMap, canonical, normal
from ..ordering import order_rows
from ..raw_steps import RawSteps
from ..record import Arrays, Origin, listed

_EPISODE_LISTS = re.compile(r"(?:meta_)?(?:episode|ep|traj|trajectory)_(len|end|start)(?:gth)?s?")


class Stored(Protocol):
    """An array in a file, of which only the description has been read."""

    shape: tuple[int, ...]
    dtype: np.dtype
    nbytes: int

    def read(self) -> np.ndarray: ...


def python_steps(
    name: str, obs: Tree, next_obs: Tree, steps: Mapping[str, Any], fields: Mapping[str, Any], episodes: Any
) -> RawSteps:
    def copied(values: Any, label: str) -> np.ndarray:
        try:
            return np.array(values.numpy(force=True) if isinstance(values, torch.Tensor) else values)
        except ValueError as error:
            raise ConfigError(f"{name}: the rows of {label} differ in length.") from error

    labels = {
        "obs": "observations",
        "next_obs": "next_observations",
        "action": "actions",
        "reward": "rewards",
    }
    raw = RawSteps(
        origin=Origin(name=name, format="arrays", labels={(role,): label for role, label in labels.items()}),
        obs={path: copied(values, labels["obs"]) for path, values in tree_items(obs)},
        next_obs={path: copied(values, labels["next_obs"]) for path, values in tree_items(next_obs)},
        steps={
            role: copied(each, labels.get(role, role)) for role, each in steps.items() if each is not None
        },
        fields={key: copied(values, key) for key, values in fields.items()},
    )
    if not raw.obs or "action" not in raw.steps:
        raise ConfigError(f"{name}: a dataset needs observations and actions.")
    raw.origin.lines = range(len(np.atleast_1d(raw.steps["action"])))
    order_rows(raw, None if episodes is None else copied(episodes, "episodes"))
    return raw


def stored_steps(origin: Origin, stored: Mapping[str, Stored], columns: ColumnMap) -> RawSteps:
    """`stored` has keys such as `actions`, `observations/image` and `infos/qpos`."""
    keys = {role: _keys_for(role, origin, stored, columns) for role in ALIASES}
    for role in ("obs", "action"):
        if not keys[role]:
            raise ConfigError(
                f"{origin.name} has no {'observations' if role == 'obs' else 'actions'}. Name the key with "
                f"columns.{role}=NAME. It has: {listed(list(stored), 20) or 'nothing'}."
            )
    lengths = {stored[key].shape[:1] for role in ("obs", "action") for key in keys[role].values()}
    for role in ("env", "first", "episode"):  # of another length, they describe the file or its episodes
        if role not in columns.parts and keys[role] and stored[keys[role][()]].shape[:1] not in lengths:
            keys[role] = {}
    for role, paths in keys.items():
        origin.labels |= {(role, *path): key for path, key in paths.items()}
        for key in paths.values():
            if stored[key].dtype.hasobject:
                raise ConfigError(
                    f"{origin.name}: {key} holds Python objects or rows of different lengths, which are "
                    "never unpickled. Save it as one array of numbers, with a row for each step."
                )
    used = [key for role, paths in keys.items() if role not in ALSO_FIELDS for key in paths.values()]
    extra = [key for key in stored if key not in used and _is_field(key, stored[key], lengths)]
    # Linking and converting hold the observations twice for a moment.
    require_room(origin.name, sum(stored[key].nbytes for key in (*used, *extra, *keys["obs"].values())))
    count = _environments(stored, keys)

    def read(role: str) -> Arrays:
        return {path: _in_turn(stored[key].read(), count) for path, key in keys[role].items()}

    raw = RawSteps(
        origin=origin,
        obs=read("obs"),
        next_obs=read("next_obs"),
        steps={role: read(role)[()] for role in ("action", "reward", *FLAGS, *MARKERS) if keys[role]},
        fields={normal(key.removeprefix("infos/")): _in_turn(stored[key].read(), count) for key in extra},
    )
    origin.labels |= {("fields", normal(key.removeprefix("infos/"))): key for key in extra}
    origin.lines = rows = range(len(np.atleast_1d(raw.steps["action"])))
    if "indices" in stored and "acts" in stored:
        _split_imitation(raw, stored["indices"])
        return raw
    if "discrete_action" in stored and stored["discrete_action"].nbytes == 1:  # d3rlpy 1
        raw.whole_actions = bool(stored["discrete_action"].read())
    envs = read("env").get((), np.arange(len(rows)) % (columns.num_envs or count))
    episodes = (
        read("episode").get(())
        if keys["episode"] or "episode" in columns.parts
        else _listed_episodes(stored, len(rows))
    )
    labels = envs if keys["env"] or columns.num_envs or count > 1 else None
    order_rows(raw, episodes, read("step").get(()), labels, doubts_envs=columns.guesses_envs)
    if "obs" not in columns.parts and all(len(values) == len(rows) for values in raw.obs.values()):
        refuse_leaks(raw, {key: raw.obs[path] for path, key in keys["obs"].items()})
    return raw


def _keys_for(role: str, origin: Origin, stored: Mapping[str, Stored], columns: ColumnMap) -> dict[Path, str]:
    parts = {key: key.split("/") for key in stored}
    roots = dict(zip(parts, canonical([each[0] for each in parts.values()]), strict=True))

    def under(name: str) -> dict[Path, str]:
        depth = name.count("/") + 1
        found = {
            tuple(each[depth:]): key
            for key, each in parts.items()
            if normal(name) == normal("/".join(each[:depth])) or name == roots[key]
        }
        return {path: key for path, key in found.items() if role in ("obs", "next_obs") or not path}

    if role == "next_obs" and "obs" in columns.parts and role not in columns.parts:
        return {}  # the usual key would follow other observations than the chosen ones
    if role not in columns.parts:
        in_infos = [f"infos/{name}" for name in ALIASES[role] if "timelimit" in name]
        return next(filter(None, map(under, (*ALIASES[role], *in_infos))), {})
    keys: dict[Path, str] = {}
    for path, names in columns.parts[role].items():
        for name in names:
            if len(names) > 1 and role not in ("obs", "next_obs"):
                raise ConfigError(f"columns.{role} must name one array of {origin.name}, got {names}.")
            if not (found := under(name)):
                hint = did_you_mean(name, stored) or f" It has: {listed(list(stored), 20)}."
                raise ConfigError(f"{origin.name} has no key {name!r}, which columns.{role} names.{hint}")
            root = (*path, name.rpartition("/")[2]) if len(names) > 1 else path
            keys |= {(*root, *rest): key for rest, key in found.items()}
    if (
        role == "next_obs"
        and len(keys) > 1
        and keys.keys().isdisjoint(wanted := _keys_for("obs", origin, stored, columns))
    ):
        return dict(zip(wanted, keys.values(), strict=False)) if len(wanted) == len(keys) else keys
    return keys


def _is_field(key: str, array: Stored, lengths: set[tuple[int, ...]]) -> bool:
    is_known = any(normal(key.partition("/")[0]) in ALIASES[role] for role in ("next_obs", *FLAGS))
    return array.dtype.kind in "biuf" and array.shape[:1] in lengths and not is_known and key != "indices"


def _environments(stored: Mapping[str, Stored], keys: Mapping[str, Mapping[Path, str]]) -> int:
    """How many there are where all arrays have the shape (steps, environments, ...), as SB3's buffers do."""
    scalars = [stored[key].shape for role in ("reward", *FLAGS, *MARKERS) for key in keys[role].values()]
    shapes = {stored[key].shape[:2] for paths in keys.values() for key in paths.values()}
    is_batched = (
        len(shapes) == 1
        and scalars
        and all(len(shape) > 1 and math.prod(shape[2:]) == 1 for shape in scalars)
    )
    return scalars[0][1] if is_batched else 1


def _in_turn(values: np.ndarray, count: int) -> np.ndarray:
    """A row for each of `count` environments in turn."""
    return values.reshape(-1, *values.shape[2:]) if count > 1 and values.shape[1:2] == (count,) else values


def _listed_episodes(stored: Mapping[str, Stored], rows: int) -> np.ndarray | None:
    """Each row's episode, from an array with the length, the end or the start of each."""
    for key, array in stored.items():
        match = _EPISODE_LISTS.fullmatch(normal(key))
        if match and array.dtype.kind in "iu" and len(array.shape) == 1 and 0 < array.shape[0] < rows:
            values = array.read().astype(np.int64)
            lengths = {
                "len": values,
                "end": np.diff(values, prepend=0),
                "start": np.diff(values, append=rows),
            }[match[1]]
            if match[1] == "end" and values[-1] == rows - 1:  # they give last rows, not the rows after them
                lengths[0] += 1
            if lengths.sum() == rows and lengths.min() > 0:
                return np.repeat(np.arange(len(lengths)), lengths)
    return None


def _split_imitation(raw: RawSteps, indices: Stored) -> None:
    """`imitation` keeps where episodes begin, and one `terminal` for each, time limits included."""
    origin, count = raw.origin, len(np.atleast_1d(raw.steps["action"]))
    origin.format = "imitation NPZ"
    require_room(origin.name, indices.nbytes)
    raw.starts = np.append(0, indices.read()).astype(np.int64)
    if (lengths := np.diff(raw.starts, append=count)).min() < 1:
        raise ConfigError(f"{origin.name}, episode {np.argmax(lengths < 1)}: indices gives it no steps.")
    if "terminated" in raw.steps:
        terminal = raw.steps["terminated"].reshape(-1)
        if len(terminal) != len(lengths):
            raise ConfigError(
                f"{origin.name}: terminal has {len(terminal):,} entries for {len(lengths):,} episodes."
            )
        raw.steps["terminated"] = np.zeros(count, terminal.dtype)
        raw.steps["terminated"][raw.starts + lengths - 1] = terminal
    if (rows := len(np.atleast_1d(next(iter(raw.obs.values()))))) != count + len(lengths):
        raise ConfigError(
            f"{origin.name}: obs has {rows:,} rows, but {count:,} steps in {len(lengths):,} episodes need "
            f"{count + len(lengths):,}."
        )
