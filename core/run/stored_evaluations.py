"""The results of `scoutrl eval`, which a run keeps by name in its folder `evaluations`."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import ConfigError, StorageError
from ..files import move_aside, require_version, write_text
from ..text import read_text
from .directory import RunDirectory, differences

FORMAT_VERSION = 1


class StoredEvaluations:
    """Each has the `settings` that it was made with, the run's `steps` at the time, and its results."""

    def __init__(self, run: RunDirectory) -> None:
        self.folder = run.path / "evaluations"

    def names(self) -> list[str]:
        return sorted(file.stem for file in self.folder.glob("*.json"))

    def file(self, name: str) -> Path:
        if not re.fullmatch(r"\w[\w.=+-]{0,199}", name):
            raise ConfigError(f"An evaluation's name may hold letters, digits and `_.=+-`; got {name!r}.")
        return self.folder / f"{name}.json"

    def read(self, name: str) -> dict[str, Any]:
        file = self.file(name)
        try:
            stored = json.loads(read_text(file))
        except ValueError:
            stored = None
        if not isinstance(stored, dict) or not isinstance(stored.get("settings"), dict):
            raise StorageError(f"{file} is damaged. Delete it, and evaluate again.")
        require_version(file, stored.pop("format_version", None), FORMAT_VERSION)
        return stored

    def require_free(self, name: str, settings: Mapping[str, Any]) -> None:
        """One name stands for one way of evaluating."""
        file = self.file(name)
        if file.exists() and (changes := list(differences(self.read(name)["settings"], dict(settings)))):
            raise ConfigError(f"{file} holds another evaluation: {'; '.join(changes)}. Choose another name.")

    def write(self, name: str, contents: Mapping[str, Any]) -> Path:
        """An earlier result that differs, as after more training, is moved aside."""
        file = self.file(name)
        if file.exists() and self.read(name) != contents:
            move_aside(file)
        write_text(file, json.dumps({"format_version": FORMAT_VERSION, **contents}, indent=2) + "\n")
        return file
