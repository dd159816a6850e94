"""Importing EnvPool so that its MuJoCo can draw, and finding out safely whether it can."""

import contextlib
import ctypes
import functools
import importlib
import subprocess
import sys
import tempfile
from typing import Any

from ...core.errors import missing_extra
from ..registry import installed

_TRIAL = """
import ctypes, sys
if sys.platform == "linux":
    ctypes.CDLL("libEGL.so.1", ctypes.RTLD_GLOBAL)
import envpool
pool = envpool.make_gymnasium("CartpoleBalance-v1", num_threads=1, render_mode="rgb_array")
pool.reset()
pool.render()
"""

_imported_without_egl = False


@functools.cache
def load() -> Any:
    global _imported_without_egl
    if not installed("envpool"):
        raise missing_extra("The envpool backend", "envpool")
    if sys.platform == "linux":
        # The wheel's MuJoCo does not recognise the wheel's own, renamed copy of EGL. The system's copy
        # serves instead, but only if it is loaded first.
        _imported_without_egl = "envpool" in sys.modules
        with contextlib.suppress(OSError):
            ctypes.CDLL("libEGL.so.1", ctypes.RTLD_GLOBAL)
    return importlib.import_module("envpool")


@functools.cache
def rendering_obstacle() -> str | None:
    """Why EnvPool's MuJoCo cannot draw, or None. A failed attempt ends the process, so another one tries."""
    if _imported_without_egl:
        return "envpool was imported before scoutrl could load EGL for it; import it after calling make"
    with tempfile.TemporaryDirectory() as folder:  # MuJoCo logs its failure to the working directory
        trial = subprocess.run([sys.executable, "-c", _TRIAL], cwd=folder, capture_output=True, check=False)
    return "it found no OpenGL (on Debian, install libegl1)" if trial.returncode else None
