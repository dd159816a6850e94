"""What every language model takes and gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypedDict

from ...core.errors import ConfigError, ScoutError


class ModelError(ScoutError):
    """A language model that gave no reply."""


class BudgetExceeded(ModelError):
    """The token budget is spent."""


class Message(TypedDict):
    role: Literal["system", "user", "assistant"]
    content: str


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

    @property
    def fault(self) -> str:
        """Why this is no whole answer; empty if it is one."""
        if self.refused:
            return "The model refused to answer."
        if self.truncated:
            return "The reply was cut off at the token limit."
        return "" if self.text.strip() else "The reply was empty."


class LanguageModel(Protocol):
    def complete(self, messages: Sequence[Message], *, seed: int = 0) -> Reply:
        """One sampled reply. The same seed gives the same one, as far as the model allows."""

    def settings(self) -> dict[str, Any]:
        """Plain values that describe the model, safe to write to a file."""


def without_reasoning(text: str) -> str:
    """Some chat templates open the thought themselves, and a truncated thought is never closed."""
    return text.rpartition("</think>")[2].partition("<think>")[0].strip()


def model_name(name: object) -> str:
    if not isinstance(name, str) or not name.strip():
        raise ConfigError(f"llm.model must be the name of a model, got {name!r}.")
    return name
