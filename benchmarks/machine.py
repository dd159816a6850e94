"""The hardware and versions that a result was measured with."""

import contextlib
import os
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

_PACKAGES = (
    "scoutrl torch numba numpy gymnasium minigrid mujoco stable-baselines3 sbx-rl navix jax envpool ribs"
)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe_machine() -> dict[str, Any]:
    import torch  # not for `cores`, which the peers' processes use

    cpu_info, versions = Path("/proc/cpuinfo"), {}
    description = cpu_info.read_text(encoding="utf-8") if cpu_info.exists() else ""
    model = description.partition("model name")[2].partition("\n")[0]
    for package in _PACKAGES.split():
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "cpu": model.strip(" \t:") or platform.processor() or platform.machine(),
        "cores": cores(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "python": platform.python_version(),
        "versions": versions,
    }
