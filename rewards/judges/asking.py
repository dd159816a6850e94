"""What all judges share: a goal, a transcript, and how a verdict is read."""

import re
from collections.abc import Collection
from pathlib import Path

from ...core.errors import ConfigError
from ..llm import LanguageModel, Reply, Transcript
from ..llm.records import FILE_NAME

_LONGEST_GOAL = 2000  # characters
_ANSWER = re.compile(r"\W*(?:[\w ]*(?:answer|verdict)(?: is)?\W+)?(?:picture )?(\w+)\s*(?:[.,;:!)\]–—-]|$)")


def checked_sentence(key: str, text: object) -> str:
    if not isinstance(text, str) or not 0 < len(text.strip()) <= _LONGEST_GOAL:
        raise ConfigError(
            f'{key} must be a sentence of at most {_LONGEST_GOAL:,} characters, such as {key}="the door is '
            'open".'
        )
    return " ".join(text.split()).rstrip(".")


def checked_model(llm: LanguageModel | None, user: str) -> LanguageModel:
    if llm is None or not hasattr(llm, "complete"):
        raise ConfigError(f"{user} needs a model. Say which with llm=, such as llm=local or llm=openai.")
    return llm


def transcript_in(folder: Path | None, llm: LanguageModel) -> Transcript:
    return Transcript(llm, folder and folder / FILE_NAME, any_model=False)


def verdict(reply: Reply, choices: Collection[str]) -> str | None:
    """The choice that the last line gives as its answer. One that is only a word in a sentence is none."""
    lines = [line for line in reply.text.lower().splitlines() if re.search(r"\w", line)]
    found = None if reply.fault or not lines else _ANSWER.match(re.sub(r"[*_`\"']", "", lines[-1]))
    return found[1] if found and found[1] in choices else None
