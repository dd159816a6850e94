"""`scoutrl bench`."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from omegaconf import DictConfig

from ..benchmarks.speed import describe_machine, markdown_table, run_speed_suite
from ..benchmarks.workloads import CPU_WORKLOADS, GPU_WORKLOADS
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
    suite = choose("suite", str(values["suite"]), suites)
    workloads = [workload for workload in suite if str(values["only"] or "").lower() in workload.name.lower()]
    if not workloads:
        offered = "; ".join(workload.name for workload in suite)
        raise ConfigError(f"No workload's name contains {values['only']!r}. They are: {offered}.")
    if values["peers"] is not None:
        known = {peer: peer for workload in suite for peer in workload.peers}
        names = values["peers"] if isinstance(values["peers"], list) else [values["peers"]]
        wanted = [choose("peer", str(name), known) for name in names]
        workloads = [replace(each, peers=tuple(p for p in each.peers if p in wanted)) for each in workloads]
    file = Path(str(values["run_dir"]), "speed.json").expanduser()
    machine, rows = describe_machine(device), []
    for row in run_speed_suite(workloads, seconds):
        rows.append(row)
        write_text(file, json.dumps({"machine": machine, "seconds": seconds, "rows": rows}, indent=1) + "\n")
    print(f"{markdown_table(rows)}\n\nWrote {file}")
