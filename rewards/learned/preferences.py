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
from ...core.errors import ConfigError, TrainingError
from ...core.files import PathLike
from ...core.memory import require_memory
from ...core.reward import RewardContext
from ...core.run.signals import stop_requested
from ...core.seeding import branch, make_generator
from ...core.settings import Fraction, NonNegative, PositiveInt, Range, Whole, checked
from ...core.transition import Transition
from ...core.tree import Tree, tree_map
from ..common.history import History
from ..common.observed_images import observed_pictures
from ..judges.asking import checked_model, checked_sentence
from ..judges.judge import PictureJudge
from ..llm import LanguageModel
from .base import LearnedReward
from .clips import Clips, clip_steps, cut, observed_frames, running_inputs
from .filming import Film, Snapshots, longest_stagger, snapshot_span
from .labels import LabelFolder
from .model_teacher import ModelTeacher
from .models import Ensemble, Output, StateEnsemble
from .rounds import Rounds
from .teachers import FileTeacher, Frames, PersonTeacher, ScriptedTeacher, Teacher

logger = logging.getLogger("scoutrl")
TeacherKind: TypeAlias = Literal["scripted", "file", "person", "model"]
_QUERIES = {"scripted": 1400, "person": 200, "file": 0, "model": 400}
_PER_ROUND = {"scripted": 100, "person": 20, "file": 20, "model": 40}
_HISTORY_ROWS, _CANDIDATE_CLIPS, _CANDIDATES_FOR_A_QUERY = 50_000, 200, 10
_FIRST_ROUND, _FEWEST_CLIPS = 2000, 4
_BATCH_PAIRS, _MOST_UPDATES, _ENOUGH_ACCURACY = 32, 200, 0.97
_PAIRS_FOR_STATISTICS = 128


def preference_loss(first: Tensor, second: Tensor, probability: Tensor) -> Tensor:
    """Bradley and Terry's model: the return `first` wins with the probability sigmoid(first − second)."""
    return nn.functional.binary_cross_entropy_with_logits(first - second, probability)


class Preferences(LearnedReward):
    """An ensemble that is fitted to a teacher's choices between clips, and asks where it disagrees most.

    Args:
        teacher: `scripted` follows the task's reward; `person` answers on a page; `file` is `labels`; `model`
            is `llm`, which judges pictures by `goal`.
        labels: The folder that keeps the clips and answers of a person or a file.
        queries: How many questions in all; by default 1,400 scripted, 200 of a person, 400 of a model, and
            none of a file.
        queries_per_round: By default 100 scripted, 40 of a model, else 20; more if the budget has too few
            rounds.
        clip_steps: The length of a clip; by default 50. A model sees single pictures.
        noise: The probability that an answer of the scripted teacher or a model is reversed. At 0.5 labels
            say nothing.
        members: The networks in the ensemble.
        output: `mean` of the members, their `worst_case`, or the mean less `caution` × their variance.
        caution: For `output=uncertainty`.
        fields: What the networks read beside the action; by default the observation, which is `obs`.
        port: For the page; by default any free one.
        goal: The task in a sentence, for a model or a person.
        failure: For an image-text model, what a bad picture shows.
        llm: The model. On the command line it is `llm=`.
    """

    model: Ensemble
    next_round: Tensor
    seen: Tensor
    _film: Film | Snapshots | None
    _budget: int | None = None

    def __init__(
        self,
        teacher: TeacherKind = "scripted",
        *,
        labels: PathLike | None = None,
        queries: int | None = None,
        queries_per_round: int | None = None,
        clip_steps: int | None = None,
        noise: float = 0.0,
        members: int = 3,
        output: Output = "mean",
        caution: float = 0.5,
        fields: Sequence[str] = (),
        hidden: Sequence[int] = (64, 64),
        lr: float = 1e-3,
        port: int = 0,
        goal: str | None = None,
        failure: str | None = None,
        llm: LanguageModel | None = None,
        weight: float = 1.0,
    ) -> None:
        super().__init__(weight, fields, hidden, lr)
        self.teacher: TeacherKind = checked("reward.teacher", teacher, TeacherKind)
        is_model = self.teacher == "model"
        if not is_model and (llm is not None or failure is not None):
            raise ConfigError("llm and reward.failure go with reward.teacher=model.")
        if is_model and clip_steps not in (None, 1):
            raise ConfigError("A model judges single pictures. Leave reward.clip_steps out.")
        self.llm = checked_model(llm, "reward.teacher=model") if is_model else None
        self.goal = checked_sentence("reward.goal", goal) if is_model or goal is not None else None
        self.failure = None if failure is None else checked_sentence("reward.failure", failure)
        clip_steps = (1 if is_model else 50) if clip_steps is None else clip_steps
        if (self.teacher in ("person", "file")) == (labels is None):
            raise ConfigError("reward.labels=FOLDER goes with reward.teacher=person or file, which need it.")
        self._labels = None if labels is None else Path(str(labels)).expanduser()
        self.queries: int = checked(
            "reward.queries", _QUERIES[teacher] if queries is None else queries, Whole
        )
        per_round = _PER_ROUND[teacher] if queries_per_round is None else queries_per_round
        self.queries_per_round: int = checked("reward.queries_per_round", per_round, PositiveInt)
        self.clip_steps: int = checked("reward.clip_steps", clip_steps, Annotated[int, Range(1, 1000)])
        self.noise: float = checked("reward.noise", noise, Fraction)
        self.members: int = checked("reward.members", members, Annotated[int, Range(1, 64)])
        self.output: Output = checked("reward.output", output, Output)
        self.caution: float = checked("reward.caution", caution, NonNegative)
        self._port: int = checked("reward.port", port, Annotated[int, Range(0, 65535)])
        self.capturable = self.teacher == "scripted" or not self.queries

    def build(self, context: RewardContext) -> Ensemble:
        return (StateEnsemble if self.llm else Ensemble)(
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
        # Filming takes time, so without labels it starts at once.
        is_urgent = self.teacher != "scripted" and not self.is_ready
        self.register_buffer("next_round", torch.tensor(0 if is_urgent else first))
        self._context, self._film, self._is_new = context, None, True
        self._metrics: dict[str, Tensor | float] = {}

    @property
    def is_ready(self) -> bool:
        return self.source.pairs is not None

    def plan(self, total_steps: int) -> None:
        self._budget = total_steps
        if not self.seen:
            earliest = self.clip_steps * max(self._context.num_envs, _FEWEST_CLIPS)
            self.next_round.clamp_(max=max(earliest, total_steps // 10))

    def observe(self, step: Transition) -> Tree:
        if not self.capturable and (film := self._film or self._start_filming()):
            film.add(clip_steps(self.model, step))
        return None

    @property
    def can_observe_later(self) -> bool:
        """Only filming clips needs the environments as they are."""
        return self.capturable and type(self).observe is Preferences.observe

    def observe_rollout(self, rollout: Transition) -> Tree:
        return None

    def forget_episodes(self) -> None:
        self._film = None
        if len(self.history):
            self.history.latest()["truncated"].fill_(True)

    def absorb(self, rollout: Transition) -> None:
        """Rounds come before scoring, so that their answers already count for this rollout."""
        self.seen += rollout.reward.numel()
        seen = int(self.seen)
        if self.teacher == "scripted" and self._unasked():
            self.history.add(clip_steps(self.model, rollout))
        is_filming = not self.capturable and self._unasked() and not (self._film and self._film.is_finished)
        is_due = not is_filming and (self._film is not None or seen >= self.next_round)
        rounds = self._rounds(len(rollout.reward))
        if is_due and (count := rounds.size(seen, self._unasked())):
            if self.teacher == "scripted":
                self._ask_about_history(count)
            else:
                self._ask_about_film(count)
        if (is_due or self._is_new) and self.source.has_news():
            self._metrics = self._fit()
        self._is_new = False
        if is_due:
            self.next_round.fill_(rounds.next(seen, self._unasked()) if self.is_ready else seen)
        self._require_labels(is_last_chance=seen >= (self._budget or math.inf))

    def update(self, rollout: Transition) -> Mapping[str, Tensor | float]:
        metrics, self._metrics = self._metrics, {}
        return metrics

    def fit(self, dataset: Dataset) -> None:
        if self.teacher == "scripted" and not dataset.has_rewards:
            raise ConfigError(
                f"A scripted teacher needs rewards, and {dataset.name} has none. Use reward.teacher=file."
            )
        if self._labels and self._unasked() and not self.model.preprocessor.images:
            raise ConfigError(
                f"{dataset.name} has no images to show. "
                "Use labels from a run, with reward.teacher=file reward.queries=0."
            )
        if self.source.has_news():
            self._fit()
        while self._unasked() and not stop_requested():
            starts = torch.randint(
                max(1, len(dataset) - self.clip_steps + 1), (_CANDIDATE_CLIPS, 1), generator=self.generator
            )
            index = (starts + torch.arange(self.clip_steps)).clamp(max=len(dataset) - 1).to(dataset.device)
            steps = dataset.read(index, self.fields)
            clips, _ = cut(clip_steps(self.model, steps))
            before = self.source.asked
            frames = observed_frames(self.model, clips) if self._labels else []
            if self.llm:
                frames = [[each] for each in observed_pictures(steps.flatten().next_obs, dataset)]
            self._ask(clips, frames, min(self.queries_per_round, self._unasked()))
            if self.source.has_news():
                self._fit()
            if self.source.asked == before and not stop_requested():
                raise ConfigError(f"The episodes of {dataset.name} are too short. Lower reward.clip_steps.")
            self._require_labels(is_last_chance=False)

    def identifying_values(self) -> Any:
        """A file's answers are the run's input. A person's are part of what the run itself produces."""
        if self.teacher != "file" or self._labels is None:
            return None
        labels, _ = LabelFolder(self._labels, is_quiet=True).read()
        return {"labels.csv": sorted(labels)}

    def _make_teacher(self, context: RewardContext) -> Teacher:
        generator = make_generator(branch(context.seed, "teacher"))
        if self.llm and self.goal:
            return ModelTeacher(
                PictureJudge(self.llm, self.goal, self.failure, context.folder),
                context.folder,
                self.noise,
                generator,
            )
        if self._labels is None:
            return ScriptedTeacher(self.noise, generator)
        shared = (self._labels, self.model.layout, self.clip_steps, context.render_fps)
        teacher = (
            PersonTeacher(*shared, port=self._port, queries=self.queries, goal=self.goal)
            if self.teacher == "person"
            else FileTeacher(*shared)
        )
        if teacher.pairs is None and teacher.asked >= self.queries:
            raise ConfigError(
                f"{teacher.folder.file} has no labels. Answer any questions in it, or set reward.queries "
                f"above {teacher.asked} to be asked."
            )
        if teacher.asked >= self.queries > 0:
            logger.warning(
                f"{teacher.folder.file} has {teacher.asked} rows. To be asked more, raise reward.queries."
            )
        return teacher

    def _unasked(self) -> int:
        return max(0, self.queries - self.source.asked)

    def _rounds(self, rollout_steps: int) -> Rounds:
        rollouts = 1 if self.teacher == "scripted" else math.ceil(self._film_steps() / rollout_steps)
        return Rounds(self._budget, self.queries_per_round, rollouts * rollout_steps * self._context.num_envs)

    def _require_labels(self, *, is_last_chance: bool) -> None:
        """Without labels the reward is 0, and a run on that would look like a success."""
        if self.is_ready or stop_requested():
            return
        if self.teacher == "file" and self.source.asked:
            raise TrainingError(f"Questions are waiting in {self._labels}. Answer some, and run this again.")
        if not self._unasked():
            raise TrainingError(
                f"None of {self.source.asked} questions got an answer that can be learned from. "
                "Raise reward.queries to be asked more."
            )
        if is_last_chance:
            other_way = "" if self.llm else ", or lower reward.clip_steps"
            raise TrainingError(f"The budget ended before any label. Raise steps{other_way}.")

    def _ask_about_history(self, count: int) -> None:
        shape, generator = (_CANDIDATE_CLIPS, 1), self.generator
        if len(self.history) < self.clip_steps:
            raise ConfigError(
                "Clips of these observations take too much memory. Lower reward.clip_steps or num_envs."
            )
        starts = torch.randint(len(self.history) - self.clip_steps + 1, shape, generator=generator)
        envs = torch.randint(self._context.num_envs, shape, generator=generator)
        self._ask(cut(self.history.at(starts + torch.arange(self.clip_steps), envs))[0], (), count)

    def _film_clips(self) -> int:
        """Enough for a usual round, and to pair for all questions left, though time limits spoil some."""
        usual = min(self.queries_per_round, self._unasked())
        return max(_FEWEST_CLIPS, usual, math.isqrt(4 * self._unasked()) + 2)

    def _film_steps(self) -> int:
        if self.llm:
            return snapshot_span(self._context, self._budget)
        return math.ceil(self._film_clips() / self._context.num_envs) * self.clip_steps

    def _start_filming(self) -> Film | Snapshots | None:
        """Once the next round is near, so that the film is finished when it is due."""
        context = self._context
        spare_steps = int(self.next_round - self.seen) // context.num_envs - self._film_steps()
        if not (context.render and self._unasked()):
            return None
        if self.llm and spare_steps <= 0:
            self._film = Snapshots(context.render, context.num_envs, self._film_clips(), self._film_steps())
        elif not self.llm and spare_steps <= longest_stagger(context.max_episode_steps):
            shape = context.num_envs, self._film_clips(), self.clip_steps
            self._film = Film(context.render, *shape, max(0, spare_steps))
        return self._film

    def _ask_about_film(self, count: int) -> None:
        assert self._film is not None
        (clips, frames), self._film = self._film.clips(), None
        self._ask(clips, frames, count)

    @torch.no_grad()
    def _ask(self, clips: Clips, frames: Frames, count: int) -> None:
        if len(clips["running"]) < 2:
            logger.warning("No two clips fit between the time limits. Lower reward.clip_steps.")
            return
        pairs = torch.combinations(torch.arange(len(clips["running"])))
        pairs = pairs[torch.randperm(len(pairs), generator=self.generator)[: _CANDIDATES_FOR_A_QUERY * count]]
        if self.source.pairs is not None and self.members > 1:
            returns = self._returns(clips).cpu()
            disagreement = (returns[:, pairs[:, 0]] - returns[:, pairs[:, 1]]).sigmoid().std(0)
            pairs = pairs[disagreement.argsort(descending=True, stable=True)]
        self.source.ask(clips, pairs[:count], frames)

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

    @torch.enable_grad()
    def _fit(self) -> dict[str, Tensor | float]:
        if self.source.pairs is None:
            return {}
        count, accuracy = len(self.source.probabilities), 0.5
        rows = torch.randperm(count, generator=self.generator)[:_PAIRS_FOR_STATISTICS]
        sample = running_inputs(self._labelled(rows)[0])
        self.model.preprocessor.update(sample)
        for _ in range(_MOST_UPDATES):
            losses, hits = [], []
            for member in range(self.members):
                rows = torch.randint(count, (_BATCH_PAIRS,), generator=self.generator)
                pairs, probabilities = self._labelled(rows)
                first, second = self._returns(pairs, member).T
                losses.append(preference_loss(first, second, probabilities))
                hits.append(((first - second) * (probabilities - 0.5) > 0)[probabilities != 0.5])
            loss = torch.stack(losses).mean()
            self.optimizer.minimize(loss)
            if len(decided := torch.cat(hits)):
                accuracy += 0.1 * (decided.float().mean().item() - accuracy)
            if accuracy > _ENOUGH_ACCURACY:
                break
        self.model.standardize(sample, keep_level=not self.source.pairs["running"].all())
        return {
            **self.source.metrics(),
            "preferences/labels": count,
            "preferences/accuracy": accuracy,
            "preferences/loss": loss.detach(),
        }

    def _labelled(self, rows: Tensor) -> Any:
        labelled = self.source.pairs, self.source.probabilities
        return tree_map(lambda values: values[rows].to(self._context.device), labelled)
