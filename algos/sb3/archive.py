"""Opening a Stable-Baselines3 archive. The pickles inside its `data` file are never run."""

import contextlib
import io
import json
import os
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...core.errors import StorageError

_DATA, _WEIGHTS, _OPTIMIZER = "data", "policy.pth", "actor.optimizer.pth"
_LARGEST = {_DATA: 64 << 20, _WEIGHTS: 512 << 20, _OPTIMIZER: 512 << 20}
"""In bytes. An MLP agent's files are a few hundred times smaller."""


class Unsupported(Exception):
    """Why an intact agent cannot be loaded, as the end of a sentence."""


def is_sb3_archive(file: Path) -> bool:
    """By its contents, or by its name if it is broken."""
    try:
        with zipfile.ZipFile(file) as archive:
            names = archive.namelist()
    except Exception:  # the reader that is chosen will report it
        return file.suffix == ".zip"
    is_torch_file = any(name.endswith("/data.pkl") for name in names)
    return _WEIGHTS in names or (file.suffix == ".zip" and not is_torch_file)


def refuse_near_miss(path: Path) -> None:
    """Explain a path that is not an archive, but was probably meant for one."""
    # Their own `save` and `load` add the ending. Unlike Path, os.path never raises for a forbidden folder.
    if not os.path.exists(path) and os.path.isfile(f"{path}.zip"):
        raise StorageError(f"There is no {path}. Did you mean {path}.zip?")
    if os.path.isfile(path / _WEIGHTS) and os.path.isfile(path / _DATA):
        raise StorageError(f"{path} is an unpacked Stable-Baselines3 agent. Give its zip, or zip the folder.")


def read_archive(file: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The agent's settings as JSON has them, and the weights of its networks."""
    with _opened(file) as archive:
        folder = _agent_folder(file, archive)
        data = json.loads(_member(file, archive, folder, _DATA))
        weights = _torch_member(file, archive, folder, _WEIGHTS)
        _require_few_numbers(file, _WEIGHTS, weights.values())
        return dict(data), {str(name): values.float() for name, values in weights.items()}


def read_actor_optimizer(file: Path) -> list[dict[str, Any]]:
    """The optimiser's state for each parameter of SAC's actor, in their order, if the archive has it."""
    with _opened(file) as archive:
        folder = _agent_folder(file, archive)
        if folder + _OPTIMIZER not in archive.namelist():
            return []
        states = [
            state for _, state in sorted(_torch_member(file, archive, folder, _OPTIMIZER)["state"].items())
        ]
        _require_few_numbers(file, _OPTIMIZER, (value for state in states for value in state.values()))
        return states


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except StorageError:
        raise
    except json.JSONDecodeError as error:
        raise StorageError(f"{file} is damaged: its {_DATA} is not JSON, at line {error.lineno}.") from error
    except (FileNotFoundError, PermissionError) as error:
        raise StorageError(f"Cannot read {file}: {error.strerror}.") from error
    except Exception as error:  # a damaged archive can fail in almost any way
        raise StorageError(f"{file} is damaged, or is not a Stable-Baselines3 agent.") from error


def _agent_folder(file: Path, archive: zipfile.ZipFile) -> str:
    """Empty, unless the agent was unpacked, as some browsers do, and its folder was packed again."""
    folders = [name.removesuffix(_WEIGHTS) for name in archive.namelist() if name.endswith(f"/{_WEIGHTS}")]
    if _WEIGHTS in archive.namelist() or not folders:
        return ""
    if len(folders) > 1:
        raise StorageError(f"{file} holds several agents, in {', '.join(folders)}. Pack one alone.")
    return folders[0]


def _member(file: Path, archive: zipfile.ZipFile, folder: str, name: str) -> bytes:
    if folder + name not in archive.namelist():
        raise StorageError(f"{file} is not a Stable-Baselines3 agent: it has no file named {name}.")
    entry = archive.getinfo(folder + name)
    _require_small(file, name, entry.file_size)
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        # zipfile expands the other kinds without a limit, whatever size they declare.
        raise StorageError(f"{file} was packed again with an unusual compression. Use the original file.")
    with archive.open(entry) as stream:
        return stream.read(entry.file_size + 1)


def _torch_member(file: Path, archive: zipfile.ZipFile, folder: str, name: str) -> Any:
    contents = io.BytesIO(_member(file, archive, folder, name))
    if zipfile.is_zipfile(contents):  # torch's format is an archive too, since its version 1.6
        with zipfile.ZipFile(contents) as inner:
            _require_small(file, name, sum(entry.file_size for entry in inner.infolist()))
    contents.seek(0)
    with warnings.catch_warnings(action="ignore"):
        return torch.load(contents, map_location="cpu", weights_only=True)


def _require_few_numbers(file: Path, name: str, values: Iterable[Any]) -> None:
    """A tensor can claim a huge shape over a single stored number."""
    _require_small(file, name, sum(4 * each.numel() for each in values if isinstance(each, Tensor)))


def _require_small(file: Path, name: str, size: int) -> None:
    if size > _LARGEST[name]:
        raise StorageError(
            f"{file} is too large for an MLP agent: its {name} takes {size >> 20:,} MiB, "
            f"and the limit is {_LARGEST[name] >> 20} MiB."
        )
