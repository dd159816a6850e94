"""The speed suite: Scout RL and its peers on the same workloads, one after another on one machine."""

import contextlib
import dataclasses
import importlib.util
import json
import logging
import platform
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from ..algos import ALGORITHMS, evaluate, load_policy
from ..core.errors import TrainingError, missing_extra
from ..core.settings import plain
from .replay_speed import measure_replay
from .trial import Trial, run_process, run_trial
from .workloads import Workload

logger = logging.getLogger("scoutrl")
_OPTIONAL_PEERS = ("envpool", "sbx")
_PACKAGES = "scoutrl torch numba numpy gymnasium minigrid mujoco stable-baselines3 sbx-rl jax envpool ribs"
_SOLVE_LIMIT_SECONDS = 1800
_STARTS = 3


def run_speed_suite(workloads: Sequence[Workload], seconds: float) -> Iterator[dict[str, Any]]:
    """One row for each workload and library, as it is measured. A failure becomes a row with an `error`."""
    for workload in map(_with_preset, workloads):
        if workload.kind == "replay":
            logger.info("Measuring %s", workload.name)
            yield from ({"kind": "replay", **row} for row in measure_replay())
            continue
        ours: dict[str, Any] = {}
        for library in ("scoutrl", *workload.peers):
            logger.info("Measuring %s: %s", workload.name, library)
            try:
                if library in _OPTIONAL_PEERS and importlib.util.find_spec(library) is None:
                    raise TrainingError(str(missing_extra(library, "peers")))
                result = _measure(workload, library, seconds, ours)
            except TrainingError as error:
                result = {"error": str(error)}
            ours = ours or result
            yield {"workload": workload.name, "kind": workload.kind, "library": library, **result}


def describe_machine(device: torch.device) -> dict[str, Any]:
    cpu_info, versions = Path("/proc/cpuinfo"), {}
    model = cpu_info.read_text().partition("model name")[2].partition("\n")[0] if cpu_info.exists() else ""
    for package in _PACKAGES.split():
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "cpu": model.strip(" \t:") or platform.machine(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        "python": platform.python_version(),
        "versions": versions,
    }


def _with_preset(workload: Workload) -> Workload:
    """Spell the preset out, so that a peer can be given the same."""
    if workload.num_envs is not None:
        return workload
    algorithm = ALGORITHMS[workload.algo]
    config = algorithm.Config(**workload.settings)
    preset = algorithm.preset(workload.env, workload.device == "cuda", config)
    settings = plain(config.over(preset.settings).to_dict())
    steps = preset.steps if workload.kind == "solve" else workload.steps
    return dataclasses.replace(workload, num_envs=preset.num_envs, settings=settings, steps=steps)


def _measure(workload: Workload, library: str, seconds: float, ours: dict[str, Any]) -> dict[str, Any]:
    if library == "scoutrl":  # fill the kernel cache: every figure is for a second start
        _run(dataclasses.replace(workload, steps=workload.settings.get("warmup_steps", 0) + 1), library, 0)
    if workload.kind == "start":
        return {"seconds": statistics.median(_time_one_update(workload, library) for _ in range(_STARTS))}
    if workload.kind == "memory":
        longer = dataclasses.replace(workload, steps=10 * workload.steps)
        short, long = (_run(each, library, _SOLVE_LIMIT_SECONDS) for each in (workload, longer))
        return long | {"peak_megabytes_at_a_tenth": short["peak_megabytes"]}
    if workload.kind == "solve" and library == "scoutrl":
        runs = [_run(workload, library, _SOLVE_LIMIT_SECONDS, seed) for seed in workload.seeds]
        means = {key: statistics.mean(run.get(key) or 0.0 for run in runs) for key in runs[0]}
        return means | {"solved": all(run["solved"] for run in runs), "seeds": runs}
    if workload.kind == "solve":
        return _run(workload, library, workload.patience * ours.get("seconds", 0), workload.seeds[0])
    result = _run(workload, library, seconds / 4 if workload.kind == "step" else seconds)
    if ratio := workload.settings.get("updates_per_step"):
        result["updates_per_second"] = ratio * result["steps_per_second"]
    return result


def _run(workload: Workload, library: str, seconds: float, seed: int = 0) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        result = run_trial(
            Trial(workload=workload, library=library, seconds=seconds, seed=seed), Path(folder)
        )
        if library == "scoutrl" and result.get("solved"):
            # The clock stops on training episodes; this checks the policy in the reference environment.
            result["reference_return"] = evaluate(
                load_policy(Path(folder, "run")), workload.env, seed=seed
            ).mean
    return result


def _time_one_update(workload: Workload, library: str) -> float:
    """From starting a process to its exit after one update. Ours goes through the command line."""
    started = time.perf_counter()
    if library == "scoutrl":
        settings = [f"algo.{key}={json.dumps(value)}" for key, value in workload.settings.items()]
        keys = [
            f"env={workload.env}",
            f"num_envs={workload.num_envs}",
            "steps=1",
            "eval_episodes=0",
            "plot=false",
        ]
        with tempfile.TemporaryDirectory() as folder:
            run_process(
                [sys.executable, "-m", "scoutrl.cli", "train", "device=cpu", *keys, *settings], Path(folder)
            )
    else:
        _run(workload, library, 0)
    return time.perf_counter() - started


def markdown_table(rows: Sequence[dict[str, Any]]) -> str:
    """The rows for reading. Scout RL's lead over a peer is above 1 where Scout RL is faster."""
    ours = {row["workload"]: row for row in rows if row["library"] == "scoutrl"}
    lines = [
        "| Workload | Library | Result | Scout RL's lead | Start-up, s | Peak memory, MB |",
        "|---" * 6 + "|",
    ]
    for row in rows:
        costs = [format(row[key], form) if key in row else "" for key, form in _COSTS.items()]
        cells = [row["workload"], row["library"], _result(row), _lead(ours[row["workload"]], row), *costs]
        lines.append("| " + " | ".join(cells) + " |")
    return "\n".join(lines)


_COSTS = {"startup_seconds": ".1f", "peak_megabytes": ",.0f"}


def _result(row: dict[str, Any]) -> str:
    if "error" in row:
        return f"not measured: {row['error']}".replace("|", "\\|")
    if row["kind"] == "solve":
        outcome = "solved in" if row["solved"] else f"return {row['return'] or 0:.3g} when stopped at"
        checked = f"; evaluates at {row['reference_return']:.4g}" if "reference_return" in row else ""
        return f"{outcome} {row['seconds']:.1f} s, {row['steps']:,.0f} steps{checked}"
    if row["kind"] == "start":
        return f"{row['seconds']:.2f} s"
    if row["kind"] == "memory":
        return f"{row['steps']:,} steps; {row['peak_megabytes_at_a_tenth']:,.0f} MB at a tenth of them"
    if row["kind"] == "replay":
        figures = {key: value for key, value in row.items() if isinstance(value, float)}
        return ", ".join(
            f"{key.replace('_', ' ')}: {float(f'{value:.3g}'):,g}" for key, value in figures.items()
        )
    updates = f", {row['updates_per_second']:,.0f} updates/s" if "updates_per_second" in row else ""
    return f"{row['steps_per_second']:,.0f} steps/s{updates}"


def _lead(ours: dict[str, Any], row: dict[str, Any]) -> str:
    if row is ours or "error" in row or "error" in ours or ours.get("solved") is False:
        return ""
    if row["kind"] in ("solve", "start"):
        return f"{'over ' if row.get('solved') is False else ''}{row['seconds'] / ours['seconds']:.2f}×"
    rate = "calls_per_second" if row["kind"] == "replay" else "steps_per_second"
    return f"{ours[rate] / row[rate]:.2f}×" if rate in row else ""
