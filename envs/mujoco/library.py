"""MuJoCo's shared library, and what it prints. Nothing here imports `mujoco` until it is called."""

import ctypes
import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...core.errors import ConfigError

logger = logging.getLogger("scoutrl")


@functools.cache
def shared_library() -> ctypes.CDLL:
    """The copy of the C library that the `mujoco` package has loaded."""
    import mujoco

    for folder in mujoco.__path__:
        for pattern in ("libmujoco.so*", "libmujoco.*dylib", "mujoco.dll"):
            for file in Path(folder).glob(pattern):
                return ctypes.CDLL(str(file))
    raise ConfigError("MuJoCo's C library is not inside the mujoco package. Use backend=gymnasium.")


def function_address(name: str) -> int:
    """Where a C function is, or 0 if this version of MuJoCo lacks it."""
    function = getattr(shared_library(), name, None)
    return 0 if function is None else ctypes.cast(function, ctypes.c_void_p).value or 0


# A ctypes callback cannot raise into C. One set through `mujoco.set_mju_user_warning` can, and that
# aborts the process when the caller is a numba kernel.
@ctypes.CFUNCTYPE(None, ctypes.c_char_p)
def _log_warning(message: bytes) -> None:
    text = message.decode(errors="replace")
    logger.log(logging.DEBUG if "deprecated" in text else logging.WARNING, "MuJoCo: %s", text)


def quiet_mujoco() -> None:
    """Send this process's MuJoCo warnings to `logging`, and not to MUJOCO_LOG.TXT and the console.

    Deprecation notices drop to debug level. A handler that the user has installed stays.
    """
    import mujoco

    handler = ctypes.c_void_p.in_dll(shared_library(), "mju_user_warning")
    if not handler.value:
        handler.value = ctypes.cast(_log_warning, ctypes.c_void_p).value
    if hasattr(mujoco, "MjLogConfig"):
        config = mujoco.MjLogConfig.get()
        config.logto_file = False
        config.set()


def load_model(path: Path, edit: Callable[[Any], None] | None = None) -> Any:
    """`edit` can change the model's `mujoco.MjSpec` before it is compiled."""
    import mujoco

    quiet_mujoco()
    if not path.is_file():
        raise ConfigError(f"The model file {path} does not exist. Check xml_file.")
    try:
        if edit is None:
            return mujoco.MjModel.from_xml_path(str(path))
        spec = mujoco.MjSpec.from_file(str(path))
        edit(spec)
        return spec.compile()
    except ValueError as error:
        raise ConfigError(f"MuJoCo cannot load {path}: {str(error).strip()}") from None
