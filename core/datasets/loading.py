"""Finding a dataset, and choosing its reader by what the file holds."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from ..errors import ConfigError, StorageError, did_you_mean
from ..files import PathLike
from .dataset import Dataset
from .log import Log, link
from .minari_reader import HDF5_FILE, METADATA, minari_root, read_minari
from .names import ColumnMap, column_map
from .npz import read_npz

_FORMATS = "a Minari id or folder, or an HDF5, NPZ, Parquet or CSV file"


def load_dataset(
    source: PathLike | Dataset,
    *,
    columns: Mapping[str, Any] | None = None,
    observation_space: gym.Space[Any] | None = None,
    action_space: gym.Space[Any] | None = None,
    max_episode_steps: int | None = None,
) -> Dataset:
    """Read a dataset into memory, on the CPU.

    Args:
        source: A Minari id or folder; a D4RL or robomimic HDF5 file; an NPZ, CSV, TSV or Parquet file.
        columns: The source's names for ours, such as `{"obs": ["x", "y"], "reward": "score"}`.
        observation_space: What the data is checked against and converted to, as is `action_space`. By
            default the source's own, or else inferred.
        max_episode_steps: The time limit, for a source that does not mark where it was reached.
    """
    mapped = column_map(columns)
    if isinstance(source, Dataset):
        if mapped:
            raise ConfigError(f"{source.name} has been read already, so it takes no columns.")
        if observation_space is None and action_space is None and max_episode_steps is None:
            return source
        observation_space = source.observation_space if observation_space is None else observation_space
        action_space = source.action_space if action_space is None else action_space
        return Dataset(source.record.map_steps(np.copy), observation_space, action_space, max_episode_steps)
    if not isinstance(source, str | os.PathLike) or source == "":
        raise ConfigError(f"dataset must be {_FORMATS}; got {source!r:.60}.")
    spaces = observation_space, action_space
    return Dataset(link(_read(os.fspath(source), mapped, spaces)), *spaces, max_episode_steps)


def _read(
    source: str, columns: ColumnMap, spaces: tuple[gym.Space[Any] | None, gym.Space[Any] | None]
) -> Log:
    path = Path(source).expanduser()
    try:
        if folder := _minari_folder(path):
            if columns:
                raise ConfigError(f"{source} is a Minari dataset, whose names are fixed. Leave columns out.")
            return read_minari(folder, source)
        if not path.exists():
            raise _missing(source, path)
        if path.is_dir():
            raise StorageError(f"{path} is a folder without data/{METADATA}. A dataset is {_FORMATS}.")
        with path.open("rb") as file:
            opening = file.read(8)
    except OSError as error:
        raise StorageError(f"Cannot read {path}: {error.strerror}.") from error
    suffix = path.suffix.lower()
    if not opening:
        raise StorageError(f"{path} is empty.")
    if re.match(rb"\x80[\x02-\x05]", opening) or suffix in (".pkl", ".pickle", ".pt", ".pth"):
        raise StorageError(
            f"{path} is a pickle, which could run code, so it is never opened. "
            "Load it yourself if you trust it, and pass its arrays to Dataset.from_arrays."
        )
    # The readers are imported here because their libraries take time and memory to load.
    if opening.startswith(b"PK\x03\x04"):
        return read_npz(path, columns)
    if opening.startswith(b"PAR1"):
        from .parquet import read_parquet

        return read_parquet(path, columns, *spaces)
    if opening.startswith(b"\x89HDF") or suffix in (".h5", ".hdf5"):
        from .hdf5_layouts import read_hdf5

        return read_hdf5(path, columns)
    if suffix in (".npz", ".npy", ".parquet", ".xls", ".json", ".jsonl"):
        raise StorageError(f"{path} is damaged or in another format. A dataset is {_FORMATS}.")
    from .delimited import read_delimited

    return read_delimited(path, columns, *spaces)


def _minari_folder(path: Path) -> Path | None:
    """The folder with the metadata, from the dataset's id, its folder, or anything in that."""
    if not path.exists():
        path = minari_root() / path
    candidates = [path.parent] if path.name in (METADATA, HDF5_FILE) else [path / "data", path]
    return next((folder for folder in candidates if (folder / METADATA).is_file()), None)


def _missing(source: str, path: Path) -> StorageError:
    if re.fullmatch(r"\w[-\w/]*-v\d+", source):
        return StorageError(
            f"There is no dataset {source}, here or in {minari_root()}. Nothing is downloaded for you: "
            f"for a public one, run `minari download {source}`."
        )
    neighbours = [each.name for each in path.parent.iterdir()] if path.parent.is_dir() else []
    return StorageError(f"There is no dataset at {path}.{did_you_mean(path.name, neighbours)}")
