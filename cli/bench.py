"""`scoutrl bench`."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from ..benchmarks import bonus_suite, program_suite, qd_suite
from ..benchmarks.dataset_loading import loading_costs
from ..benchmarks.measurements import Measurements, measure, measurements_table
from ..benchmarks.speed import describe_machine, markdown_table, run_speed_suite
from ..benchmarks.workloads import CPU_WORKLOADS, GPU_WORKLOADS, Workload
from ..core.device import resolve_device
from ..core.errors import ConfigError
from ..core.files import write_text
from ..core.settings import Positive, checked
from .hydra_app import resolved, run_verb
from .registry import choose

_SUITES: dict[str, Measurements] = {
    "datasets": {"loading": loading_costs},
    "qd": qd_suite.MEASUREMENTS,
    "bonuses": bonus_suite.MEASUREMENTS,
    "programs": program_suite.MEASUREMENTS,
}


def main(arguments: Sequence[str]) -> None:
    run_verb("bench", bench, arguments)


def bench(config: DictConfig) -> None:
    values = resolved(config, "bench")
    device, seconds = resolve_device(values["device"]), checked("seconds", values["seconds"], Positive)
    suite = choose("suite", str(values["suite"]), {name: name for name in ("speed", *_SUITES)})
    rows: list[dict[str, Any]] = []
    results: dict[str, Any] = {"machine": describe_machine(device), "rows": rows}
    if suite in _SUITES:
        measuring = measure(_SUITES[suite], _matching(list(_SUITES[suite]), values["only"]))
        table = measurements_table
    else:
        workloads = CPU_WORKLOADS + (GPU_WORKLOADS if device.type == "cuda" else ())
        measuring = run_speed_suite(_selected(workloads, values["only"], values["peers"]), seconds)
        table, results["seconds"] = markdown_table, seconds
    file = Path(str(values["run_dir"]), f"{suite}.json").expanduser()
    for row in measuring:
        rows.append(row)
        write_text(file, json.dumps(results, indent=1) + "\n")
    print(f"{table(rows)}\n\nWrote {file}")


def _matching(names: Sequence[str], only: Any) -> list[str]:
    words = [word.lower() for word in _as_list(only)] or [""]
    if not (matching := [name for name in names if any(word in name.lower() for word in words)]):
        raise ConfigError(f"No workload's name contains {only!r}. They are: {'; '.join(names)}.")
    return matching


def _selected(suite: Sequence[Workload], only: Any, peers: Any) -> list[Workload]:
    names = _matching([workload.name for workload in suite], only)
    workloads = [workload for workload in suite if workload.name in names]
    if peers is None:
        return workloads
    known = {peer: peer for workload in suite for peer in workload.peers}
    wanted = [choose("peer", name, known) for name in _as_list(peers)]
    return [replace(each, peers=tuple(peer for peer in each.peers if peer in wanted)) for each in workloads]


def _as_list(value: Any) -> list[str]:
    return [] if value is None else [str(entry) for entry in (value if isinstance(value, list) else [value])]
