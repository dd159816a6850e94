"""Ending a job's process from within or from outside, on every system."""

import contextlib
import signal
import threading

import psutil

from ...core.run.signals import stop_requested

SECONDS_TO_SAVE = 60


def request_stop() -> None:
    """Have the main thread act on SIGTERM. On Windows, sending it to the process would end it unsaved."""
    if stop_requested():
        return
    if hasattr(signal, "pthread_kill") and (main := threading.main_thread().ident):
        signal.pthread_kill(main, signal.SIGTERM)  # this also wakes it from a wait
    else:
        signal.raise_signal(signal.SIGTERM)


def kill_tree(pid: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in [*root.children(recursive=True), root]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
