"""OpenAI's chat completions, which Ollama, vLLM, llama.cpp and `transformers serve` also speak."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .context import is_beyond_the_context
from .model import Message, Reply
from .pictures import as_base64, with_parts
from .served import ServedModel, token_count


class OpenAIModel(ServedModel):
    """A model of OpenAI's, with the key in OPENAI_API_KEY, or any compatible server at `base_url`."""

    vendor = "OpenAI"
    _refused: frozenset[str] = frozenset()
    """The request fields that this server has objected to."""

    def _request(self, messages: Sequence[Message], seed: int, *, is_limited: bool = True) -> Any:
        options: dict[str, Any] = {self._limit_field(): self.max_tokens} if is_limited else {}
        if "seed" not in self._refused:
            options["seed"] = seed
        if self.temperature is not None:
            options["temperature"] = self.temperature
        try:
            create = self._client.chat.completions.with_raw_response.create
            return create(
                model=self.model, messages=[with_parts(each, _image_part) for each in messages], **options
            )
        except (self._sdk.BadRequestError, self._sdk.UnprocessableEntityError) as error:
            complaint = str(error.body)
            if is_limited and is_beyond_the_context(complaint):
                # Less than the limit is left of the context, so a reply without one is still within it.
                return self._request(messages, seed, is_limited=False)
            named = {field for field in (self._limit_field(), "seed") if field in complaint} - self._refused
            if not named or is_beyond_the_context(complaint):
                raise
            self._refused |= named
            return self._request(messages, seed, is_limited=is_limited)

    def _read(self, body: Any) -> Reply:
        message, ending = body["choices"][0]["message"], body["choices"][0].get("finish_reason")
        content = message.get("content") or message.get("refusal") or ""
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part["type"] == "text")
        return Reply(
            content,
            truncated=ending == "length",
            prompt_tokens=token_count(body, "prompt_tokens"),
            completion_tokens=token_count(body, "completion_tokens"),
            refused=bool(message.get("refusal")) or ending == "content_filter",
        )

    def _limit_field(self) -> str:
        """OpenAI's reasoning models refuse the old name, and other servers may ignore the new one."""
        names = ["max_completion_tokens", "max_tokens"]
        first, second = reversed(names) if self._endpoint.url else names
        return second if first in self._refused and second not in self._refused else first


def _image_part(picture: np.ndarray) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{as_base64(picture)}"}}
