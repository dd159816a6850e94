"""How far along a task each frame of an episode is (Generative Value Learning; Ma et al., 2024)."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...core.errors import ConfigError
from ...core.seeding import branch
from ..llm import Message
from .judge import PictureJudge

MOST_FRAMES = 30
_QUESTION = """\
These pictures are moments from one attempt at a task. The goal: {goal}.
Picture 1 is the start, where 0% is done. Pictures 2 to {last} are in random order.
Judge each of those by what it shows. Write one line for it, with its number, a few words on what it shows,
and how much of the task is done, like this:
2: the arm is above the handle: 35%"""
_ASIDE = re.compile(r"(%[^(\n]*)\(.*\)")  # as in "0% (100% would be open)"
_LINE = re.compile(
    r"^\W*(?:picture\s*)?(\d{1,3})\b.*?((?<![\d.])-?\d{1,3}(?:\.\d+)?)\s*%[^%\n]*$",
    re.IGNORECASE | re.MULTILINE,
)


@dataclass(frozen=True)
class Progress:
    times: tuple[int, ...]
    """The frames that were judged, in order."""
    values: tuple[float, ...] | None
    """Percentages, or the scores of a model in this process. None if the reply could not be read."""

    @property
    def correlation(self) -> float | None:
        """The value-order correlation, without the first frame, whose place the model is told."""
        return self.values and value_order_correlation(self.values[1:])  # type: ignore[return-value]


def value_order_correlation(values: Sequence[float]) -> float:
    """Spearman's correlation of `values` with time. It is 0 if they are constant."""
    from scipy import stats  # slow to import

    return float(stats.spearmanr(values, range(len(values))).statistic) if np.ptp(values) else 0.0


def evenly(length: int, count: int) -> list[int]:
    """At most `count` of `length` positions, with the first and the last."""
    return [int(each) for each in np.linspace(0, length - 1, min(count, length)).round()]


def judge_progress(
    judge: PictureJudge, frames: Sequence[np.ndarray], *, seed: int = 0, shuffle: bool = True
) -> Progress:
    """The progress at up to 30 evenly spaced `frames` of one episode.

    A model that sees frames in order tends to count up whatever they show, so leave `shuffle` on.
    """
    if len(frames) < 3:
        raise ConfigError(f"Progress needs at least 3 frames, got {len(frames)}.")
    times = evenly(len(frames), MOST_FRAMES)
    if judge.can_score:
        return Progress(tuple(times), tuple(judge.score(frames[time]) for time in times))
    later = (
        np.random.default_rng(branch(seed, "order")).permutation(times[1:]).tolist() if shuffle else times[1:]
    )
    text = _QUESTION.format(goal=judge.goal, last=len(times))
    reply = judge.transcript.ask(
        "progress", [Message(role="user", content=text, images=[frames[time] for time in (0, *later)])]
    )
    lines = sorted(
        (int(number), float(value))
        for number, value in _LINE.findall(_ASIDE.sub(r"\1", reply.text))
        if int(number) != 1
    )
    if (
        reply.fault
        or [number for number, _ in lines] != list(range(2, len(times) + 1))
        or not all(0 <= value <= 100 for _, value in lines)
    ):
        return Progress(tuple(times), None)
    values = {0: 0.0} | {time: value for time, (_, value) in zip(later, lines, strict=True)}
    return Progress(tuple(times), tuple(values[time] for time in times))
