"""Finding a dataset, and choosing its reader by what the file holds."""

import dataclasses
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
from .formats.minari import HDF5_FILE, METADATA, minari_root, read_minari
from .formats.npz import read_npz
from .inference import declared_actions, require_same_kind, v1_actions
from .names import ColumnMap
from .raw_steps import RawSteps, link
from .record import listed

_FORMATS = "a Minari id, a Minari, LeRobot or imitation folder, or an HDF5, NPZ, Parquet or CSV file"


def load_dataset(
    source: PathLike | Dataset,
    *,
    columns: Mapping[str, Any] | None = None,
    observation_space: gym.Space[Any] | None = None,
    action_space: Any = None,
    max_episode_steps: int | None = None,
    v1_spaces: bool = False,
) -> Dataset:
    """Read a dataset into memory, on the CPU.

    Args:
        source: A Minari id; a Minari, LeRobot or imitation folder; a D4RL, robomimic or d3rlpy HDF5 file;
            an NPZ, CSV, TSV or Parquet file.
        columns: The source's names for ours, such as `{"obs": ["x", "y"], "reward": "score"}`.
        observation_space: What the data is checked against and converted to. By default the source's own,
            or else inferred.
        action_space: Likewise. It may also be "continuous", "discrete", a number of choices or (low, high).
        max_episode_steps: The time limit, for a source that does not mark where it was reached.
        v1_spaces: Infer spaces as the first release did, to resume a run whose networks it built.
    """
    mapped = ColumnMap.of(columns)
    actions = mapped.action_space if action_space is None else action_space
    if isinstance(source, Dataset):
        if mapped != ColumnMap(action_space=mapped.action_space):
            raise ConfigError(f"{source.name} has been read already, so it takes no columns.")
        dataset = _fitted_again(source, observation_space, actions, max_episode_steps, v1_spaces)
    elif not isinstance(source, str | os.PathLike) or source == "":
        raise ConfigError(f"dataset must be {_FORMATS}; got {source!r:.60}.")
    else:
        known = actions if isinstance(actions, gym.Space) else None
        raw = _read(
            os.fspath(source), dataclasses.replace(mapped, observations=observation_space, actions=known)
        )
        raw.trusts_ends |= mapped.trust_ends
        if mapped.reward_is_a_cost:
            raw.steps["reward"] = -raw.steps["reward"].astype(np.float32)
            raw.origin.labels["reward",] = [f"minus {raw.origin.label(('reward',))}"]
        record = link(raw)
        del raw  # its next observations are a second copy of the states
        dataset = Dataset(record, observation_space, actions, max_episode_steps, v1_spaces=v1_spaces)
    if action_space is not None and mapped.action_space is not None:
        declared = declared_actions(mapped.action_space, dataset.record.action)
        require_same_kind(dataset.name, declared, dataset.action_space)
    return dataset


def _fitted_again(
    source: Dataset, observations: gym.Space[Any] | None, actions: Any, limit: int | None, v1_spaces: bool
) -> Dataset:
    if observations is None and actions is None and limit is None and not v1_spaces:
        return source
    if observations is None and not source.has_inferred_observations:
        observations = source.observation_space
    keeps_actions = actions is None
    if keeps_actions:
        actions = source.action_space
        if v1_spaces and source.has_inferred_actions and isinstance(actions, gym.spaces.Box):
            # The bounds stand for the steps that have been dropped since the space was inferred.
            actions = v1_actions(
                source.record.origin, np.concatenate([source.record.action, [actions.low, actions.high]])
            )
    dataset = Dataset(source.record.map_steps(np.copy), observations, actions, limit, v1_spaces=v1_spaces)
    dataset.has_inferred_actions = keeps_actions and source.has_inferred_actions
    return dataset


def _read(source: str, columns: ColumnMap) -> RawSteps:
    path = Path(source).expanduser()
    try:
        if folder := _minari_folder(path):
            columns.require_unmapped(source, "a Minari dataset")
            return read_minari(folder, source)
        if not path.exists():
            raise _missing(source, path)
        if path.is_dir():
            return _read_folder(path, columns)
        with path.open("rb") as file:
            opening = file.read(8)
    except OSError as error:
        raise StorageError(f"Cannot read {path}: {error.strerror}.") from error
    return _read_file(path, opening, columns)


# The readers are imported where they are needed, because their libraries take time and memory to load.
def _read_folder(path: Path, columns: ColumnMap) -> RawSteps:
    from .formats.imitation import read_saved_folder
    from .formats.lerobot import INFO, read_lerobot
    from .formats.parquet import read_parquet

    if (path / INFO).is_file():
        return read_lerobot(path, columns)
    if (path / "state.json").is_file():
        columns.require_unmapped(path, "a Hugging Face dataset")
        return read_saved_folder(path)
    if shards := sorted(path.glob("data/train-*.parquet")):  # a download from the Hugging Face Hub
        return read_parquet(path, shards, columns)
    if splits := sorted(str(file.parent) for file in path.glob("*/state.json")):
        raise StorageError(f"{path} holds the splits of a Hugging Face dataset. Give one: {listed(splits)}.")
    raise StorageError(
        f"{path} is a folder without data/{METADATA}, {INFO} or state.json. A dataset is {_FORMATS}."
    )


def _read_file(path: Path, opening: bytes, columns: ColumnMap) -> RawSteps:
    suffix = path.suffix.lower()
    if not opening:
        raise StorageError(f"{path} is empty.")
    if re.match(rb"\x80[\x02-\x05]", opening) or suffix in (".pkl", ".pickle", ".pt", ".pth"):
        raise StorageError(
            f"{path} is a pickle, which could run code, so it is never opened. "
            "Load it yourself if you trust it, and pass its arrays to Dataset.from_arrays."
        )
    if opening.startswith(b"PK\x03\x04"):
        return read_npz(path, columns)
    if opening.startswith(b"PAR1"):
        from .formats.parquet import read_parquet

        return read_parquet(path, [path], columns)
    if opening.startswith(b"\x89HDF") or suffix in (".h5", ".hdf5"):
        from .formats.hdf5_layouts import read_hdf5

        return read_hdf5(path, columns)
    if suffix in (".npz", ".npy", ".parquet", ".xls", ".json", ".jsonl"):
        raise StorageError(f"{path} is damaged or in another format. A dataset is {_FORMATS}.")
    from .formats.csv import read_csv

    return read_csv(path, columns)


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
