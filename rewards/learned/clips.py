"""Clips: short runs of steps within one episode, which a teacher compares."""

import itertools
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from ...core.transition import Transition
from ...core.tree import Tree, tree_get, tree_map
from .models import RewardModel

Clips: TypeAlias = dict[str, Tree]
"""`inputs`, `reward` and `running`, each of shape (clips, steps, ...)."""

_LONGEST_SIDE = 320  # pixels
_LONGEST_WAIT = 1000  # steps


def clip_steps(model: RewardModel, batch: Transition) -> dict[str, Tree]:
    """What clips are cut from."""
    ends = {"terminated": batch.terminated, "truncated": batch.truncated.clone()}
    return {"inputs": model.inputs(batch), "reward": batch.reward, **ends}


def cut(windows: dict[str, Tree]) -> tuple[Clips, Tensor]:
    """The clips among windows of consecutive steps, and which windows they are.

    After a termination a clip goes on with nothing, so a teacher's choice shows what ending is worth. A
    window that a time limit interrupts is of no use.
    """
    ended = windows["terminated"] | windows["truncated"]
    running = ended.cumsum(1) == ended.long()
    usable = (~(windows["truncated"] & running)[:, :-1].any(1)).nonzero()[:, 0]
    clips = {"inputs": windows["inputs"], "reward": windows["reward"] * running, "running": running}
    return select(clips, usable), usable


def select(tree: Tree, index: Tensor) -> Tree:
    return tree_map(lambda values: values[index.to(values.device)], tree)


def running_inputs(clips: Clips) -> Tree:
    return tree_map(lambda values: values[clips["running"]], clips["inputs"])


def observed_frames(model: RewardModel, clips: Clips) -> list[list[np.ndarray]]:
    """The frames of each clip, from the first image among its observations."""
    leaf = model.preprocessor.images[0]
    images = tree_get(clips["inputs"], leaf.path).cpu()
    planes = images.movedim(-1, 2) if leaf.channels_last else images.unsqueeze(2).flatten(2, -3)
    frames = planes[:, :, [0, 1, 2] if planes.shape[2] == 3 else [-1] * 3].movedim(2, -1).numpy()
    return [list(each[:count]) for each, count in zip(frames, clips["running"].sum(1).tolist(), strict=True)]


def longest_stagger(max_episode_steps: int | None) -> int:
    return min(max_episode_steps or 0, _LONGEST_WAIT)


class Film:
    """Records steps with their rendered frames, until there are enough for `count` clips.

    Environments often run in step, so their recordings start one after another, across `stagger` steps.
    """

    def __init__(
        self, render: Callable[[int], np.ndarray], num_envs: int, count: int, length: int, stagger: int
    ) -> None:
        envs, self._render, self._length = min(num_envs, count), render, length
        self._needed = math.ceil(count / envs) * length
        self._starts = [stagger * env // envs for env in range(envs)]
        self._time = 0
        self._steps: list[list[Tree]] = [[] for _ in range(envs)]
        self._frames: list[list[np.ndarray]] = [[] for _ in range(envs)]

    @property
    def is_finished(self) -> bool:
        return len(self._steps[-1]) == self._needed

    def add(self, step: dict[str, Tree]) -> None:
        for env, start in enumerate(self._starts):
            if start <= self._time < start + self._needed:
                self._steps[env].append(select(step, torch.tensor([env])))
                self._frames[env].append(_shrunk(self._render(env)))
        self._time += 1

    def clips(self) -> tuple[Clips, list[list[np.ndarray]]]:
        """With the frames of each."""
        windows = tree_map(
            lambda *each: torch.cat(each).unflatten(0, (-1, self._length)), *itertools.chain(*self._steps)
        )
        clips, usable = cut(windows)
        frames = list(itertools.chain(*self._frames))
        # After its last step an environment already shows the next episode.
        shown = (
            (~(windows["terminated"] | windows["truncated"])[usable] & clips["running"]).sum(1).clamp(min=1)
        )
        starts = (usable * self._length).tolist()
        return clips, [
            frames[start : start + count] for start, count in zip(starts, shown.tolist(), strict=True)
        ]


def _shrunk(frame: np.ndarray) -> np.ndarray:
    stride = math.ceil(max(frame.shape[:2]) / _LONGEST_SIDE)
    return frame[::stride, ::stride].copy()
