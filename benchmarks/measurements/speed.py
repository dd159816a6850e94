"""Scout RL and its peers on the same workload, by turns on one machine."""

import dataclasses
import importlib.util
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...algos import ALGORITHMS, evaluate, load_policy
from ...core.errors import TrainingError, missing_extra
from ...core.settings import plain
from ...envs import make, task_id
from ..json_files import Row
from .trial import run_process, run_trial, take_turns
from .workload import Trial, Workload

_PACKAGES_OF_PEERS = {"envpool": "envpool", "sb3+envpool": "envpool", "sbx": "sbx", "navix": "navix"}
_SOLVE_LIMIT_SECONDS = 1800
_STARTS = 3
_TURN_SECONDS = 0.7


def compare(seconds: float = 10, **work: Any) -> Iterator[Row]:
    """A row for each library. Our `lead` is above 1 where Scout RL is faster. A peer may have an `error`."""
    workload = _with_preset(Workload(**work))
    _fill_kernel_cache(workload)
    packages = {peer: _PACKAGES_OF_PEERS.get(peer, "scoutrl.core") for peer in workload.peers}
    peers = [peer for peer, package in packages.items() if importlib.util.find_spec(package)]
    measure = _speeds if workload.kind in ("step", "train") else _times
    ours, *theirs = measure(workload, ["scoutrl", *peers], seconds)
    if "error" in ours:
        raise TrainingError(ours["error"])
    yield {"library": "scoutrl", **ours}
    for peer in workload.peers:
        result = theirs[peers.index(peer)] if peer in peers else {"error": str(missing_extra(peer, "peers"))}
        yield {"library": peer, **result, **({} if "error" in result else lead(workload, ours, result))}


def lead(workload: Workload, ours: Row, theirs: Row) -> Row:
    if workload.kind in ("step", "train"):
        low, median, high = np.percentile(np.divide(ours["turns"], theirs["turns"]), [25, 50, 75]).tolist()
        return {"lead": median, "quartiles of the lead": [low, high]}
    name = "lead of over" if theirs.get("solved") is False else "lead"
    return {} if ours.get("solved") is False else {name: theirs["seconds"] / ours["seconds"]}


def scaling(larger: Sequence[dict[str, Any]], **work: Any) -> Iterator[Row]:
    """Time and memory for all of a workload's `steps`, and again with each of the `larger` changes."""
    workload = Workload(kind="train", **work)
    for changes in ({}, *larger):
        settings = workload.settings | changes.get("settings", {})
        changed = dataclasses.replace(workload, **changes | {"settings": settings})
        _fill_kernel_cache(changed)
        result = _run(changed, "scoutrl", _SOLVE_LIMIT_SECONDS)
        yield {"change": json.dumps(changes) if changes else "none", **result}


def arithmetic_ceiling(seconds: float = 3) -> Row:
    """The fastest that BLAS multiplies large matrices on all cores, in GFLOP/s."""
    matrix, best, deadline = np.ones((1024, 1024), np.float32), 0.0, time.perf_counter() + seconds
    while (started := time.perf_counter()) < deadline:
        _ = matrix @ matrix
        best = max(best, 2 * len(matrix) ** 3 / (time.perf_counter() - started))
    return {"GFLOP/s": best / 1e9}


def _with_preset(workload: Workload) -> Workload:
    """Spell the preset out, so that a peer can be given the same."""
    if workload.num_envs is not None:
        return workload
    algorithm = ALGORITHMS[workload.algo]
    config = algorithm.Config(**workload.settings)
    preset = algorithm.preset(task_id(workload.env), workload.device == "cuda", config)
    with make(workload.env) as one:
        preset = preset.fitted_to(one)
    settings = plain(config.over(preset.settings).to_dict())
    steps = preset.steps if workload.kind == "solve" else workload.steps
    return dataclasses.replace(workload, num_envs=preset.num_envs, settings=settings, steps=steps)


def _fill_kernel_cache(workload: Workload) -> None:
    """Every figure is for a second start."""
    _run(dataclasses.replace(workload, steps=workload.settings.get("warmup_steps", 0) + 1), "scoutrl", 0)


def _speeds(workload: Workload, libraries: Sequence[str], seconds: float) -> list[Row]:
    rounds = max(1, round(seconds / _TURN_SECONDS))
    results = take_turns(
        [Trial(workload=workload, library=each, seconds=seconds / rounds) for each in libraries], rounds
    )
    for result in results:
        if (ratio := workload.settings.get("updates_per_step")) and "error" not in result:
            result["updates_per_second"] = ratio * result["steps_per_second"]
    return results


def _times(workload: Workload, libraries: Sequence[str], _seconds: float) -> list[Row]:
    results: list[Row] = []
    for library in libraries:
        try:
            results.append(_time(workload, library, results[0] if results else {}))
        except TrainingError as error:
            if not results:
                raise
            results.append({"error": str(error)})
    return results


def _time(workload: Workload, library: str, ours: Row) -> Row:
    if workload.kind == "start":
        return {"seconds": statistics.median(_time_one_update(workload, library) for _ in range(_STARTS))}
    if library != "scoutrl":
        return _run(workload, library, workload.patience * ours["seconds"], workload.seeds[0])
    runs = [_run(workload, library, _SOLVE_LIMIT_SECONDS, seed) for seed in workload.seeds]
    each = {f"each {key}": [run.get(key) for run in runs] for key in ("seconds", "steps", "reference_return")}
    mean, solved = statistics.mean(run["seconds"] for run in runs), all(run["solved"] for run in runs)
    return {"seconds": mean, "solved": solved, "seeds": list(workload.seeds), **each}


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
