"""Asking a model how near a picture is to a goal."""

import math
from pathlib import Path

import numpy as np

from ...core.errors import ConfigError
from ..llm import LanguageModel, Message, ModelError
from ..llm.model import answers_by
from .asking import checked_sentence, transcript_in, verdict

_IS_IT_SO = "Is it true of this picture that {goal}? Answer yes or no."
_WHICH = """\
These are two moments from a simulation, in no particular order. The goal: {goal}.
Say briefly what each picture shows that bears on the goal. Which one is closer to the goal?
End with a line that holds only 1, 2 or the word unsure."""
_FIRST_IS_BETTER = {("1", "2"): 1.0, ("2", "1"): 0.0}


class PictureJudge:
    """A model in this process scores single pictures. One on a server compares two.

    Args:
        goal: What a good picture shows.
        failure: For an image-text model, what a bad one shows. Its similarity is subtracted.
        folder: Where the answers are kept, so that none is asked for twice.
    """

    def __init__(
        self, llm: LanguageModel, goal: str, failure: str | None = None, folder: Path | None = None
    ) -> None:
        self.goal, self._kind = checked_sentence("goal", goal), answers_by(llm)
        self.failure = None if failure is None else checked_sentence("failure", failure)
        if failure and self._kind != "similarity":
            raise ConfigError("A sentence for failure is only of use to llm=image_text. Leave it out.")
        self.can_score = self._kind != "text"
        self.transcript = transcript_in(folder, llm)
        self.unreadable = 0
        """How many replies to `compare` have held no answer."""

    def score(self, picture: np.ndarray) -> float:
        """Only the order of these numbers means anything."""
        if self._kind == "logits":
            return self._score(_IS_IT_SO.format(goal=self.goal), picture)
        return self._score(self.goal, picture) - (self._score(self.failure, picture) if self.failure else 0)

    def compare(self, first: np.ndarray, second: np.ndarray) -> float | None:
        """1 if the first is better and 0 if the second is. None unless both orders give the same answer."""
        if np.array_equal(first, second) or (answer := self._choice(first, second)) not in ("1", "2"):
            return None
        return _FIRST_IS_BETTER.get((answer, self._choice(second, first)))

    def _score(self, text: str, picture: np.ndarray) -> float:
        message = Message(role="user", content=text, images=[picture])
        score = self.transcript.ask("picture", [message], for_score=True).score
        if score is None or not math.isfinite(score):
            raise ModelError(f"The model gave a picture the score {score}.")
        return score

    def _choice(self, *pictures: np.ndarray) -> str:
        message = Message(role="user", content=_WHICH.format(goal=self.goal), images=pictures)
        answer = verdict(self.transcript.ask("pair", [message]), ("1", "2", "unsure"))
        self.unreadable += answer is None
        return answer or "unsure"
