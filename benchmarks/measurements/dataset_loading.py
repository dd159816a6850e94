"""The time and memory that loading a dataset takes, on Hopper-sized transitions."""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import psutil

from ...core.datasets import Dataset, load_dataset
from ...core.datasets.minari_writer import write_minari
from .trial import peak_megabytes, run_process

Arrays: TypeAlias = dict[str, np.ndarray]
_EPISODE_STEPS = 1000


def loading_costs(size: int = 1_000_000, larger: int | None = 10_000_000) -> list[dict[str, Any]]:
    """Each format at `size` transitions, and D4RL's at `larger` too.

    `peak_bytes` is what loading adds to a process that has read a small file of the format, and `ratio` is
    that over the size of the arrays in binary form. The file is in the system's cache.
    """
    cases = [(name, size) for name in _FORMATS] + ([("D4RL HDF5", larger)] if larger else [])
    return [_cost(name, count) for name, count in cases]


def _cost(name: str, count: int) -> dict[str, Any]:
    file_name, write = _FORMATS[name]
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder, f"small-{file_name}"), _arrays(_EPISODE_STEPS))
        arrays = _arrays(count)
        write(Path(folder, file_name), arrays)
        array_bytes = sum(values.nbytes for values in arrays.values())
        del arrays
        command = [sys.executable, "-m", f"{__package__}.dataset_loading", file_name]
        measured = json.loads(run_process(command, Path(folder)).splitlines()[-1])
    sizes = {"array_bytes": array_bytes, "ratio": measured["peak_bytes"] / array_bytes}
    return {"format": name, **measured, **sizes}


def _arrays(count: int) -> Arrays:
    """Without next observations, which would double the size that the peak is compared with."""
    random, terminals = np.random.default_rng(0), np.zeros(count, bool)
    terminals[_EPISODE_STEPS - 1 :: 2 * _EPISODE_STEPS] = True
    return {
        "observations": random.standard_normal((count, 11), np.float32),
        "actions": random.random((count, 3), np.float32),
        "rewards": random.random(count, np.float32),
        "terminals": terminals,
        "timeouts": (np.arange(1, count + 1) % _EPISODE_STEPS == 0) & ~terminals,
    }


def _write_hdf5(path: Path, arrays: Arrays) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        file.update(arrays)


def _write_npz(path: Path, arrays: Arrays) -> None:
    np.savez(path, allow_pickle=False, **arrays)


def _write_minari(path: Path, arrays: Arrays) -> None:
    obs, actions, rewards, terminated, truncated = arrays.values()
    write_minari(Dataset.from_arrays(obs, actions, rewards, terminated, truncated), path, {})


def _write_table(path: Path, arrays: Arrays) -> None:
    import pyarrow.csv
    import pyarrow.parquet

    obs, actions, rewards, terminated, truncated = arrays.values()
    columns = {
        "episode": np.arange(len(obs)) // _EPISODE_STEPS,
        **{f"obs_{index}": column for index, column in enumerate(obs.T)},
        **{f"action_{index}": column for index, column in enumerate(actions.T)},
    }
    table = pyarrow.table(columns | {"reward": rewards, "terminated": terminated, "truncated": truncated})
    (pyarrow.csv.write_csv if path.suffix == ".csv" else pyarrow.parquet.write_table)(table, path)


_FORMATS: dict[str, tuple[str, Callable[[Path, Arrays], None]]] = {
    "D4RL HDF5": ("data.hdf5", _write_hdf5),
    "NPZ": ("data.npz", _write_npz),
    "Minari": ("data", _write_minari),
    "Parquet": ("data.parquet", _write_table),
    "CSV": ("data.csv", _write_table),
}


def _measure(path: str) -> None:
    load_dataset(f"small-{path}")  # the readers import their libraries when first used
    before, started, cpu = psutil.Process().memory_info().rss, time.perf_counter(), time.process_time()
    dataset = load_dataset(path)
    times = {"seconds": time.perf_counter() - started, "cpu_seconds": time.process_time() - cpu}
    print(
        json.dumps(
            {"transitions": len(dataset), **times, "peak_bytes": int(peak_megabytes() * 2**20) - before}
        )
    )


if __name__ == "__main__":
    _measure(sys.argv[1])
