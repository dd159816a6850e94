"""The HDF5 files that d3rlpy 2 dumps, with arrays such as `observations_7` for each episode."""

import re

import numpy as np

from ...errors import StorageError
from ...tree import Path
from ..guards import require_room
from ..raw_steps import RawSteps
from ..record import Origin
from .episodic import Episodes
from .hdf5 import Array, File

_ROLES = {"observations": "obs", "actions": "action", "rewards": "reward", "terminated": "terminated"}
_NAME = re.compile(rf"({'|'.join(_ROLES)})_(\d+)(?:_(\d+))?")  # a second number counts a tuple's parts


def read_d3rlpy(file: File) -> RawSteps:
    origin = Origin(name=str(file.path), format="d3rlpy HDF5")
    origin.labels = {(role,): key for key, role in _ROLES.items()}
    arrays = file.arrays(file.root)
    require_room(file.path, 2 * sum(array.nbytes for array in arrays.values()))
    stored: dict[int, dict[Path, Array]] = {}
    for path, array in arrays.items():
        if match := _NAME.fullmatch("/".join(path)):
            key = (_ROLES[match[1]],) if match[3] is None else (_ROLES[match[1]], int(match[3]))
            stored.setdefault(int(match[2]), {})[key] = array
    episodes, count = Episodes(origin, final_rows=False), int(arrays["num_episodes",].read())
    for index in range(count):
        if not {("action",), ("terminated",)} <= stored.get(index, {}).keys():
            raise StorageError(f"{file.path} is cut off: d3rlpy's episode {index} of {count:,} is missing.")
        episode = {key: array.read() for key, array in sorted(stored[index].items())}
        is_last = np.arange(len(episode["action",])) == len(episode["action",]) - 1
        terminated = is_last & bool(episode["terminated",])
        episodes.add(index, episode | {("terminated",): terminated, ("truncated",): is_last & ~terminated})
    return episodes.raw_steps()
