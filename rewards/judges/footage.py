"""Frames of recorded episodes, from video files or from a dataset's images."""

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import torch

from ...core.datasets import Dataset
from ...core.errors import ConfigError
from ...core.files import PathLike
from ...core.video import READABLE, read_video
from ..common.observed_images import observed_pictures
from .progress import evenly

Videos: TypeAlias = PathLike | Sequence[PathLike] | Sequence[Sequence[np.ndarray]]
"""A video file, a folder of them, a list of either, or a list of frames for each episode."""


def video_frames(videos: Videos, count: int, key: str) -> Iterator[tuple[str, list[np.ndarray]]]:
    """The name of each video, and up to `count` of its frames, evenly spaced."""
    sources = [videos] if isinstance(videos, str | os.PathLike) else videos
    if not isinstance(sources, Sequence) or not sources:
        raise ConfigError(f"{key} must name videos or a folder of them, got {videos!r}.")
    for number, source in enumerate(sources, 1):
        if not isinstance(source, str | os.PathLike):
            yield f"video {number}", [source[time] for time in evenly(len(source), count)]
            continue
        for file in _files(Path(source).expanduser(), key):
            times = set(evenly(sum(1 for _ in read_video(file)), count))
            yield str(file), [frame for time, frame in enumerate(read_video(file)) if time in times]


def dataset_frames(dataset: Dataset, count: int) -> Iterator[tuple[str, list[np.ndarray]]]:
    """The same for each episode of a dataset with images, from its first state to its last."""
    starts = dataset.episode_starts.tolist()
    for number, (start, end) in enumerate(itertools.pairwise(starts)):
        index = [start + time - 1 for time in evenly(end - start + 1, count)[1:]]
        steps = dataset.read(torch.tensor([start, *index], device=dataset.device))
        before, after = (observed_pictures(each, dataset) for each in (steps.obs, steps.next_obs))
        yield f"episode {number}", [before[0], *after[1:]]


def _files(path: Path, key: str) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(each for each in path.iterdir() if each.suffix.lower() in READABLE and each.name[0] != ".")
    if not files:
        raise ConfigError(f"{key}: {path} holds no video ({', '.join(READABLE)}).")
    return files
