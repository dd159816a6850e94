"""Finding the run directories that paths and patterns stand for."""

import glob
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...core.errors import ConfigError
from ...core.files import PathLike
from ..labels import LABEL_FILE

_MARKS = (LABEL_FILE, "summary.json", "metrics.jsonl")
_SET_ASIDE = re.compile(r"^\.|\.old-\d+$")  # hidden, or moved by fresh=true


def find_runs(places: Sequence[PathLike]) -> dict[str, Path]:
    """Each run once, under its path from the folder that holds them all."""
    if not places:
        raise ConfigError("runs is empty. Give a folder of runs, as in runs=runs/sweep.")
    found: dict[Path, Path] = {}
    for place in places:
        if not (runs := [run for folder in _folders(place) for run in _search(folder, set())]):
            raise ConfigError(f"There are no runs in {place}: no folder has a {' or '.join(_MARKS)}.")
        for run in runs:
            found.setdefault(run.resolve(), run)
    root = os.path.commonpath([os.path.dirname(os.path.abspath(run)) for run in found.values()])
    return dict(sorted((os.path.relpath(run, root), run) for run in found.values()))


def first_folder(place: PathLike) -> Path:
    """The folder itself, or the part of a pattern before its first wildcard."""
    path = Path(place).expanduser()
    if os.path.isdir(path):
        return path
    return Path(*itertools.takewhile(lambda part: not re.search(r"[*?\[]", part), path.parts))


def _folders(place: PathLike) -> list[Path]:
    path = os.path.expanduser(place)
    if os.path.isdir(path):  # first, since a folder's name may hold brackets
        return [Path(path)]
    if os.path.exists(path):
        raise ConfigError(f"{place} is a file. Give a run directory, or a folder of them.")
    if folders := [Path(each) for each in sorted(glob.glob(path, recursive=True)) if os.path.isdir(each)]:
        return folders
    raise ConfigError(f"There is no folder {place}.")


def _search(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in seen:  # links may form a loop
        return
    seen.add(real)
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        yield folder  # it may hold runs, so it is listed among those left out
        return
    if set(names) & set(_MARKS):
        yield folder
    children = [
        folder / name for name in names if not _SET_ASIDE.search(name) and os.path.isdir(folder / name)
    ]
    for child in sorted(children, key=os.path.islink):
        yield from _search(child, seen)
