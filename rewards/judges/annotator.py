"""A language model that labels captions beside training."""

import collections
import threading
from collections.abc import Iterable
from typing import NamedTuple

from ...core.run.signals import stop_requested
from ..llm import Message, ModelError, Transcript
from ..llm.model import answers_by
from .asking import verdict

NOTHING = "Nothing changed."
_QUESTION = """\
An agent acts in a simulated world. Its goal: {goal}.

This has just happened:
{caption}

Is that progress towards the goal? {form}"""
_IN_A_WORD = "Answer yes or no."
_WITH_REASONS = "Give your reason in a sentence. Then write a last line with only the word yes or no."


class Label(NamedTuple):
    caption: str
    is_approved: bool | None
    """None if the reply could not be read."""
    score: float | None


class Annotator:
    """Labels captions on a thread of its own, the newest first."""

    def __init__(self, transcript: Transcript, goal: str) -> None:
        self._transcript, self._goal = transcript, goal
        self._scores = answers_by(transcript.model) == "logits"
        self._waiting: collections.deque[str] = collections.deque()
        self._done: collections.deque[Label | Exception] = collections.deque()
        self._thread: threading.Thread | None = None
        self._threshold: float | None = None

    def submit(self, captions: Iterable[str]) -> None:
        self._waiting.extend(captions)

    def collect(self, *, wait: bool) -> list[Label]:
        """The labels that have arrived since the last call. With `wait`, all of them."""
        if wait:
            if self._thread:
                self._thread.join()
            self._work()
        elif self._waiting and not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._work, name="scoutrl annotator")
            self._thread.start()
        labels = []
        while self._done:
            if isinstance(label := self._done.popleft(), Exception):
                raise label
            labels.append(label)
        return labels

    def cancel(self) -> None:
        """Drop the captions that wait. One that is being labelled still reaches the transcript."""
        self._waiting.clear()

    def _work(self) -> None:
        while threading.main_thread().is_alive() and not stop_requested():
            try:
                caption = self._waiting.pop()
            except IndexError:
                return
            try:
                self._done.append(self._label(caption))
            except Exception as error:  # it is raised again on the thread that trains
                self._done.append(error)
                self.cancel()

    def _label(self, caption: str) -> Label:
        if self._threshold is None:
            self._threshold = self._check()
        answer, score = self._ask(caption)
        if score is not None:
            return Label(caption, score > self._threshold, score)
        return Label(caption, None if answer is None else answer == "yes", None)

    def _check(self) -> float:
        """The score to beat. A small model may lean to yes whatever it is shown."""
        answer, score = self._ask(NOTHING)
        if score is None and answer == "yes":
            raise ModelError(
                f"The model calls {NOTHING!r} progress, so it would approve anything. Reword reward.goal, or "
                "use another llm."
            )
        return score or 0.0

    def _ask(self, caption: str) -> tuple[str | None, float | None]:
        form = _IN_A_WORD if self._scores else _WITH_REASONS
        message = Message(role="user", content=_QUESTION.format(goal=self._goal, caption=caption, form=form))
        reply = self._transcript.ask("caption", [message], for_score=self._scores)
        return verdict(reply, ("yes", "no")), reply.score
