"""Clips: short runs of steps within one episode, which a teacher compares."""

import itertools
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from ...core.datasets import Dataset
from ...core.errors import ConfigError
from ...core.reward import RewardContext
from ...core.spaces import Leaf, observation_leaves
from ...core.transition import Transition
from ...core.tree import Tree, tree_get, tree_items, tree_map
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


def joined(earlier: Tree, later: Tree) -> Tree:
    """The rows of both. `earlier` may be None."""
    return later if earlier is None else tree_map(lambda *each: torch.cat(each), earlier, later)


def running_inputs(clips: Clips) -> Tree:
    return tree_map(lambda values: values[clips["running"]], clips["inputs"])


def observed_frames(model: RewardModel, clips: Clips) -> list[list[np.ndarray]]:
    """The frames of each clip, from the first image among its observations."""
    leaf, running = model.preprocessor.images[0], clips["running"]
    frames = _as_pictures(tree_get(clips["inputs"], leaf.path).flatten(0, 1), leaf)
    frames = frames.reshape(*running.shape, *frames.shape[1:])
    return [list(each[:count]) for each, count in zip(frames, clips["running"].sum(1).tolist(), strict=True)]


def observed_pictures(obs: Tree, dataset: Dataset) -> list[np.ndarray]:
    """The first image in each of a batch of the dataset's observations."""
    for leaf in observation_leaves(dataset.observation_space):
        if leaf.kind == "image":
            return list(_as_pictures(tree_get(obs, leaf.path), leaf))
    raise ConfigError(f"The observations of {dataset.name} hold no images for a model to judge.")


def snapshot_span(context: RewardContext, budget: int | None) -> int:
    """Over how many steps a round's pictures are spread: an episode, if the budget allows."""
    return max(
        1,
        min(
            context.max_episode_steps or _LONGEST_WAIT,
            _LONGEST_WAIT,
            (budget or 10**9) // (20 * context.num_envs),
        ),
    )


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
                self._frames[env].append(shrunk(self._render(env)))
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


class Snapshots:
    """Records `count` single steps with their pictures, evenly over `span` steps.

    Each is of the environment least like the steps recorded so far. Typical states would leave the reward
    unknown at the extremes, where episodes end and where a policy that exploits it goes.
    """

    def __init__(self, render: Callable[[int], np.ndarray], num_envs: int, count: int, span: int) -> None:
        self._render, self._time = render, 0
        span = max(span, math.ceil(count / num_envs))
        self._due = [span * (number + 1) // count for number in range(count)]
        self._steps: list[Tree] = []
        self._frames: list[list[np.ndarray]] = []

    @property
    def is_finished(self) -> bool:
        return not self._due

    def add(self, step: dict[str, Tree]) -> None:
        self._time += 1
        # After its last step an environment already shows the next episode.
        can_be_drawn = ~(step["terminated"] | step["truncated"])
        while self._due and self._due[0] <= self._time and can_be_drawn.any():
            env = int(self._novelty(step).masked_fill(~can_be_drawn, -1).argmax())
            self._steps.append(select(step, torch.tensor([[env]])))
            self._frames.append([shrunk(self._render(env))])
            can_be_drawn[env] = False
            del self._due[0]

    def clips(self) -> tuple[Clips, list[list[np.ndarray]]]:
        return cut(tree_map(lambda *each: torch.cat(each), *self._steps))[0], self._frames

    def _novelty(self, step: dict[str, Tree]) -> Tensor:
        """Each environment's distance from the nearest recorded step, in standard deviations."""
        now, *earlier = (
            torch.cat(
                [
                    values.flatten().view(len(each["reward"]), -1).float()
                    for _, values in tree_items(each["inputs"])
                ],
                1,
            )
            for each in (step, *self._steps)
        )
        if not earlier:
            return now.new_zeros(len(now))
        recorded = torch.cat(earlier)
        std = torch.cat([now, recorded]).std(0) + 1e-6
        return torch.cdist(now / std, recorded / std).amin(1)


def _as_pictures(images: Tensor, leaf: Leaf) -> np.ndarray:
    """A batch, in colour. Of stacked frames it takes the last."""
    planes = (images.movedim(-1, -3) if leaf.channels_last else images).unsqueeze(1)
    planes = planes.flatten(1, -4)[:, -1] if planes.ndim > 4 else planes
    count = planes.shape[1]
    has_alpha = count == 4 and bool((planes[:, 3] == 255).all())
    channels = [0, 1, 2] if has_alpha else [-3, -2, -1] if count % 3 == 0 else [-1] * 3
    return planes[:, channels].movedim(1, -1).cpu().numpy()


def shrunk(frame: np.ndarray) -> np.ndarray:
    """A copy that is small enough to keep many of. Videos pass through here too, so that they look alike."""
    from PIL import Image

    image = Image.fromarray(frame)
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return np.array(image)
