"""Setting up a process that runs a verb, and turning a user's mistake into one message."""

import contextlib
import io
import logging
import os
import sys
from collections.abc import Iterator

from ..core.errors import ScoutError


@contextlib.contextmanager
def exit_on_mistake() -> Iterator[None]:
    try:
        yield
    except ScoutError as error:
        if os.environ.get("SCOUTRL_TRACEBACK"):
            raise
        sys.exit(f"error: {error}")


class _StderrHandler(logging.Handler):
    """Looks the stream up each time, since a launcher or a caller of `main` may replace and close it."""

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):  # a terminal that has gone must not end a run
            print(self.format(record), file=sys.stderr, flush=True)


def prepare_process() -> None:
    """Show the library's log, and let `module:Name` and `_target_` find modules in the working directory."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # On Windows, redirected output has a code page that lacks most characters. stderr does the same.
        sys.stdout.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("scoutrl")
    if not logger.handlers:
        logger.addHandler(_StderrHandler())
        logger.setLevel(logging.INFO)
        logger.propagate = False
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
