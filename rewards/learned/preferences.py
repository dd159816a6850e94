"""A reward from comparisons of clips (Christiano et al., 2017; PEBBLE, Lee et al., 2021)."""

import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from ...core.datasets import Dataset
from ...core.errors import ConfigError
from ...core.files import PathLike
from ...core.memory import require_memory
from ...core.reward import RewardContext
from ...core.seeding import branch, make_generator
from ...core.settings import Count, Fraction, NonNegative, Range, Whole, checked
from ...core.signals import stop_requested
from ...core.transition import Transition
from ...core.tree import Tree, tree_get, tree_map
from ..history import History
from .base import LearnedReward
from .clips import Clips, Film, clip_steps, cut, running_inputs
from .models import Ensemble, Output
from .teachers import FileTeacher, Frames, PersonTeacher, ScriptedTeacher, Teacher

logger = logging.getLogger("scoutrl")
TeacherKind: TypeAlias = Literal["scripted", "file", "person"]
_QUERIES = {"scripted": 1400, "person": 200, "file": 0}
_HISTORY_ROWS, _CANDIDATE_CLIPS, _CANDIDATES_FOR_A_QUERY = 50_000, 200, 10
_FIRST_ROUND, _GROWTH = 2000, 1.5
_BATCH_PAIRS, _MOST_UPDATES, _ENOUGH_ACCURACY = 32, 200, 0.97
_PAIRS_FOR_STATISTICS = 128


def preference_loss(first: Tensor, second: Tensor, chance: Tensor) -> Tensor:
    """Bradley and Terry's model: `first`, a sum of rewards, wins with the chance sigmoid(first − second)."""
    return nn.functional.binary_cross_entropy_with_logits(first - second, chance)


class Preferences(LearnedReward):
    """An ensemble that is fitted to a teacher's choices between clips, and asks where it disagrees most.

    Args:
        teacher: `scripted` follows the task's reward; `person` answers on a page; `file` is `labels`.
        labels: The folder that keeps the clips and answers of a person or a file.
        queries: How many questions in all; by default 1,400 scripted, 200 of a person, and none of a file.
        queries_per_round: By default 100 scripted, else 20.
        clip_steps: The length of a clip.
        noise: The chance that the scripted teacher errs. At 0.5 its labels say nothing.
        members: The networks in the ensemble.
        output: `mean` of the members, their `worst_case`, or the mean less `caution` × their variance.
        caution: For `output=uncertainty`.
        fields: What the networks read beside the action; by default the observation, which is `obs`.
        port: For the page; by default any free one.
    """

    model: Ensemble
    next_round: Tensor
    seen: Tensor
    _film: Film | None

    def __init__(
        self,
        teacher: TeacherKind = "scripted",
        *,
        labels: PathLike | None = None,
        queries: int | None = None,
        queries_per_round: int | None = None,
        clip_steps: int = 50,
        noise: float = 0.0,
        members: int = 3,
        output: Output = "mean",
        caution: float = 0.5,
        fields: Sequence[str] = (),
        hidden: Sequence[int] = (64, 64),
        lr: float = 1e-3,
        port: int = 0,
        weight: float = 1.0,
    ) -> None:
        super().__init__(weight, fields, hidden, lr)
        self.teacher: TeacherKind = checked("reward.teacher", teacher, TeacherKind)
        is_scripted = self.teacher == "scripted"
        if is_scripted != (labels is None):
            raise ConfigError("reward.labels=FOLDER goes with reward.teacher=person or file, which need it.")
        self._labels = None if labels is None else Path(str(labels)).expanduser()
        self.queries: int = checked(
            "reward.queries", _QUERIES[teacher] if queries is None else queries, Whole
        )
        per_round = (100 if is_scripted else 20) if queries_per_round is None else queries_per_round
        self.queries_per_round: int = checked("reward.queries_per_round", per_round, Count)
        self.clip_steps: int = checked("reward.clip_steps", clip_steps, Annotated[int, Range(1, 1000)])
        self.noise: float = checked("reward.noise", noise, Fraction)
        self.members: int = checked("reward.members", members, Annotated[int, Range(1, 64)])
        self.output: Output = checked("reward.output", output, Output)
        self.caution: float = checked("reward.caution", caution, NonNegative)
        self._port: int = checked("reward.port", port, Annotated[int, Range(0, 65535)])
        self.capturable = is_scripted or not self.queries

    def build(self, context: RewardContext) -> Ensemble:
        return Ensemble(
            context, self.names, self.hidden, self.members, output=self.output, caution=self.caution
        )

    def bind(self, context: RewardContext) -> None:
        super().bind(context)
        if self.clip_steps > (context.max_episode_steps or math.inf):
            raise ConfigError(
                f"An episode has only {context.max_episode_steps} steps. Lower reward.clip_steps."
            )
        step_bytes = 2 * sum(leaf.size * np.dtype(leaf.dtype).itemsize for leaf in self.model.view.leaves)
        labelled = 2 * self.queries * self.clip_steps * step_bytes
        require_memory(labelled, torch.device("cpu"), "The labelled clips", "reward.queries")
        self.source = self._make_teacher(context)
        self.history = History(max(_HISTORY_ROWS, 2 * self.clip_steps * context.num_envs))
        self.register_buffer("seen", torch.zeros((), dtype=torch.int64))
        first = max(_FIRST_ROUND, 2 * self.clip_steps * context.num_envs)
        self.register_buffer("next_round", torch.tensor(first))
        self._context, self._film, self._is_new = context, None, True

    def observe(self, step: Transition) -> Tree:
        if self._film is not None:
            self._film.add(clip_steps(self.model, step))
        return None

    def forget_episodes(self) -> None:
        self._film = None
        if len(self.history):
            self.history.latest()["truncated"].fill_(True)

    def update(self, rollout: Transition) -> Mapping[str, Tensor | float]:
        if self._is_new and not self.capturable and self._context.render:
            self._context.render(0)  # a task that cannot be drawn must show at once
        self.seen += rollout.reward.numel()
        if self.teacher == "scripted" and self._wanted():
            self.history.add(clip_steps(self.model, rollout))
        is_due = bool(self.seen >= self.next_round)
        if is_due and self._wanted():
            is_due = self._ask_about_history() if self.teacher == "scripted" else self._ask_about_film()
        if is_due:
            self.next_round.copy_(self.seen * _GROWTH)
        looks, self._is_new = is_due or self._is_new, False
        return self._fit() if looks and self.source.has_news() else {}

    def fit(self, dataset: Dataset) -> None:
        if self.teacher == "scripted" and not dataset.has_rewards:
            raise ConfigError(
                f"A scripted teacher needs rewards, and {dataset.name} has none. Use reward.teacher=file."
            )
        if self.teacher != "scripted" and self._wanted() and not self.model.preprocessor.images:
            raise ConfigError(
                f"{dataset.name} has no images to show. "
                "Use labels from a run, with reward.teacher=file reward.queries=0."
            )
        if self.source.has_news():
            self._fit()
        while self._wanted() and not stop_requested():
            starts = torch.randint(
                max(1, len(dataset) - self.clip_steps + 1), (_CANDIDATE_CLIPS, 1), generator=self.generator
            )
            index = (starts + torch.arange(self.clip_steps)).clamp(max=len(dataset) - 1).to(dataset.device)
            clips, _ = cut(clip_steps(self.model, dataset.read(index, self.fields)))
            before = self.source.asked
            self._ask(clips, () if self.teacher == "scripted" else self._observed_frames(clips))
            if self.source.has_news():
                self._fit()
            if self.source.asked == before and not stop_requested():
                raise ConfigError(f"The episodes of {dataset.name} are too short. Lower reward.clip_steps.")

    def _make_teacher(self, context: RewardContext) -> Teacher:
        if self._labels is None:
            return ScriptedTeacher(self.noise, make_generator(branch(context.seed, "teacher")))
        shared = (self._labels, self.model.layout, self.clip_steps, context.render_fps)
        teacher = PersonTeacher(*shared, self._port) if self.teacher == "person" else FileTeacher(*shared)
        if teacher.pairs is None and not self.queries:
            raise ConfigError(
                f"{teacher.folder.file} has no labels. To have questions written there, set reward.queries."
            )
        if teacher.asked >= self.queries > 0:
            logger.warning(
                f"{teacher.folder.file} has {teacher.asked} rows. To be asked more, raise reward.queries."
            )
        return teacher

    def _wanted(self) -> int:
        return max(0, min(self.queries_per_round, self.queries - self.source.asked))

    def _ask_about_history(self) -> bool:
        shape, generator = (_CANDIDATE_CLIPS, 1), self.generator
        if len(self.history) < self.clip_steps:
            raise ConfigError(
                "Clips of these observations take too much memory. Lower reward.clip_steps or num_envs."
            )
        starts = torch.randint(len(self.history) - self.clip_steps + 1, shape, generator=generator)
        envs = torch.randint(self._context.num_envs, shape, generator=generator)
        self._ask(cut(self.history.at(starts + torch.arange(self.clip_steps), envs))[0], ())
        return True

    def _ask_about_film(self) -> bool:
        """False until the clips have been filmed."""
        if self._film is None:
            assert self._context.render is not None
            shape = self._context.num_envs, max(4, self._wanted()), self.clip_steps
            self._film = Film(self._context.render, *shape, self._context.max_episode_steps or 0)
        if not self._film.is_finished:
            return False
        (clips, frames), self._film = self._film.clips(), None
        self._ask(clips, frames)
        return len(frames) > 1

    def _observed_frames(self, clips: Clips) -> Frames:
        leaf = self.model.preprocessor.images[0]
        images = tree_get(clips["inputs"], leaf.path).cpu()
        planes = images.movedim(-1, 2) if leaf.channels_last else images.unsqueeze(2).flatten(2, -3)
        pictures = planes[:, :, [0, 1, 2] if planes.shape[2] == 3 else [-1] * 3].movedim(2, -1).numpy()
        return [each[:count] for each, count in zip(pictures, clips["running"].sum(1).tolist(), strict=True)]

    @torch.no_grad()
    def _ask(self, clips: Clips, frames: Frames) -> None:
        if len(clips["running"]) < 2:
            logger.warning("No two clips fit between the time limits. Lower reward.clip_steps.")
            return
        pairs = torch.combinations(torch.arange(len(clips["running"])))
        pairs = pairs[
            torch.randperm(len(pairs), generator=self.generator)[: _CANDIDATES_FOR_A_QUERY * self._wanted()]
        ]
        if self.source.pairs is not None and self.members > 1:
            returns = self._returns(clips).cpu()
            disagreement = (returns[:, pairs[:, 0]] - returns[:, pairs[:, 1]]).sigmoid().std(0)
            pairs = pairs[disagreement.argsort(descending=True, stable=True)]
        self.source.ask(clips, pairs[: self._wanted()], frames)

    def _returns(self, clips: Clips, member: int | None = None) -> Tensor:
        """Of every member, along a new first axis, or of one."""
        running = clips["running"]
        features = self.model.preprocessor(
            tree_map(lambda values: values.flatten(0, running.ndim - 1), clips["inputs"])
        )
        rewards = (
            self.model.from_features(features) if member is None else self.model.networks[member](features).T
        )
        returns: Tensor = (rewards.unflatten(1, running.shape) * running).sum(-1)
        return returns if member is None else returns[0]

    def _fit(self) -> dict[str, Tensor | float]:
        if self.source.pairs is None:
            return {}
        count, accuracy = len(self.source.chances), 0.5
        sample = running_inputs(
            self._labelled(torch.randperm(count, generator=self.generator)[:_PAIRS_FOR_STATISTICS])[0]
        )
        self.model.preprocessor.update(sample)
        for _ in range(_MOST_UPDATES):
            losses, hits = [], []
            for member in range(self.members):
                pairs, chances = self._labelled(
                    torch.randint(count, (_BATCH_PAIRS,), generator=self.generator)
                )
                first, second = self._returns(pairs, member).T
                losses.append(preference_loss(first, second, chances))
                hits.append(((first - second) * (chances - 0.5) > 0)[chances != 0.5])
            loss = torch.stack(losses).mean()
            self.optimizer.minimize(loss)
            if len(decided := torch.cat(hits)):
                accuracy += 0.1 * (decided.float().mean().item() - accuracy)
            if accuracy > _ENOUGH_ACCURACY:
                break
        self.model.standardize(sample, keep_level=not self.source.pairs["running"].all())
        return {
            "preferences/labels": count,
            "preferences/accuracy": accuracy,
            "preferences/loss": loss.detach(),
        }

    def _labelled(self, rows: Tensor) -> Any:
        return tree_map(
            lambda values: values[rows].to(self._context.device), (self.source.pairs, self.source.chances)
        )
