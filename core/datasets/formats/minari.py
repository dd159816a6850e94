"""Minari datasets that are on this machine."""

import io
import json
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import ConfigError, StorageError
from ...spaces import Leaf, observation_leaves
from ...text import read_text
from ...tree import Path as Key
from ...tree import tree_items
from ...words import encode_words
from ..guards import is_numeric, reading, require_room
from ..raw_steps import RawSteps
from ..record import Origin
from .episodic import Episodes
from .minari_spaces import require_minari, space_from_json

METADATA, HDF5_FILE = "metadata.json", "main_data.hdf5"
ROLES = {
    "observations": "obs",
    "actions": "action",
    "rewards": "reward",
    "terminations": "terminated",
    "truncations": "truncated",
    "infos": "fields",
}


def minari_root() -> Path:
    """Where Minari keeps datasets by id. Its own function for this would create the folder."""
    return Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()


def read_minari(folder: Path, name: str) -> RawSteps:
    """`folder` holds metadata.json."""
    minari = require_minari(f"Reading the Minari dataset {name}")
    with reading(folder / METADATA, "Minari's metadata"):
        metadata = json.loads(read_text(folder / METADATA))
        if metadata["minari_version"] not in minari.supported_dataset_versions:
            raise StorageError(
                f"{name} is from Minari {metadata['minari_version']}, which the installed Minari "
                f"{minari.__version__} cannot read. Upgrade it."
            )
        origin = _origin(name, metadata)
        count, steps = int(metadata["total_episodes"]), int(metadata["total_steps"])
    leaves = observation_leaves(origin.observation_space) if origin.observation_space is not None else []
    require_room(name, (steps + count) * sum(leaf.size * np.dtype(leaf.dtype).itemsize for leaf in leaves))
    episodes = Episodes(origin, final_rows=True)
    is_hdf5 = metadata.get("data_format", "hdf5") == "hdf5"
    with reading(name, "a Minari dataset"):
        for index, arrays in enumerate(
            _from_hdf5(folder, count) if is_hdf5 else _from_arrow(folder, metadata)
        ):
            for leaf in leaves:
                if (key := ("obs", *leaf.path)) not in arrays:
                    raise ConfigError(f"{name}, episode {index}: {origin.label(key)} is missing.")
                arrays[key] = _decoded(arrays[key], leaf)
            episodes.add(index, arrays)
    raw = episodes.raw_steps()
    if len(raw.steps["action"]) != steps:
        raw.notes.append(f"Its metadata counts {steps:,} steps, but it holds {len(raw.steps['action']):,}.")
    return raw


def _origin(name: str, metadata: Mapping[str, Any]) -> Origin:
    origin, ours = Origin(name=name, format="Minari"), metadata.get("scoutrl", {})
    origin.labels = {(role,): key for key, role in ROLES.items()}
    # Without these, Minari would import and run the environment that the file names. We infer them instead.
    if "observation_space" in metadata:
        origin.observation_space = space_from_json(metadata["observation_space"])
    if "action_space" in metadata:
        origin.action_space = space_from_json(metadata["action_space"])
    origin.env_id = json.loads(metadata.get("env_spec") or "{}").get("id")
    origin.env_id = ours.get("env_id", origin.env_id)
    origin.field_descriptions = dict(ours.get("fields", {}))
    if (low := metadata.get("ref_min_score")) is not None and (
        high := metadata.get("ref_max_score")
    ) is not None:
        origin.reference_returns = float(low), float(high)
        origin.reference_task = json.loads(metadata.get("eval_env_spec") or metadata.get("env_spec") or "{}")
    return origin


def _from_hdf5(folder: Path, count: int) -> Iterator[dict[Key, np.ndarray]]:
    """Minari's own reader follows links out of the file, and is several times slower."""
    from .hdf5 import open_hdf5

    if not (folder / HDF5_FILE).is_file():
        raise StorageError(f"{folder} is incomplete: {HDF5_FILE} is missing.")
    with open_hdf5(folder / HDF5_FILE) as file:
        present = set(file.names(file.root))
        for index in range(count):
            if f"episode_{index}" not in present:
                raise StorageError(f"{file.path} is cut off: episode {index} of {count:,} is missing.")
            arrays = file.arrays(file.open(file.root, f"episode_{index}"))
            yield {
                (
                    ROLES[root],
                    *(int(part[7:]) if part.startswith("_index_") else part for part in rest),
                ): array.read()
                for (root, *rest), array in arrays.items()
                if root in ROLES
            }


def _from_arrow(folder: Path, metadata: Mapping[str, Any]) -> Iterator[dict[Key, np.ndarray]]:
    import minari
    from minari.dataset.minari_storage import MinariStorage

    if minari.__version__.startswith(("0.4.", "0.5.")):
        raise StorageError(
            f"Minari {minari.__version__} cuts the long episodes of Arrow and Parquet datasets short. "
            'Upgrade it: pip install "minari>=0.6"'
        )
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise StorageError(f"{folder / METADATA} does not give the spaces, without which it cannot be read.")
    for episode in MinariStorage.read(folder).get_episodes(range(metadata["total_episodes"])):
        parts = {role: episode[key] for key, role in ROLES.items()}
        yield {path: np.asarray(values) for path, values in tree_items(parts)}


def _decoded(values: np.ndarray, leaf: Leaf) -> np.ndarray:
    if leaf.kind == "text" and not is_numeric(values):
        texts = (text.decode() if isinstance(text, bytes) else str(text) for text in values)
        return np.stack([encode_words(text, leaf.size) for text in texts])
    # Versions differ in what their `jpeg_encoding` flag means, so the stored shape decides.
    if leaf.kind == "image" and values.ndim < 3 and values.shape[1:] != (math.prod(leaf.shape),):
        from PIL import Image

        return np.stack([np.asarray(Image.open(io.BytesIO(row), formats=["JPEG"])) for row in values])
    return values
