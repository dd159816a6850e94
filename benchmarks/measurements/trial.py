"""One measurement in a process of its own, so that start-up time and peak memory belong to one library."""

import contextlib
import dataclasses
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...core.errors import TrainingError
from .workload import TURN, Meter, Trial, Workload


def run_trial(trial: Trial, folder: Path) -> dict[str, Any]:
    """Run `trial` in a new process that works in `folder`."""
    return json.loads(run_process(_command(trial), folder).splitlines()[-1])


def run_process(command: list[str], folder: Path, variables: Mapping[str, str] | None = None) -> str:
    finished = subprocess.run(
        command, cwd=folder, env=variables, capture_output=True, errors="replace", check=False
    )
    if finished.returncode:
        raise _failure(finished.stderr, finished.returncode)
    return finished.stdout


def take_turns(trials: Sequence[Trial], rounds: int) -> list[dict[str, Any]]:
    """The result of each with its speed in every one of its `turns`, or its `error`.

    A machine's speed drifts, so only trials that alternate can be compared.
    """
    with contextlib.ExitStack() as stack:
        players = [stack.enter_context(contextlib.closing(_Player(trial))) for trial in trials]
        for _, player in itertools.product(range(rounds), players):
            player.play()
        return [player.result() for player in players]


class _Player:
    """It starts and warms up at once, and then does nothing between its turns."""

    def __init__(self, trial: Trial) -> None:
        self._folder, self._turns = tempfile.TemporaryDirectory(), list[float]()
        self._errors = Path(self._folder.name, "errors.txt")
        with self._errors.open("wb") as errors:
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            command = _command(dataclasses.replace(trial, takes_turns=True))
            self._process: Any = subprocess.Popen(command, cwd=self._folder.name, errors="replace", **pipes)
        self._is_running = self._wait() is not None

    def play(self) -> None:
        if self._is_running:
            print(file=self._process.stdin, flush=True)
            speed = self._wait()
            self._is_running = speed is not None
            self._turns.append(speed or 0.0)

    def result(self) -> dict[str, Any]:
        output, _ = self._process.communicate()
        if self._process.returncode or not self._is_running:
            return {
                "error": str(_failure(self._errors.read_text("utf-8", "replace"), self._process.returncode))
            }
        whole = json.loads(output.splitlines()[-1])
        kept = {key: whole[key] for key in ("startup_seconds", "peak_megabytes")}
        return {"steps_per_second": statistics.median(self._turns), "turns": self._turns, **kept}

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._folder.cleanup()

    def _wait(self) -> float | None:
        return next(
            (float(line.removeprefix(TURN)) for line in self._process.stdout if line.startswith(TURN)), None
        )


def _command(trial: Trial) -> list[str]:
    return [
        sys.executable,
        "-m",
        f"{__package__}.trial",
        json.dumps(dataclasses.asdict(trial)),
        repr(time.time()),
    ]


def _failure(errors: str, status: int) -> TrainingError:
    return TrainingError(errors.strip().rpartition("\n")[2] or f"The process ended with status {status}.")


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
    os.environ["JAX_PLATFORMS"] = trial.workload.device  # or JAX would take any GPU that it finds
    meter = Meter(trial, spawned)
    libraries = STEPPERS if trial.workload.kind == "step" else TRAINERS
    libraries[trial.library](trial, meter)
    print("\n" + json.dumps(meter.result | {"peak_megabytes": peak_megabytes()}))


if __name__ == "__main__":
    _main(json.loads(sys.argv[1]), float(sys.argv[2]))
