"""The result of a search: the best policy found at each place of the map."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike

from ...core.errors import StorageError
from ...core.files import PathLike, load_tensors, save_tensors
from ...core.policy import Policy
from ...core.policy.spec import PolicySpec
from ...core.run.directory import RunDirectory
from .genome import RAW, Network
from .search import Array, Ranges, finite

FILE_NAME, FORMAT_VERSION = "archive.pt", 2
RESCORED_FILE_NAME = "rescored_archive.pt"
_ARRAYS = ("genomes", "returns", "positions", "ranges")


@dataclass(frozen=True, kw_only=True, eq=False)
class PolicyArchive:
    """The first three arrays have a row for each cell of the map that any policy reached."""

    genomes: Array
    returns: Array
    positions: Array
    """Each policy's value of `fields`."""
    fields: tuple[str, ...]
    ranges: Array
    map_cells: int
    spec: PolicySpec
    obs_ranges: Ranges
    unit_biases: bool = False

    def __len__(self) -> int:
        return len(self.returns)

    @property
    def network(self) -> Network:
        return Network(self.spec, self.obs_ranges, self.unit_biases)

    def policy(self, row: int) -> Policy:
        return self.network.policy(self.genomes[row])

    def best_first(self, random: np.random.Generator) -> list[int]:
        """The best row, then the others in random order, so that any first few are spread over the map."""
        best, order = int(self.returns.argmax()), random.permutation(len(self))
        return [best, *order[order != best].tolist()]

    def best(self) -> Policy:
        return self.policy(int(self.returns.argmax()))

    def nearest(self, position: ArrayLike) -> Policy:
        """The policy that came closest to `position`, with each axis measured as a share of its range."""
        wanted = finite("near", position, (len(self.ranges),))
        gaps = (self.positions - wanted) / np.ptp(self.ranges, axis=1)
        return self.policy(int(np.square(gaps).sum(1).argmin()))

    def save(self, path: PathLike) -> None:
        arrays = {name: torch.tensor(getattr(self, name)) for name in _ARRAYS}
        plain = {"fields": self.fields, "map_cells": self.map_cells, "obs_ranges": self.obs_ranges}
        plain |= {"unit_biases": self.unit_biases, "spec": dataclasses.asdict(self.spec)}
        save_tensors(Path(path).expanduser(), "archive", FORMAT_VERSION, arrays | plain)


def is_archive(path: PathLike) -> bool:
    """Whether it is an archive's file, or the run directory of a population method."""
    place = Path(path).expanduser()
    return (place / FILE_NAME).exists() or place.name in (FILE_NAME, RESCORED_FILE_NAME)


def is_rescored(run_dir: Path) -> bool:
    """Whether the run has searched no further since it last rescored its archive."""
    return (run_dir / RESCORED_FILE_NAME).exists() and "rescored_qd_score" in RunDirectory(
        run_dir
    ).read_summary()


def load_archive(path: PathLike) -> PolicyArchive:
    """The archive in a file, or that of a population method's run: the rescored one, if it is up to date."""
    file = Path(path).expanduser()
    if file.is_dir():
        if not (file / FILE_NAME).exists():
            raise StorageError(f"{file} has no {FILE_NAME}: only the run of a population method has one.")
        file /= RESCORED_FILE_NAME if is_rescored(file) else FILE_NAME
    saved = load_tensors(file, "archive", FORMAT_VERSION)
    try:
        return PolicyArchive(
            **{name: saved[name].numpy() for name in _ARRAYS},
            fields=tuple(saved["fields"]),
            map_cells=saved["map_cells"],
            spec=PolicySpec.from_dict(saved["spec"]),
            obs_ranges=saved.get("obs_ranges", RAW),
            unit_biases=saved.get("unit_biases", False),
        )
    except (KeyError, TypeError, AttributeError) as error:
        raise StorageError(f"{file} is damaged: a part is missing or malformed.") from error
