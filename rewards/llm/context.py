"""Prompts that exceed a server's context. Some servers complain, and Ollama silently reads only a part."""

import re
from collections.abc import Sequence

from .model import Message

CONTEXT_SETTINGS = "That is OLLAMA_CONTEXT_LENGTH for Ollama, --max-model-len for vLLM and -c for llama.cpp."
# Tokenizers split a text at least this finely: into words, groups of digits and runs of punctuation.
_PIECES = re.compile(r"[^\w\n]?[^\W\d_]{1,12}|\d{1,3}|[^\w\s]+")
_SMALLEST_CONTEXT = 2048


def is_beyond_the_context(complaint: str) -> bool:
    return bool(
        re.search(r"context[ _](length|size|window|limit)|max_model_len|prompt is too long", complaint)
    )


class PromptLengths:
    """The lengths that a server has reported for its prompts, which bound those of longer conversations."""

    def __init__(self) -> None:
        self._reported: dict[tuple[str, ...], int] = {}

    def is_whole(self, messages: Sequence[Message], tokens: int) -> bool:
        """Whether `tokens` can be the length of all of `messages`. If so, it is remembered."""
        texts = tuple(message["content"] for message in messages)
        fewest = max(
            self._reported.get(texts[:start], 0) + _fewest_tokens(" ".join(texts[start:]))
            for start in range(len(texts))
        )
        is_power_of_two = tokens & (tokens - 1) == 0
        fills_the_context = is_power_of_two and _SMALLEST_CONTEXT <= tokens < sum(map(len, texts)) / 4
        if fills_the_context or fewest > max(tokens, _SMALLEST_CONTEXT):
            return False
        if not any(len(message.get("images", ())) for message in messages):  # their lengths vary
            self._reported[texts] = tokens
        return True


def _fewest_tokens(text: str) -> float:
    return 0.9 * min(len(_PIECES.findall(text)), len(text) / 4)
