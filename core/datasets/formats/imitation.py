"""The `imitation` library's trajectories in Hugging Face's formats, where each row is a whole episode."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from ...errors import ConfigError, StorageError
from ...text import read_text
from ..guards import reading, require_room
from ..raw_steps import RawSteps
from ..record import Origin
from .cells import BadCell, Cells, is_list
from .episodic import Episodes

_ROLES = {"obs": "obs", "acts": "action", "rews": "reward"}


def holds_trajectories(schema: Any) -> bool:
    """Whether an Arrow schema is this library's. A table of steps has no list of `infos` in each row."""
    has_names = {"obs", "acts", "infos", "terminal"} <= set(schema.names)
    return has_names and all(is_list(schema.field(name).type) for name in ("obs", "acts", "infos"))


def read_saved_folder(folder: Path) -> RawSteps:
    """What `save_to_disk` writes: Arrow streams, which `state.json` lists."""
    with reading(folder, "a Hugging Face dataset"):
        listed = json.loads(read_text(folder / "state.json"))["_data_files"]
        files = [folder / Path(entry["filename"]).name for entry in listed]
        require_room(folder, sum(file.stat().st_size for file in files))
        return _read(folder, (batch for file in files for batch in _stream(file)))


def read_parquet_trajectories(source: Path, files: Sequence[Path]) -> RawSteps:
    """The form that the same datasets have on the Hugging Face Hub."""
    return _read(source, (batch for file in files for batch in pa.parquet.ParquetFile(file).iter_batches(16)))


def _stream(file: Path) -> Iterator[Any]:
    with pa.OSFile(str(file)) as source:
        yield from pa.ipc.open_stream(source)


def _read(source: Path, batches: Iterable[Any]) -> RawSteps:
    origin = Origin(name=str(source), format="imitation trajectories")
    origin.labels = {(role,): key for key, role in _ROLES.items()}
    origin.labels["terminated",] = "terminal"
    episodes, cells, index = Episodes(origin, final_rows=True), Cells(), 0
    for batch in batches:
        if not holds_trajectories(batch.schema):
            raise StorageError(
                f"{source} is a Hugging Face dataset, but not one of imitation's, with obs, acts, infos and "
                "terminal. Save it with to_parquet, and give that file."
            )
        for row in range(len(batch)):
            episode: dict[tuple[str | int, ...], np.ndarray] = {}
            for key in _ROLES.keys() & set(batch.schema.names):
                try:
                    episode[_ROLES[key],] = cells.numbers(batch[key][row].values, 0, decides=False)
                except BadCell as bad:
                    raise ConfigError(
                        f"{source}, episode {index}, step {bad.row}: {key} {bad.problem}"
                    ) from None
            is_last = np.arange(len(episode["action",])) == len(episode["action",]) - 1
            # `terminal` is true at time limits too, so it is no statement about them.
            episodes.add(index, episode | {("terminated",): is_last & bool(batch["terminal"][row].as_py())})
            index += 1
    return episodes.raw_steps()
