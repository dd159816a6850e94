"""Rewards from a few videos of the task, through a frozen image encoder."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor

from ...core.datasets import Dataset
from ...core.errors import ConfigError, TrainingError
from ...core.reward import RewardContext
from ...core.run.digests import digest_of
from ...core.settings import PositiveInt, Range, checked
from ...core.transition import Transition
from ...core.tree import Tree, tree_map
from ..common.observed_images import observed_pictures
from ..judges.footage import Videos, video_frames
from ..judges.sheet import check_judge
from ..llm.image_text import FrozenEncoder
from ..llm.pictures import checked_picture, name_of
from . import perceptual
from .base import LearnedReward
from .clips import clip_steps, joined, select
from .filming import Snapshots, shrunk, snapshot_span
from .models import StateEnsemble
from .rounds import Rounds

_ENCODER = "facebook/dinov2-small"
_MOST_VIDEOS, _SHORTEST_STAGE = 50, 2
_UPDATES, _BATCH = 500, 128


class _Demonstrated(LearnedReward):
    """An encoder is too slow for every step. It values some hundreds, and a small network learns those
    values.

    Subclasses write `learn` and `values`, for standardised features.

    Args:
        videos: Video files or a folder of them, each one success, from the camera that draws the task. In
            Python also lists of frames.
        frames: How many frames of each video are used.
        encoder: A vision model's name on the Hugging Face Hub, or its folder.
        queries: How many of the agent's states are drawn and valued in all.
        queries_per_round: How many of those at a time.
        fields: What the small network reads; by default the observation, which is `obs`.
    """

    capturable = False
    model: StateEnsemble

    def __init__(
        self,
        videos: Videos,
        frames: int,
        encoder: str | FrozenEncoder,
        queries: int,
        queries_per_round: int,
        fields: Sequence[str],
        hidden: Sequence[int],
        lr: float,
        weight: float,
    ) -> None:
        super().__init__(weight, fields, hidden, lr)
        self._encoder = encoder if isinstance(encoder, FrozenEncoder) else FrozenEncoder(encoder)
        self.encoder = self._encoder.model
        self.frames: int = checked("reward.frames", frames, Annotated[int, Range(2, 100)])
        self.queries: int = checked("reward.queries", queries, Annotated[int, Range(2, 100_000)])
        self.queries_per_round: int = checked(
            "reward.queries_per_round", queries_per_round, Annotated[int, Range(2, 1000)]
        )
        self._videos = dict[str, list[np.ndarray]]()
        for name, pictures in video_frames(videos, self.frames, "reward.videos"):
            self._videos[name] = [shrunk(checked_picture(each)) for each in pictures]
            if len(self._videos) > _MOST_VIDEOS:
                raise ConfigError(f"reward.videos may hold at most {_MOST_VIDEOS} videos.")
        self.videos = digest_of([list(map(name_of, each)) for each in self._videos.values()])
        self._fitted: dict[str, Tensor] = {}
        self._valued: tuple[Tree, Tensor] | None = None
        self._steps, self._next_round = 0, 0
        self._budget: int | None = None
        self._snapshots: Snapshots | None = None

    def learn(self, demonstrations: Sequence[Tensor], others: Tensor) -> dict[str, Tensor]:
        """What `values` needs. `others` are frames from before training, which count as failures."""
        raise NotImplementedError

    def values(self, features: Tensor, fitted: Mapping[str, Tensor]) -> Tensor:
        raise NotImplementedError

    def build(self, context: RewardContext) -> StateEnsemble:
        self._context = context
        return StateEnsemble(context, self.names, self.hidden, 3, output="mean", caution=0.0)

    @property
    def is_ready(self) -> bool:
        return self._valued is not None

    def plan(self, total_steps: int) -> None:
        self._budget = total_steps

    def judge(self, pictures: Sequence[np.ndarray]) -> Tensor:
        """The encoder's value of each picture. The first call's pictures are taken to show no progress."""
        features = self._encoder.encode(pictures).flatten(1)
        if not self._fitted:
            self._learn_from_videos(pictures, features)
        return self._values_of(features)

    def observe(self, step: Transition) -> Tree:
        context = self._context
        if self._snapshots is None and self._steps >= self._next_round and self._unasked() and context.render:
            count = (
                self._rounds().size(self._steps, self._unasked())
                if self.is_ready
                else min(self.queries_per_round, self.queries)
            )
            self._snapshots = Snapshots(
                context.render, context.num_envs, count, snapshot_span(context, self._budget)
            )
        if self._snapshots:
            self._snapshots.add(clip_steps(self.model, step))
        return None

    def forget_episodes(self) -> None:
        self._snapshots = None

    def absorb(self, rollout: Transition) -> None:
        self._steps += rollout.reward.numel()
        if self._snapshots and self._snapshots.is_finished:
            (clips, frames), self._snapshots = self._snapshots.clips(), None
            self._add(tree_map(lambda values: values[:, 0], clips["inputs"]), [each[0] for each in frames])
            self._distil()
            self._next_round = self._rounds().next(self._steps, self._unasked())
        if not self.is_ready and self._steps >= (self._budget or math.inf):
            raise TrainingError("The budget ended before the first pictures were taken. Raise steps.")

    def fit(self, dataset: Dataset) -> None:
        for index in torch.randperm(len(dataset), generator=self.generator)[: self._unasked()].split(
            self.queries_per_round
        ):
            steps = dataset.read(index.to(dataset.device), self.fields)
            self._add(self.model.inputs(steps), observed_pictures(steps.next_obs, dataset))
        self._distil()

    def get_extra_state(self) -> Any:
        return {"counts": [self._steps, self._next_round], "fitted": self._fitted, "valued": self._valued}

    def set_extra_state(self, state: Any) -> None:
        self._steps, self._next_round = state["counts"]
        self._fitted, self._valued = tree_map(
            lambda each: each.to("cpu", copy=True), (state["fitted"], state["valued"])
        )

    def _learn_from_videos(self, failures: Sequence[np.ndarray], features: Tensor) -> None:
        shown = [self._encoder.encode(each).flatten(1) for each in self._videos.values()]
        std, mean = torch.std_mean(torch.cat([*shown, features]), 0)
        std += 1e-6
        learned = self.learn([(each - mean) / std for each in shown], (features - mean) / std)
        self._fitted = learned | {"mean": mean, "std": std}
        values = torch.cat([self._values_of(shown[0]), self._values_of(features)])
        check_judge([*next(iter(self._videos.values())), *failures], values.tolist(), self._context.folder)

    def _values_of(self, features: Tensor) -> Tensor:
        return self.values((features - self._fitted["mean"]) / self._fitted["std"], self._fitted)

    def _unasked(self) -> int:
        return max(0, self.queries - (len(self._valued[1]) if self._valued else 0))

    def _rounds(self) -> Rounds:
        return Rounds(
            self._budget,
            self.queries_per_round,
            2 * snapshot_span(self._context, self._budget) * self._context.num_envs,
        )

    def _add(self, inputs: Tree, pictures: Sequence[np.ndarray]) -> None:
        self._valued = joined(self._valued, (tree_map(Tensor.cpu, inputs), self.judge(pictures)))

    @torch.enable_grad()
    def _distil(self) -> None:
        inputs, values = tree_map(lambda each: each.to(self._context.device), self._valued)
        targets = (values - values.mean()) / (values.std() + 1e-12)
        self.model.preprocessor.update(inputs)
        for _ in range(_UPDATES):
            batch, wanted = select(
                (inputs, targets), torch.randint(len(targets), (_BATCH,), generator=self.generator)
            )
            self.optimizer.minimize((self.model(batch) - wanted).square().mean())
        self.model.standardize(inputs, keep_level=False)


class Stages(_Demonstrated):
    """Finds a task's stages in a few videos, and pays more for each later one (Sermanet et al., 2017).

    Args:
        stages: How many stages each video is cut into. The first pays nothing.
    """

    def __init__(
        self,
        videos: Videos,
        *,
        stages: int = 3,
        frames: int = 12,
        encoder: str | FrozenEncoder = _ENCODER,
        queries: int = 600,
        queries_per_round: int = 60,
        fields: Sequence[str] = (),
        hidden: Sequence[int] = (64, 64),
        lr: float = 1e-3,
        weight: float = 1.0,
    ) -> None:
        super().__init__(videos, frames, encoder, queries, queries_per_round, fields, hidden, lr, weight)
        self.stages: int = checked("reward.stages", stages, Annotated[int, Range(2, 20)])
        for name, pictures in self._videos.items():
            if len(pictures) < _SHORTEST_STAGE * self.stages:
                raise ConfigError(
                    f"{self.stages} stages need {_SHORTEST_STAGE * self.stages} frames, and {len(pictures)} "
                    f"of {name} are used. Lower reward.stages, or raise reward.frames."
                )

    def learn(self, demonstrations: Sequence[Tensor], others: Tensor) -> dict[str, Tensor]:
        stages = [perceptual.cut_into_stages(each, self.stages, _SHORTEST_STAGE) for each in demonstrations]
        return perceptual.fit_stages(
            torch.cat([*demonstrations, others]),
            torch.cat([*stages, torch.zeros(len(others), dtype=torch.int64)]),
        )

    def values(self, features: Tensor, fitted: Mapping[str, Tensor]) -> Tensor:
        return perceptual.stage_values(features, fitted)


class PictureClassifier(_Demonstrated):
    """The success classifier on a frozen image encoder: it pays for looking like the end of a video.

    Args:
        success_frames: How many of each video's last frames, among those that are used, show success.
    """

    def __init__(
        self,
        videos: Videos,
        *,
        success_frames: int = 2,
        frames: int = 12,
        encoder: str | FrozenEncoder = _ENCODER,
        queries: int = 600,
        queries_per_round: int = 60,
        fields: Sequence[str] = (),
        hidden: Sequence[int] = (64, 64),
        lr: float = 1e-3,
        weight: float = 1.0,
    ) -> None:
        super().__init__(videos, frames, encoder, queries, queries_per_round, fields, hidden, lr, weight)
        self.success_frames: int = checked("reward.success_frames", success_frames, PositiveInt)

    def learn(self, demonstrations: Sequence[Tensor], others: Tensor) -> dict[str, Tensor]:
        ends = [torch.arange(len(each)) >= len(each) - self.success_frames for each in demonstrations]
        return perceptual.fit_linear(
            torch.cat([*demonstrations, others]), torch.cat([*ends, torch.zeros(len(others))])
        )

    def values(self, features: Tensor, fitted: Mapping[str, Tensor]) -> Tensor:
        return perceptual.linear_values(features, fitted)
