"""The clock by which training is timed. It stands still while a run waits for a person."""

import contextlib
import time
from collections.abc import Iterator

_paused_seconds = 0.0


def now() -> float:
    """Seconds from an arbitrary start, without those spent in `paused`."""
    return time.perf_counter() - _paused_seconds


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Leave the block's time out of `train_seconds` and `startup_seconds`."""
    global _paused_seconds
    started = now()
    try:
        yield
    finally:
        _paused_seconds += now() - started
