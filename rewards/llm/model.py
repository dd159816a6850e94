"""What every language model takes and gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NotRequired, Protocol, TypedDict

from ...core.errors import ConfigError, ScoutError


class ModelError(ScoutError):
    """A language model that gave no reply."""


class BudgetExceeded(ModelError):
    """The token budget is spent."""


class Message(TypedDict):
    role: Literal["system", "user", "assistant"]
    content: str
    images: NotRequired[Sequence[Any]]
    """In a user's message: uint8 arrays of shape (height, width, 3). A transcript holds their names."""


@dataclass(frozen=True)
class Reply:
    text: str
    """Without the model's reasoning. It may be empty."""
    truncated: bool = False
    """Whether the reply was cut off, so that any code in it may be incomplete."""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    refused: bool = False
    """Whether the model, or a filter on its server, declined to answer. `text` may say why."""
    score: float | None = None
    """From a model's `score` method. Only the order of such numbers means anything."""

    @property
    def fault(self) -> str:
        """Why this is no whole answer; empty if it is one."""
        if self.refused:
            return "The model refused to answer."
        if self.truncated:
            return "The reply was cut off at the token limit."
        return "" if self.text.strip() else "The reply was empty."


class LanguageModel(Protocol):
    """One that runs in this process may also have `score(messages)`, and say in `answers_by` what that is."""

    def complete(self, messages: Sequence[Message], *, seed: int = 0) -> Reply:
        """One sampled reply. The same seed gives the same one, as far as the model allows."""

    def settings(self) -> dict[str, Any]:
        """Plain values that describe the model, safe to write to a file."""


def without_reasoning(text: str) -> str:
    """Some chat templates open the thought themselves, and a truncated thought is never closed."""
    return text.rpartition("</think>")[2].partition("<think>")[0].strip()


def answers_by(model: LanguageModel) -> Literal["text", "logits", "similarity"]:
    """How a model judges: in words, by the log-odds of yes, or by matching a picture to a sentence."""
    return getattr(model, "answers_by", "text")


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def model_name(name: object, setting: str = "llm.model") -> str:
    if not isinstance(name, str) or not name.strip():
        raise ConfigError(f"{setting} must be the name of a model, got {name!r}.")
    return name
