"""Telling the layouts of an HDF5 file apart, and reading robomimic's, with a group for each demonstration."""

import contextlib
import json
import re
from pathlib import Path
from typing import Any

from ...errors import ConfigError, StorageError, did_you_mean
from ..guards import require_room
from ..names import ColumnMap
from ..raw_steps import RawSteps
from ..record import Origin, listed
from .arrays import stored_steps
from .d3rlpy import read_d3rlpy
from .episodic import Episodes
from .hdf5 import Array, File, open_hdf5

_ROBOMIMIC = {"obs": "obs", "next_obs": "next_obs", "actions": "action", "rewards": "reward", "dones": "done"}


def read_hdf5(path: Path, columns: ColumnMap) -> RawSteps:
    with open_hdf5(path) as file:
        names = file.names(file.root)
        if "episode_0" in names:
            raise StorageError(f"{path} is a part of a Minari dataset, whose metadata.json is not beside it.")
        if {"num_episodes", "columns"} <= set(names):
            columns.require_unmapped(path, "a d3rlpy dump")
            return read_d3rlpy(file)
        data = file.open(file.root, "data") if "data" in names else None
        if data is not None and not isinstance(data, Array):
            demos = [name for name in file.names(data) if re.fullmatch(r"demo_\d+", name)]
            if demos:
                return _read_robomimic(file, data, sorted(demos, key=lambda name: int(name[5:])), columns)
        arrays = {"/".join(key): array for key, array in file.arrays(file.root, skip=("metadata",)).items()}
        return stored_steps(Origin(name=str(path), format="D4RL HDF5"), arrays, columns)


def _read_robomimic(file: File, data: Any, demos: list[str], columns: ColumnMap) -> RawSteps:
    if columns.parts.keys() - {"obs"} or list(columns.parts.get("obs", [()])) != [()]:
        raise ConfigError(
            f"For a robomimic file such as {file.path}, only columns.obs=[KEY,...] can be chosen."
        )
    origin = Origin(name=str(file.path), format="robomimic HDF5")
    origin.labels = {(role,): key for key, role in _ROBOMIMIC.items()}
    with contextlib.suppress(TypeError, ValueError, KeyError):
        origin.env_id = str(json.loads(file.attribute(data, "env_args"))["env_name"])
    chosen = columns.parts.get("obs", {}).get(())
    stored = [_demonstration(origin, name, file.arrays(file.open(data, name)), chosen) for name in demos]
    require_room(
        file.path, sum(each.nbytes * (1 + (key[0] == "obs")) for demo in stored for key, each in demo.items())
    )
    episodes = Episodes(origin, final_rows=False)
    for name, demo in zip(demos, stored, strict=True):
        episodes.add(name, {key: array.read() for key, array in demo.items()})
    return episodes.raw_steps()


def _demonstration(
    origin: Origin, name: str, arrays: dict[tuple[str, ...], Array], chosen: list[str] | None
) -> dict[tuple[str | int, ...], Array]:
    keys = [key[1] for key in arrays if key[0] == "obs" and len(key) > 1]
    for key in chosen or ():
        if key not in keys:
            hint = did_you_mean(key, keys) or f" It has: {listed(keys, 20) or 'none'}."
            raise ConfigError(f"{origin.name}, episode {name}: obs has no key {key!r}.{hint}")
    demo: dict[tuple[str | int, ...], Array] = {
        (_ROBOMIMIC[root], *rest): array
        for (root, *rest), array in arrays.items()
        if root in _ROBOMIMIC and (chosen is None or not rest or rest[0] in chosen)
    }
    if not any(key[0] == "obs" for key in demo):
        if ("states",) not in arrays:
            raise ConfigError(f"{origin.name}, episode {name}: obs is missing.")
        # A raw file, from which no observations have been extracted, has the simulator's states.
        demo["obs",], origin.labels["obs",] = arrays["states",], "states"
    return demo
