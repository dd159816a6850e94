"""`scoutrl bench`."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from ..benchmarks.speed import describe_machine, markdown_table, run_speed_suite
from ..benchmarks.workloads import CPU_WORKLOADS, GPU_WORKLOADS, Workload
from ..core.device import resolve_device
from ..core.errors import ConfigError
from ..core.files import write_text
from ..core.settings import Positive, checked
from .hydra_app import resolved, run_verb
from .registry import choose


def main(arguments: Sequence[str]) -> None:
    run_verb("bench", bench, arguments)


def bench(config: DictConfig) -> None:
    values = resolved(config, "bench")
    device, seconds = resolve_device(values["device"]), checked("seconds", values["seconds"], Positive)
    suites = {"speed": CPU_WORKLOADS + (GPU_WORKLOADS if device.type == "cuda" else ())}
    workloads = _selected(choose("suite", str(values["suite"]), suites), values["only"], values["peers"])
    file = Path(str(values["run_dir"]), "speed.json").expanduser()
    rows: list[dict[str, Any]] = []
    results = {"machine": describe_machine(device), "seconds": seconds, "rows": rows}
    for row in run_speed_suite(workloads, seconds):
        rows.append(row)
        write_text(file, json.dumps(results, indent=1) + "\n")
    print(f"{markdown_table(rows)}\n\nWrote {file}")


def _selected(suite: Sequence[Workload], only: Any, peers: Any) -> list[Workload]:
    words = [word.lower() for word in _as_list(only)] or [""]
    workloads = [workload for workload in suite if any(word in workload.name.lower() for word in words)]
    if not workloads:
        offered = "; ".join(workload.name for workload in suite)
        raise ConfigError(f"No workload's name contains {only!r}. They are: {offered}.")
    if peers is None:
        return workloads
    known = {peer: peer for workload in suite for peer in workload.peers}
    wanted = [choose("peer", name, known) for name in _as_list(peers)]
    return [replace(each, peers=tuple(peer for peer in each.peers if peer in wanted)) for each in workloads]


def _as_list(value: Any) -> list[str]:
    return [] if value is None else [str(entry) for entry in (value if isinstance(value, list) else [value])]
