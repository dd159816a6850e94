"""Sources that are a few long arrays: D4RL's HDF5 files, NPZ files, and arrays from Python."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
import torch

from ..errors import ConfigError, did_you_mean
from ..tree import Path, Tree, tree_items
from .guards import require_room
from .log import FLAGS, Log
from .names import ALIASES, ColumnMap, normal
from .ordering import order_rows
from .record import Arrays, Origin, listed


class Stored(Protocol):
    """An array in a file, of which only the description has been read."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype: ...
    @property
    def nbytes(self) -> int: ...
    def read(self) -> np.ndarray: ...


def python_log(
    name: str, obs: Tree, next_obs: Tree, steps: Mapping[str, Any], fields: Mapping[str, Any], episodes: Any
) -> Log:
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
    log = Log(
        origin=Origin(name=name, format="arrays", labels={(role,): label for role, label in labels.items()}),
        obs={path: copied(values, labels["obs"]) for path, values in tree_items(obs)},
        next_obs={path: copied(values, labels["next_obs"]) for path, values in tree_items(next_obs)},
        steps={
            role: copied(each, labels.get(role, role)) for role, each in steps.items() if each is not None
        },
        fields={key: copied(values, key) for key, values in fields.items()},
    )
    if not log.obs or "action" not in log.steps:
        raise ConfigError(f"{name}: a dataset needs observations and actions.")
    log.origin.lines = range(len(np.atleast_1d(log.steps["action"])))
    order_rows(log, None if episodes is None else copied(episodes, "episodes"), None)
    return log


def stored_log(origin: Origin, stored: Mapping[str, Stored], columns: ColumnMap) -> Log:
    """`stored` has keys such as `actions`, `observations/image` and `infos/qpos`."""
    keys = {role: _keys_for(role, origin, stored, columns) for role in ALIASES}
    for role in ("obs", "action"):
        if not keys[role]:
            raise ConfigError(
                f"{origin.name} has no {'observations' if role == 'obs' else 'actions'}. Name the key with "
                f"columns.{role}=NAME. It has: {listed(list(stored), 20) or 'nothing'}."
            )
    used = [key for paths in keys.values() for key in paths.values()]
    for role, paths in keys.items():
        origin.labels |= {(role, *path): key for path, key in paths.items()}
    for key in used:
        if stored[key].dtype.hasobject:
            raise ConfigError(
                f"{origin.name}: {key} holds Python objects or rows of different lengths, which are never "
                "unpickled. Save it as one array of numbers, with a row for each step."
            )
    lengths = {stored[key].shape[:1] for role in ("obs", "action") for key in keys[role].values()}
    extra = [key for key in stored if key not in used and _is_field(key, stored[key], lengths)]
    # Linking and converting hold the observations twice for a moment.
    require_room(origin.name, sum(stored[key].nbytes for key in (*used, *extra, *keys["obs"].values())))

    def read(role: str) -> Arrays:
        return {path: stored[key].read() for path, key in keys[role].items()}

    log = Log(
        origin=origin,
        obs=read("obs"),
        next_obs=read("next_obs"),
        steps={role: read(role)[()] for role in ("action", "reward", *FLAGS) if keys[role]},
        fields={normal(key.removeprefix("infos/")): stored[key].read() for key in extra},
    )
    origin.lines = range(len(np.atleast_1d(log.steps["action"])))
    if "indices" in stored and "acts" in stored:
        _split_imitation(log, stored["indices"])
    else:
        order_rows(log, read("episode").get(()), read("step").get(()))
    return log


def _keys_for(role: str, origin: Origin, stored: Mapping[str, Stored], columns: ColumnMap) -> dict[Path, str]:
    def under(name: str) -> dict[Path, str]:
        parts, depth = {key: key.split("/") for key in stored}, name.count("/") + 1
        found = {
            tuple(each[depth:]): key
            for key, each in parts.items()
            if normal("/".join(each[:depth])) == normal(name)
        }
        return {path: key for path, key in found.items() if role in ("obs", "next_obs") or not path}

    if role == "next_obs" and "obs" in columns and role not in columns:
        return {}  # the usual key would follow other observations than the chosen ones
    if role not in columns:
        return next(filter(None, map(under, ALIASES[role])), {})
    keys: dict[Path, str] = {}
    for path, names in columns[role].items():
        for name in names:
            if len(names) > 1 and role not in ("obs", "next_obs"):
                raise ConfigError(f"columns.{role} must name one array of {origin.name}, got {names}.")
            if not (found := under(name)):
                hint = did_you_mean(name, stored) or f" It has: {listed(list(stored), 20)}."
                raise ConfigError(f"{origin.name} has no key {name!r}, which columns.{role} names.{hint}")
            root = (*path, name.rpartition("/")[2]) if len(names) > 1 else path
            keys |= {(*root, *rest): key for rest, key in found.items()}
    return keys


def _is_field(key: str, array: Stored, lengths: set[tuple[int, ...]]) -> bool:
    is_known = any(normal(key.partition("/")[0]) in ALIASES[role] for role in ("next_obs", *FLAGS))
    return array.dtype.kind in "biuf" and array.shape[:1] in lengths and not is_known and key != "indices"


def _split_imitation(log: Log, indices: Stored) -> None:
    """`imitation` keeps where episodes begin, and one `terminal` for each, time limits included."""
    origin, count = log.origin, len(np.atleast_1d(log.steps["action"]))
    origin.format = "imitation NPZ"
    require_room(origin.name, indices.nbytes)
    log.starts = np.append(0, indices.read()).astype(np.int64)
    if (lengths := np.diff(log.starts, append=count)).min() < 1:
        raise ConfigError(f"{origin.name}, episode {np.argmax(lengths < 1)}: indices gives it no steps.")
    if "terminated" in log.steps:
        terminal = log.steps["terminated"].reshape(-1)
        if len(terminal) != len(lengths):
            raise ConfigError(
                f"{origin.name}: terminal has {len(terminal):,} entries for {len(lengths):,} episodes."
            )
        log.steps["terminated"] = np.zeros(count, terminal.dtype)
        log.steps["terminated"][log.starts + lengths - 1] = terminal
    if (rows := len(np.atleast_1d(next(iter(log.obs.values()))))) != count + len(lengths):
        raise ConfigError(
            f"{origin.name}: obs has {rows:,} rows, but {count:,} steps in {len(lengths):,} episodes need "
            f"{count + len(lengths):,}."
        )
