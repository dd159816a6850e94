"""OpenAI's chat completions, which Ollama, vLLM, llama.cpp and `transformers serve` also speak."""

from collections.abc import Sequence
from typing import Any

from .model import Message
from .served import ServedModel


class OpenAIModel(ServedModel):
    """A model of OpenAI's, with the key in OPENAI_API_KEY, or any compatible server at `base_url`."""

    vendor = "OpenAI"
    _refused: frozenset[str] = frozenset()
    """The request fields that this server has objected to."""

    def _request(self, messages: Sequence[Message], seed: int) -> Any:
        options: dict[str, Any] = {self._limit_field(): self.max_tokens}
        if "seed" not in self._refused:
            options["seed"] = seed
        if self.temperature is not None:
            options["temperature"] = self.temperature
        create = self._client.chat.completions.with_raw_response.create
        return create(model=self.model, messages=list(messages), **options)

    def _read(self, body: Any) -> tuple[str, bool, Any, Any]:
        choice, usage = body["choices"][0], body.get("usage") or {}
        content = choice["message"].get("content") or choice["message"].get("refusal") or ""
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part["type"] == "text")
        truncated = choice.get("finish_reason") in ("length", "content_filter")
        return content, truncated, usage.get("prompt_tokens"), usage.get("completion_tokens")

    def _adapt(self, complaint: str) -> bool:
        named = {field for field in (self._limit_field(), "seed") if field in complaint} - self._refused
        self._refused |= named
        return bool(named)

    def _limit_field(self) -> str:
        """OpenAI's reasoning models refuse the old name, and other servers may ignore the new one."""
        names = ["max_completion_tokens", "max_tokens"]
        first, second = reversed(names) if self._endpoint.url else names
        return second if first in self._refused and second not in self._refused else first
