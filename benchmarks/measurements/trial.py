"""One measurement in a process of its own, so that start-up time and peak memory belong to one library."""

import json
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ...core.errors import TrainingError
from .workload import Meter, Trial, Workload


def run_trial(trial: Trial, folder: Path) -> dict[str, Any]:
    """Run `trial` in a new process that works in `folder`."""
    command = [sys.executable, "-m", f"{__package__}.trial", json.dumps(asdict(trial)), repr(time.time())]
    return json.loads(run_process(command, folder).splitlines()[-1])


def run_process(command: list[str], folder: Path) -> str:
    finished = subprocess.run(command, cwd=folder, capture_output=True, errors="replace", check=False)
    if finished.returncode:
        last_words = finished.stderr.strip().rpartition("\n")[2]
        raise TrainingError(last_words or f"The process ended with status {finished.returncode}.")
    return finished.stdout


def peak_megabytes() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, getrusage would report the parent's peak if that was higher
        return int(status.read_text(encoding="utf-8").partition("VmHWM:")[2].split()[0]) / 1024
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset / 2**20
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def _main(description: dict[str, Any], spawned: float) -> None:
    from .libraries import STEPPERS, TRAINERS

    trial = Trial(workload=Workload(**description.pop("workload")), **description)
    meter = Meter(trial, spawned)
    libraries = STEPPERS if trial.workload.kind == "step" else TRAINERS
    libraries[trial.library](trial, meter)
    print("\n" + json.dumps(meter.result | {"peak_megabytes": peak_megabytes()}))


if __name__ == "__main__":
    _main(json.loads(sys.argv[1]), float(sys.argv[2]))
