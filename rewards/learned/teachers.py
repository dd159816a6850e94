"""Who says which of two clips is better."""

import logging
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...core.errors import StorageError
from ...core.run import clock
from ...core.tree import tree_map
from .clips import Clips, joined, select
from .labels import LabelFolder
from .page import LabelPage

logger = logging.getLogger("scoutrl")
Frames = Sequence[Sequence[np.ndarray]]


class Teacher(nn.Module):
    """`pairs` has shape (labels, 2, steps, ...), and `probabilities` say how likely each first is better."""

    asked = 0
    pairs: Clips | None = None
    probabilities: Tensor

    def ask(self, clips: Clips, chosen: Tensor, frames: Frames) -> None:
        """Put the pairs of `clips` at `chosen`, shape (pairs, 2), to the teacher."""
        raise NotImplementedError

    def has_news(self) -> bool:
        """Whether labels have come or changed since the last call."""
        raise NotImplementedError

    def metrics(self) -> dict[str, float]:
        return {}


class InstantTeacher(Teacher):
    """Answers at once and keeps its labels in memory. Each is reversed with the probability `noise`."""

    def __init__(self, noise: float, generator: torch.Generator) -> None:
        super().__init__()
        self.noise, self.generator, self._has_news = noise, generator, False

    def add_labels(self, pairs: Clips, probabilities: Tensor) -> None:
        errs = torch.rand(len(probabilities), generator=self.generator) < self.noise
        new = tree_map(Tensor.cpu, pairs), torch.where(errs, 1 - probabilities, probabilities)
        self.pairs, self.probabilities = joined(self.pairs and (self.pairs, self.probabilities), new)
        self._has_news = True

    def has_news(self) -> bool:
        news, self._has_news = self._has_news, False
        return news


class ScriptedTeacher(InstantTeacher):
    """Prefers the clip with more of the task's reward."""

    def ask(self, clips: Clips, chosen: Tensor, frames: Frames) -> None:
        pairs = select(clips, chosen)
        first, second = pairs.pop("reward").sum(2).cpu().T
        self.add_labels(pairs, (1 + (first - second).sign()) / 2)
        self.asked = len(self.probabilities)

    def get_extra_state(self) -> Any:
        return None if self.pairs is None else (self.pairs, self.probabilities)

    def set_extra_state(self, state: Any) -> None:
        self.pairs, self.asked = None, 0
        if state is not None:
            self.pairs, self.probabilities = tree_map(torch.clone, state)
            self.asked = len(self.probabilities)


class FileTeacher(Teacher):
    """Writes its questions into a folder's table, and takes whatever answers are there."""

    def __init__(self, path: Path, layout: object, length: int, fps: float) -> None:
        super().__init__()
        self.folder, self._layout, self._length, self._fps = LabelFolder(path), layout, length, fps
        self._told: list[Any] = []
        self._read()

    def ask(self, clips: Clips, chosen: Tensor, frames: Frames) -> None:
        names = {
            row: self.folder.add_clip(select(clips, torch.tensor(row)), self._layout, frames[row], self._fps)
            for row in chosen.unique().tolist()
        }
        self._put([(names[a], names[b]) for a, b in chosen.tolist() if names[a] != names[b]])

    def has_news(self) -> bool:
        try:
            told, self._told = self._told, self._read()
        except StorageError as error:  # somebody may be saving the file just now
            logger.warning(f"{error} The run goes on with the labels that it has.")
            return False
        return told != self._told

    def get_extra_state(self) -> Any:
        return self._told

    def set_extra_state(self, state: Any) -> None:
        self._told = state

    def _put(self, pairs: Sequence[tuple[str, str]]) -> None:
        for pair in pairs:
            self.folder.append(*pair)
        logger.warning(f"{len(pairs)} questions were added to {self.folder.file}.")

    def _read(self) -> list[Any]:
        labels, self.asked = self.folder.read()
        self.pairs = self.folder.pairs(labels, self._layout, self._length) if labels else None
        self.probabilities = torch.tensor([label.probability for label in labels])
        return list(map(list, labels))


class PersonTeacher(FileTeacher):
    """Shows its questions on a page, and waits for the answers."""

    def __init__(
        self,
        path: Path,
        layout: object,
        length: int,
        fps: float,
        *,
        port: int,
        queries: int,
        goal: str | None,
    ) -> None:
        super().__init__(path, layout, length, fps)
        self.page = LabelPage(self.folder, port, queries=queries, goal=goal)
        weakref.finalize(self, self.page.close)

    def _put(self, pairs: Sequence[tuple[str, str]]) -> None:
        with clock.paused():
            self.page.ask(pairs)
