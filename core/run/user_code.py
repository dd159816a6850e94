"""Telling the user's own code from Python's, from installed libraries' and from ours."""

import functools
import json
import site
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

_OWN_PACKAGE = __name__.partition(".")[0]


def is_users_class(cls: type) -> bool:
    module = sys.modules.get(cls.__module__)
    if module is None:  # it was loaded from a file by hand, or sent from another process
        return not is_ours(cls.__module__)
    return is_users_module(cls.__module__, getattr(module, "__file__", None))


def is_ours(module_name: str) -> bool:
    return module_name.partition(".")[0] == _OWN_PACKAGE


@functools.cache
def is_users_module(name: str, file: str | None) -> bool:
    """Code is the user's unless it came with Python, or was installed from a package index."""
    if is_ours(name):
        return False
    if name in ("__main__", "__mp_main__"):
        return True
    if file is None:  # built in, or a part of a compiled library
        package = sys.modules.get(name.partition(".")[0])
        places = list(getattr(package, "__path__", ()))
        return bool(places) and is_users_module(name, places[0])
    path = Path(file).resolve()
    is_installed = any(path.is_relative_to(folder) for folder in _library_folders())
    return not is_installed or name.partition(".")[0] in _packages_installed_from_source()


@functools.cache
def _library_folders() -> list[Path]:
    folders = [sysconfig.get_path(kind) for kind in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [*site.getsitepackages(), site.getusersitepackages()]
    folders += [each for each in sys.path if Path(each).name in ("site-packages", "dist-packages", "DLLs")]
    return [Path(folder).resolve() for folder in folders]


@functools.cache
def _packages_installed_from_source() -> set[str]:
    """Those of `pip install FOLDER` or of a git URL, which PEP 610 has the installer record."""
    packages: set[str] = set()
    for distribution in metadata.distributions():
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        # conda's packages keep the record of the folder that they were built in.
        if origin.keys() & {"dir_info", "vcs_info"} and "conda" not in str(
            distribution.read_text("INSTALLER")
        ):
            packages |= {file.parts[0].removesuffix(".py") for file in distribution.files or ()}
    return packages
