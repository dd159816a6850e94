"""One line that says what went wrong in someone else's code, and where."""

import sysconfig
import traceback
from pathlib import Path

_LIBRARY_FOLDERS = (
    str(Path(__file__).parent),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    "<frozen",
)


def describe_fault(error: BaseException) -> str:
    """The type and message of `error`, and the deepest line that is the user's, else the deepest of all."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(_LIBRARY_FOLDERS)]
    cause = f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
    if not frames or isinstance(error, SyntaxError):  # a syntax error's message holds its own place
        return cause
    frame = (own or frames)[-1]
    return f"{cause} ({frame.filename}:{frame.lineno})"
