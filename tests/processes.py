"""Waiting for processes that are not our own children."""

import time

from scoutrl.benchmarks.harness.stopping import is_alive


def assert_all_end(processes, seconds=45):
    deadline = time.monotonic() + seconds
    while (left := [each for each in processes if is_alive(each.pid)]) and time.monotonic() < deadline:
        time.sleep(0.05)
    for process in left:
        process.kill()
    assert processes and not left
