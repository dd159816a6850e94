"""How much more of the host's memory this process may take. Workers import this, so it needs no torch."""

import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import psutil

from .errors import ConfigError

Item = TypeVar("Item")

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_MEASURABLE = 2**23  # allocators take memory in large blocks, so less growth than this says little


class Room(NamedTuple):
    free: int
    """In bytes."""
    where: str

    def require(self, size: float, what: str, settings: str) -> None:
        """Raise unless `size` bytes fit. `settings` names what the user can lower."""
        if size > self.free:
            raise ConfigError(
                f"{what} needs {size / 2**30:,.1f} GiB, but {max(self.free, 0) / 2**30:,.1f} GiB are free "
                f"{self.where}. Lower {settings}."
            )


class _CgroupFiles(NamedTuple):
    limit: str
    usage: str
    file_cache: tuple[str, str]
    """The entries of memory.stat that count as used, but that the kernel gives back when asked."""


_VERSION_1 = _CgroupFiles(
    "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
)
_VERSION_2 = _CgroupFiles("memory.max", "memory.current", ("active_file", "inactive_file"))


def host_room() -> Room:
    """The least that the machine, a container, a cluster's job and `ulimit -v` leave free."""
    rooms = [Room(psutil.virtual_memory().available, "on cpu")]
    if sys.platform == "linux":
        rooms += [Room(free, "under this job's or container's memory limit") for free in _free_in_cgroups()]
        process = psutil.Process()
        limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if limit != psutil.RLIM_INFINITY:
            rooms.append(Room(limit - process.memory_info().vms, "under this process's `ulimit -v`"))
    return min(rooms)


def while_memory_lasts(items: Sequence[Item], what: str, settings: str) -> Iterator[Item]:
    """For a loop that keeps something of unknown size for each item. It raises once the rest cannot fit."""
    used_at_half = 0
    for count, item in enumerate(items):
        if count >= 2 and count.bit_count() == 1:  # the first item also loads modules and shared data
            used = _resident_bytes()
            if count > 2 and (growth := used - used_at_half) > _MEASURABLE:
                host_room().require(growth / (count // 2) * (len(items) - count), what, settings)
            used_at_half = used
        yield item


def bytes_for_each(build: Callable[[int], object], count: int = 16) -> float:
    """What each item of a batch takes, as measured by building a batch of `count`."""
    kept = [build(1)]  # the first batch also loads modules and shared data
    before = _resident_bytes()
    kept.append(build(count))
    return (_resident_bytes() - before) / count


def _resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def _free_in_cgroups() -> Iterator[int]:
    """Slurm puts its limit on a parent of the process's group, and a container's is at the root."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            files, group = _VERSION_1 if controllers else _VERSION_2, Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                if (free := _free_in(_CGROUP_ROOT / controllers / folder, files)) is not None:
                    yield free


def _free_in(folder: Path, files: _CgroupFiles) -> int | None:
    try:
        free = int((folder / files.limit).read_text()) - int((folder / files.usage).read_text())
        statistics = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    except (OSError, ValueError):  # the group is hidden from here, or its limit is "max"
        return None
    return free + sum(int(statistics.get(name, 0)) for name in files.file_cache)
