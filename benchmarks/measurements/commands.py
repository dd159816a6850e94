"""Whole commands by the clock: several at once on one machine, and the first after an installation."""

import concurrent.futures
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from ..json_files import Row
from .trial import run_process


def sharing(keys: Sequence[str], rounds: int = 3) -> Row:
    """How much longer two runs take at once than one alone: in all, and in training."""
    _train(keys)
    ratios: dict[str, list[float]] = {"by the clock": [], "in training": []}
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        for _ in range(rounds):
            alone, together = _train(keys), list(pool.map(_train, [keys] * 2))
            for index, own in enumerate(ratios.values()):
                own.append(max(each[index] for each in together) / alone[index])
    medians = {name: statistics.median(each) for name, each in ratios.items()}
    return medians | {f"each {name}": each for name, each in ratios.items()}


def first_start(keys: Sequence[str]) -> Row:
    """The same command with an empty kernel cache, and again."""
    with tempfile.TemporaryDirectory() as cache:
        first, second = (_train(keys, SCOUTRL_CACHE_DIR=cache)[0] for _ in range(2))
    return {"first_seconds": first, "second_seconds": second, "compiling_seconds": first - second}


def _train(keys: Sequence[str], **variables: str) -> tuple[float, float]:
    """The seconds of the whole command, and of a training step."""
    command = [sys.executable, "-m", "scoutrl.cli", "train", "device=cpu", "run_dir=run", *keys]
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        run_process(command, Path(folder), os.environ | variables)
        summary = json.loads(Path(folder, "run", "summary.json").read_text(encoding="utf-8"))
        return time.perf_counter() - started, 1 / summary["steps_per_second"]
