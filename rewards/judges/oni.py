"""A language model's approval of events, as a reward (ONI by retrieval; Zheng et al., 2024)."""

import fnmatch
import json
import logging
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ...core.datasets import Dataset
from ...core.env import CLOCKS, Field, require_fields
from ...core.errors import ConfigError
from ...core.files import write_text
from ...core.reward import Reward, RewardContext, field_names
from ...core.run.signals import stop_requested
from ...core.settings import checked
from ...core.transition import Transition
from ..llm import LanguageModel, ModelError
from ..llm.model import answers_by
from .annotator import Annotator
from .asking import checked_model, checked_sentence, transcript_in

logger = logging.getLogger("scoutrl")
FILE_NAME = "captions.json"
_MOST_FIELDS = 256
_MOST_COUNTED = 127  # so that a count fits a byte; by then an event pays 5e-7


def caption(name: str, field: Field, has_risen: bool) -> str:
    return f"{name.replace('_', ' ')} went {'up' if has_risen else 'down'}. ({field.description})"


class ONI(Reward):
    """Pays for events that a language model approves of: 1/N³ for the Nth of its kind in an episode.

    Args:
        goal: What the agent should achieve, in a sentence.
        llm: The model. On the command line it is `llm=`.
        fields: An event is the rise or the fall of one of these. A name may hold `*`. By default they are all
            fields that are single numbers, except clocks.
        wait: Hold training until each label has come, which makes a run repeatable.
    """

    name = "oni"
    capturable = True
    counts: Tensor
    """Of each event in each environment's episode, shape (envs, fields, 2). A rise comes first."""
    approved: Tensor

    def __init__(
        self,
        goal: str,
        llm: LanguageModel | None = None,
        *,
        fields: Sequence[str] = (),
        wait: bool = False,
        weight: float = 0.4,
    ) -> None:
        super().__init__(weight)
        self.goal, self.llm = checked_sentence("reward.goal", goal), checked_model(llm, "reward=oni")
        if answers_by(self.llm) == "similarity":
            raise ConfigError("reward=oni needs a model that reads text, which llm=image_text is not.")
        self._patterns = field_names(fields)
        # Work on a GPU from another thread would break the capture of a CUDA graph.
        self._waits = checked("reward.wait", wait, bool) or "cuda" in str(getattr(llm, "device", ""))
        self._labels: dict[str, dict[str, Any]] = {}
        self._steps, self._budget = 0, math.inf

    def bind(self, context: RewardContext) -> None:
        self.fields = _chosen(self._patterns, context.fields)
        super().bind(context)
        self._captions = [
            caption(name, context.fields[name], rises) for name in self.fields for rises in (True, False)
        ]
        self._annotator = Annotator(transcript_in(context.folder, self.llm), self.goal)
        self._file, self._pending = context.folder and context.folder / FILE_NAME, set[str]()
        self.register_buffer("counts", torch.zeros(context.num_envs, len(self.fields), 2, dtype=torch.int16))
        self.register_buffer("approved", torch.zeros(len(self.fields), 2))

    def plan(self, total_steps: int) -> None:
        self._budget = total_steps

    def observe(self, step: Transition) -> Tensor:
        return self._counted(self._changes(step), step.ended)

    def observe_rollout(self, rollout: Transition) -> Tensor:
        return torch.stack(list(map(self._counted, self._changes(rollout), rollout.ended)))

    def forget_episodes(self) -> None:
        self.counts.zero_()

    def fit(self, dataset: Dataset) -> None:
        self._waits = True  # logged steps are scored only once

    def absorb(self, rollout: Transition) -> None:
        note = rollout.note.flatten(0, 1)
        happened = torch.stack([(note > 0).any(0), (note < 0).any(0)], 1).flatten().tolist()
        new = [
            each
            for each, is_seen in zip(self._captions, happened, strict=True)
            if is_seen and each not in self._labels and each not in self._pending
        ]
        self._pending.update(new)
        self._annotator.submit(new)
        # Without any label there is nothing to train on, and a fast run could end before the model had
        # loaded.
        self._take_labels(wait=self._waits or not self._labels)
        self._steps += rollout.reward.numel()
        if self._steps >= self._budget and self._pending:
            logger.warning(
                f"Training ended before {len(self._pending)} captions were labelled. Set reward.wait=true, "
                "or name fewer reward.fields."
            )
            self._annotator.cancel()
            self._pending.clear()
        if self._steps >= self._budget and not self.approved.any():
            logger.warning(
                f"The model approved none of {len(self._labels)} events, so reward=oni paid nothing. Reword "
                "reward.goal, name other reward.fields, or use another llm."
            )

    def score(self, batch: Transition) -> Tensor:
        count: Tensor = batch.note
        approval = (count > 0) * self.approved[:, 0] + (count < 0) * self.approved[:, 1]
        return (approval / count.abs().clamp(min=1).float() ** 3).sum(1)

    def update(self, rollout: Transition) -> Mapping[str, Tensor | float]:
        answers = [label["approved"] for label in self._labels.values()]
        return {
            "oni/labelled": len(answers),
            "oni/approved": answers.count(True),
            "oni/unreadable": answers.count(None),
            "oni/waiting": len(self._pending),
        }

    def get_extra_state(self) -> dict[str, Any]:
        return {"labels": json.dumps(self._labels), "steps": self._steps}

    def set_extra_state(self, state: Mapping[str, Any]) -> None:
        self._labels, self._steps = json.loads(state["labels"]), state["steps"]

    def _changes(self, steps: Transition) -> Tensor:
        before, after = (
            torch.stack([each[name] for name in self.fields], -1)
            for each in (steps.fields, steps.next_fields)
        )
        return torch.stack([after > before, after < before], -1)

    def _counted(self, changes: Tensor, ended: Tensor) -> Tensor:
        """How often each field has now changed in this way: negative for a fall, and 0 if it stayed."""
        counts = self.counts.add_(changes).clamp_(max=_MOST_COUNTED) * changes
        self.counts.mul_(~ended[:, None, None])
        return (counts[..., 0] - counts[..., 1]).to(torch.int8)

    def _take_labels(self, *, wait: bool) -> None:
        is_first, labels = not self._labels, self._annotator.collect(wait=wait)
        if (
            is_first
            and len(labels) > 1
            and all(each.is_approved is None for each in labels)
            and not stop_requested()
        ):
            raise ModelError(
                f"None of the model's first {len(labels)} replies ended in yes or no. Use another llm, or "
                "raise llm.max_tokens."
            )
        for label in labels:
            self._pending.discard(label.caption)
            self._labels[label.caption] = {
                "approved": label.is_approved,
                "score": label.score,
                "from_step": self._steps,
            }
        if not labels:
            return
        for text, worth in worths(self._labels).items():
            self.approved.view(-1)[self._captions.index(text)] = self._labels[text]["worth"] = worth
        if self._file:
            write_text(self._file, json.dumps(self._labels, indent=1, ensure_ascii=False) + "\n")


def worths(labels: Mapping[str, Mapping[str, Any]]) -> dict[str, float]:
    """1 for an approved caption. Scores mean only their order, so they pay from 0 at their median to 1."""
    scores = [each["score"] for each in labels.values() if each["score"] is not None] or [0.0]
    middle, best = statistics.median(scores), max(scores)

    def share(score: float | None) -> float:
        return 1.0 if score is None or score == best else max(0.0, score - middle) / (best - middle or 1)

    return {text: share(each["score"]) if each["approved"] else 0.0 for text, each in labels.items()}


def _chosen(patterns: Sequence[str], fields: Mapping[str, Field]) -> tuple[str, ...]:
    numbers = [name for name, field in fields.items() if not field.shape]
    for pattern in patterns:
        if not fnmatch.filter(numbers, pattern):
            require_fields([pattern], "reward.fields", fields, "the environment")
            raise ConfigError(f"reward.fields: {pattern} is an array. Captions are made of single numbers.")
    if patterns:
        chosen = tuple(name for name in numbers if any(fnmatch.fnmatch(name, each) for each in patterns))
    else:
        chosen = tuple(name for name in numbers if name not in CLOCKS)
    if not 0 < len(chosen) <= _MOST_FIELDS:
        raise ConfigError(
            f"reward=oni needs 1 to {_MOST_FIELDS} named fields that are single numbers, and has "
            f"{len(chosen)}."
        )
    return chosen
