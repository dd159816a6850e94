"""Clips: short runs of steps within one episode, which a teacher compares."""

from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from ...core.transition import Transition
from ...core.tree import Tree, tree_get, tree_map
from ..common.observed_images import as_pictures
from .models import RewardModel

Clips: TypeAlias = dict[str, Tree]
"""`inputs`, `reward` and `running`, each of shape (clips, steps, ...)."""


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


def joined(earlier: Tree, later: Tree) -> Tree:
    """The rows of both. `earlier` may be None."""
    return later if earlier is None else tree_map(lambda *each: torch.cat(each), earlier, later)


def running_inputs(clips: Clips) -> Tree:
    return tree_map(lambda values: values[clips["running"]], clips["inputs"])


def observed_frames(model: RewardModel, clips: Clips) -> list[list[np.ndarray]]:
    """The frames of each clip, from the first image among its observations."""
    leaf, running = model.preprocessor.images[0], clips["running"]
    frames = as_pictures(tree_get(clips["inputs"], leaf.path).flatten(0, 1), leaf)
    frames = frames.reshape(*running.shape, *frames.shape[1:])
    return [list(each[:count]) for each, count in zip(frames, clips["running"].sum(1).tolist(), strict=True)]
