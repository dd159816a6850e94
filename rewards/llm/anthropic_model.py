"""Anthropic's Messages API."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .model import Message, Reply
from .pictures import as_base64, with_parts
from .served import ServedModel, token_count

_CUT_OFF = ("max_tokens", "model_context_window_exceeded")
_PROMPT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class AnthropicModel(ServedModel):
    """A model of Anthropic's, with the key in ANTHROPIC_API_KEY. The API takes no seed."""

    vendor = "Anthropic"

    def _request(self, messages: Sequence[Message], seed: int) -> Any:
        options: dict[str, Any] = {}
        if system := [message["content"] for message in messages if message["role"] == "system"]:
            options["system"] = "\n\n".join(system)
        if self.temperature is not None:  # newer SDKs have no argument for it
            options["extra_body"] = {"temperature": self.temperature}
        # An empty reply may be quoted back for repair, and the API refuses an empty turn.
        turns = [
            with_parts(message, _image_part)
            for message in messages
            if message["role"] != "system" and message["content"].strip()
        ]
        create = self._client.messages.with_raw_response.create
        return create(model=self.model, max_tokens=self.max_tokens, messages=turns, **options)

    def _read(self, body: Any) -> Reply:
        return Reply(
            "".join(block["text"] for block in body["content"] or () if block["type"] == "text"),
            truncated=body.get("stop_reason") in _CUT_OFF,
            prompt_tokens=token_count(body, *_PROMPT_COUNTS),
            completion_tokens=token_count(body, "output_tokens"),
            refused=body.get("stop_reason") == "refusal",
        )


def _image_part(picture: np.ndarray) -> dict[str, Any]:
    return {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": as_base64(picture)},
    }
