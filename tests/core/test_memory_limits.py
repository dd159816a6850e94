"""Sizes that cannot fit are refused, under every kind of limit."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from scoutrl.core import ConfigError, StorageError, host_memory
from scoutrl.core.datasets.guards import require_room
from scoutrl.core.memory import require_memory, training_bytes

MIB = 2**20
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def version_1(limit, usage=0, cache=0):
    statistics = f"cache 1\ntotal_active_file {cache // 2}\ntotal_inactive_file {cache // 2}\n"
    return {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": usage, "memory.stat": statistics}


def version_2(limit, usage=0, cache=0):
    statistics = f"anon 1\nactive_file {cache // 2}\ninactive_file {cache // 2}\n"
    return {"memory.max": limit, "memory.current": usage, "memory.stat": statistics}


# Each leaves 30 MiB: a limit of 50, of which 30 are used, 10 of them by cached files.
LIMITED = 50 * MIB, 30 * MIB, 10 * MIB
LAYOUTS = {
    "container, v2": ("0::/", {".": version_2(*LIMITED)}),
    "container, v1": ("5:cpu,cpuacct:/docker/ab\n4:memory:/docker/ab\n0::/", {"memory": version_1(*LIMITED)}),
    "Slurm, v2": (
        "0::/system.slice/job_7/step_0/task_0",
        {"system.slice/job_7": version_2(*LIMITED), "system.slice/job_7/step_0/task_0": version_2("max")},
    ),
    "Slurm, v1": (
        "4:memory:/slurm/job_7/step_0",
        {"memory/slurm/job_7": version_1(*LIMITED), "memory/slurm/job_7/step_0": version_1(2**63 - 4096)},
    ),
    "a colon in the name": ("0::/pods:a", {".": version_2(900 * MIB), "pods:a": version_2(*LIMITED)}),
}


@linux_only
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_cgroup_limits_what_is_free(layout, tmp_path, monkeypatch):
    membership, groups = LAYOUTS[layout]
    (tmp_path / "own").write_text(membership + "\n")
    for group, files in groups.items():
        (tmp_path / group).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (tmp_path / group / name).write_text(f"{content}".rstrip() + "\n")
    monkeypatch.setattr(host_memory, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(host_memory, "_CGROUP_ROOT", tmp_path)
    assert host_memory.host_room().free == 30 * MIB
    with pytest.raises(StorageError, match=r"Reading logs needs .* container's memory limit"):
        require_room("logs", 40 * MIB)


ULIMIT = """
import resource
from scoutrl.core.host_memory import host_room
resource.setrlimit(resource.RLIMIT_AS, (2**28, 2**28))
print(*host_room())
"""


@linux_only
def test_ulimit_limits_what_is_free():
    free, where = subprocess.check_output([sys.executable, "-c", ULIMIT], text=True).split(maxsplit=1)
    assert 0 < int(free) < 2**28 and "ulimit -v" in where


def test_a_refusal_gives_the_sizes_the_limit_and_the_setting(monkeypatch):
    monkeypatch.setattr("scoutrl.core.memory.host_room", lambda: host_memory.Room(2**30, "in the job"))
    require_memory(2**30, torch.device("cpu"), "A table", "rows")
    with pytest.raises(
        ConfigError, match=r"A table needs 1\.5 GiB, but 1\.0 GiB are free in the job\. Lower rows"
    ):
        require_memory(1.5 * 2**30, torch.device("cpu"), "A table", "rows")


def test_a_loop_stops_early_once_its_remainder_cannot_fit():
    kept = []
    with pytest.raises(ConfigError, match="Lower num_envs"):
        for _ in host_memory.while_memory_lasts(range(10**7), "The batch", "num_envs"):
            kept.append(np.ones(40 * MIB, np.uint8))
            assert len(kept) <= 8
    assert list(host_memory.while_memory_lasts(range(100), "The batch", "num_envs")) == list(range(100))


def test_training_keeps_four_numbers_for_each_weight():
    assert training_bytes([3, 5, 2]) == 4 * 4 * (15 + 10)
