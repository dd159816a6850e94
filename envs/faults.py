"""One line that says what went wrong in someone else's code, and where."""

import sysconfig
import traceback
from collections.abc import Sequence
from pathlib import Path

_LIBRARY_FOLDERS = (
    str(Path(__file__).parent),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    "<frozen",
)


def describe_fault(error: BaseException) -> str:
    """The type and message of `error`, and the deepest line that is the user's, else the deepest of all."""
    frames = traceback.extract_tb(error.__traceback__)
    cause = f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
    if not frames or isinstance(error, SyntaxError):  # a syntax error's message holds its own place
        return cause
    return f"{cause} ({describe_place(frames) or f'{frames[-1].filename}:{frames[-1].lineno}'})"


def describe_place(frames: Sequence[traceback.FrameSummary]) -> str | None:
    """The deepest line that is the user's."""
    own = [frame for frame in frames if not frame.filename.startswith(_LIBRARY_FOLDERS)]
    return f"{own[-1].filename}:{own[-1].lineno}" if own else None
