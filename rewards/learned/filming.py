"""Recording steps with their rendered pictures, for a teacher who has to see them."""

import itertools
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ...core.reward import RewardContext
from ...core.tree import Tree, tree_items, tree_map
from .clips import Clips, cut, select

_LONGEST_SIDE = 320  # pixels
_LONGEST_WAIT = 1000  # steps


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


def shrunk(frame: np.ndarray) -> np.ndarray:
    """A copy that is small enough to keep many of. Videos pass through here too, so that they look alike."""
    from PIL import Image

    image = Image.fromarray(frame)
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return np.array(image)
