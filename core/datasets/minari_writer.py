"""Writing a dataset in Minari's HDF5 layout."""

import contextlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from ..errors import StorageError
from ..files import write_text, writing
from ..tree import tree_from_items
from .dataset import Dataset
from .formats.minari import HDF5_FILE, METADATA, minari_root
from .formats.minari_spaces import require_minari, space_to_json


def require_vacant(folder: Path) -> None:
    """Refuse a place that holds something or cannot be written, before the work of filling it."""
    with writing(folder):
        _remove_abandoned(folder.resolve().parent)
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise StorageError(f"{folder} exists already, and is never overwritten. Choose another out=.")
        parent = next(parent for parent in folder.resolve().parents if parent.exists())
        tempfile.TemporaryFile(dir=parent).close()


def write_minari(dataset: Dataset, folder: Path, metadata: Mapping[str, Any]) -> None:
    """`folder` appears whole or not at all. `metadata` is added to what Minari needs."""
    version, target = require_minari("Writing a Minari dataset").__version__, folder.resolve()
    require_vacant(folder)
    with writing(folder), _partial_folder(target) as partial:
        (partial / "data").mkdir(parents=True)
        _write_episodes(dataset, partial / "data" / HDF5_FILE)
        described = {
            "dataset_id": _dataset_id(target),
            "minari_version": version,
            "data_format": "hdf5",
            "jpeg_encoding": False,
            "total_episodes": len(dataset.returns),
            "total_steps": len(dataset),
            "dataset_size": round((partial / "data" / HDF5_FILE).stat().st_size / 1e6, 1),
            "observation_space": space_to_json(dataset.observation_space),
            "action_space": space_to_json(dataset.action_space),
        }
        if dataset.reference_returns is not None:
            described["ref_min_score"], described["ref_max_score"] = dataset.reference_returns
        write_text(partial / "data" / METADATA, json.dumps({**described, **metadata}) + "\n")
        with contextlib.suppress(FileNotFoundError):
            target.rmdir()  # Windows renames onto nothing. This fails if something has appeared there.
        partial.rename(target)


@contextlib.contextmanager
def _partial_folder(target: Path) -> Iterator[Path]:
    """A place beside `target` to write in. Its lock, which dies with the process, shows that it is in use."""
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    target.parent.mkdir(parents=True, exist_ok=True)
    lock = Path(f"{partial}.lock")
    try:
        with filelock.FileLock(lock):
            yield partial
    finally:
        _remove(partial, lock)


def _remove_abandoned(parent: Path) -> None:
    """Delete what killed writers have left in `parent`."""
    for path in parent.glob(".*.partial*"):
        if match := re.fullmatch(r"(\..+\.\d+\.partial)(\.lock)?", path.name):
            lock = parent / f"{match[1]}.lock"
            with contextlib.suppress(OSError):  # which includes the time-out on a living writer's lock
                with filelock.FileLock(lock, blocking=False):
                    pass
                _remove(parent / match[1], lock)


def _remove(partial: Path, lock: Path) -> None:
    shutil.rmtree(partial, ignore_errors=True)
    lock.unlink(missing_ok=True)


def _dataset_id(folder: Path) -> str:
    root = minari_root().resolve()
    name = folder.relative_to(root).as_posix() if root in folder.parents else folder.name
    name = re.sub(r"[^-\w/]", "_", name)
    return name if re.search(r".-v\d+$", name) else f"{name}-v0"


def _write_episodes(dataset: Dataset, path: Path) -> None:
    import h5py

    record, starts, writer = dataset.record, dataset.record.episode_starts().tolist(), _Writer()
    with path.open("w+b") as disk:
        with h5py.File(disk, "w", libver=("v108", "v108")) as file:
            for index, steps in enumerate(map(slice, starts, starts[1:])):
                rows = np.append(record.rows[steps], record.next_rows[steps.stop - 1])
                contents = {
                    "observations": tree_from_items((key, each[rows]) for key, each in record.states.items()),
                    "actions": record.action[steps],
                    "rewards": dataset.reward.numpy(force=True)[steps],
                    "terminations": record.terminated[steps],
                    "truncations": record.truncated[steps],
                    "infos": {name: values[rows] for name, values in record.fields.items()},
                }
                group = writer.write(file.id, f"episode_{index}", contents)
                writer.annotate(group, {"id": index, "total_steps": steps.stop - steps.start})
        disk.flush()
        os.fsync(disk.fileno())


class _Writer:
    """h5py's low-level calls. An episode is many small arrays, for which the usual ones are slow."""

    def __init__(self) -> None:
        import h5py

        self._h5py = h5py
        self._types: dict[np.dtype, Any] = {}
        self._scalar = h5py.h5s.create(h5py.h5s.SCALAR)
        # Without time stamps, the same data gives the same bytes.
        self._array_options = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        self._group_options = h5py.h5p.create(h5py.h5p.GROUP_CREATE)
        self._array_options.set_obj_track_times(False)
        self._group_options.set_obj_track_times(False)

    def write(self, parent: Any, name: str, contents: Any) -> Any:
        h5py = self._h5py
        if isinstance(contents, np.ndarray):
            if contents.dtype not in self._types:
                self._types[contents.dtype] = h5py.h5t.py_create(contents.dtype, logical=True)
            kind, shape = self._types[contents.dtype], h5py.h5s.create_simple(contents.shape)
            array = h5py.h5d.create(parent, name.encode(), kind, shape, dcpl=self._array_options)
            array.write(h5py.h5s.ALL, h5py.h5s.ALL, contents, kind)
            return array
        group = h5py.h5g.create(parent, name.encode(), gcpl=self._group_options)
        if isinstance(contents, tuple):
            contents = {f"_index_{index}": branch for index, branch in enumerate(contents)}
        for key, branch in contents.items():
            self.write(group, str(key).replace("/", "_"), branch)
        return group

    def annotate(self, group: Any, numbers: Mapping[str, int]) -> None:
        kind = self._h5py.h5t.NATIVE_INT64
        for name, number in numbers.items():
            self._h5py.h5a.create(group, name.encode(), kind, self._scalar).write(
                np.array(number, np.int64), kind
            )
