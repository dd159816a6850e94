"""The program of a job's process. It stops when its standard input closes, however its parent ended."""

import importlib
import os
import pickle
import signal
import sys
import threading
import time
from typing import Any

from ...core.errors import ScoutError
from .stopping import SECONDS_TO_SAVE, kill_tree, request_stop


def measure(keys: dict[str, Any], folder: str) -> None:
    """Call one of a suite's measurements, and write down the rows."""
    from ...core.run.directory import RunDirectory

    module, name = keys.pop("function").split(":")
    result = getattr(importlib.import_module(module), name)(**keys)
    RunDirectory(folder).write_summary({"rows": [result] if isinstance(result, dict) else list(result)})


def train_peer(keys: dict[str, Any], folder: str) -> None:
    from ...core.run.directory import RunDirectory
    from ..peers.sb3_run import run_sb3

    with (run := RunDirectory(folder)).locked():
        run_sb3(keys, run)


def _stop_when_closed(pipe: int) -> None:
    os.read(pipe, 1)
    request_stop()
    time.sleep(SECONDS_TO_SAVE)
    kill_tree(os.getpid())


def _main() -> None:
    # An exit lets the job clear up its partial files and its own processes.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # The job gets an empty input. On Windows, loading a library hangs while a thread reads the real one.
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with open(pipe, "rb", closefd=False) as orders:
        recorder, named, work = pickle.load(orders)
    threading.Thread(target=_stop_when_closed, args=[pipe], daemon=True).start()
    recorder.start(named)
    try:
        work()
    except ScoutError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    _main()
