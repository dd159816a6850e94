"""What the models behind an HTTP API share: their settings, client and error messages."""

import abc
import dataclasses
import importlib
import logging
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from ...core.errors import missing_extra
from ...core.settings import NonNegative, Positive, PositiveInt, Whole, checked
from .context import CONTEXT_SETTINGS, PromptLengths, is_beyond_the_context
from .endpoint import Endpoint
from .model import Message, ModelError, Reply, model_name, without_reasoning
from .pictures import picture_tokens

logger = logging.getLogger("scoutrl")
_LONGEST_WAIT = 120.0
_SHORTEST_REAL_KEY = 16  # a placeholder such as "ollama" or "x" must not be cut out of a program
_CHARACTERS_PER_TOKEN = 3  # on the safe side of a budget, for code


class ServedModel(abc.ABC):
    """A model behind a vendor's SDK.

    Args:
        model: Its name on the server.
        base_url: A server other than the vendor's. It gets none of the vendor's keys.
        temperature: Sent only if it is set, since many models refuse any.
        max_tokens: The longest reply, with its reasoning.
        timeout: Seconds to wait for the server, in each attempt.
        retries: How often to try again after a timeout, a rate limit or a fault of the server.
        api_key_env: The environment variable whose key is sent.
    """

    vendor: ClassVar[str]
    """The name of the SDK's client class, and in lower case of its package."""

    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        temperature: float | None = None,
        max_tokens: int = 8192,
        timeout: float = 300.0,
        retries: int = 4,
        api_key_env: str | None = None,
    ) -> None:
        self.model = model_name(model)
        self.temperature = checked("llm.temperature", temperature, NonNegative | None)
        self.max_tokens: int = checked("llm.max_tokens", max_tokens, PositiveInt)
        self.timeout: float = checked("llm.timeout", timeout, Positive)
        self.retries: int = checked("llm.retries", retries, Whole)
        try:
            self._sdk = importlib.import_module(self.vendor.lower())
        except ImportError as error:
            raise missing_extra(f"llm={self.vendor.lower()}", "llm") from error
        self._endpoint = endpoint = Endpoint(self.vendor, base_url, api_key_env)
        self._prompts, self._has_sent_pictures = PromptLengths(), False
        with endpoint.environment():
            self._client = getattr(self._sdk, self.vendor)(
                api_key=endpoint.key,
                base_url=endpoint.url,
                default_headers=endpoint.headers,
                timeout=self.timeout,
                max_retries=self.retries,
                # A redirect would take the prompt, and any key outside `Authorization`, to another server.
                http_client=self._sdk.DefaultHttpxClient(
                    follow_redirects=False, event_hooks={"response": [_forbid_hopeless_retries]}
                ),
            )

    def settings(self) -> dict[str, Any]:
        return {
            "name": self.vendor.lower(),
            "model": self.model,
            "base_url": self._endpoint.url,
            "temperature": self.temperature,
            "max_tokens": self.max_tokens,
        }

    def complete(self, messages: Sequence[Message], *, seed: int = 0) -> Reply:
        if not self._has_sent_pictures and any(len(each.get("images", ())) for each in messages):
            self._has_sent_pictures = True
            logger.warning(f"Pictures are being sent to {self._endpoint.name}.")
        try:
            return self._reply(messages, self._request(messages, seed))
        except self._sdk.APIError as error:
            problem = self._endpoint.redacted(self._explain(error))
        # Outside the handler, so that the SDK's error, which may quote the key, is in no traceback.
        raise ModelError(problem)

    @abc.abstractmethod
    def _request(self, messages: Sequence[Message], seed: int) -> Any:
        """Send one request, and return the SDK's raw response."""

    @abc.abstractmethod
    def _read(self, body: Any) -> Reply:
        """The reply in a response's JSON, as the server gave it. A count that it left out is 0."""

    def _reply(self, messages: Sequence[Message], response: Any) -> Reply:
        endpoint = self._endpoint
        try:
            reply = self._read(response.http_response.json())
            text = without_reasoning(endpoint.redacted(reply.text, _SHORTEST_REAL_KEY))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ModelError(
                f"{endpoint.name} answered, but not with a reply in {self.vendor}'s format: "
                f"{self._excerpt(response.http_response.text)} Check llm.base_url."
            ) from None
        if reply.prompt_tokens and not self._prompts.is_whole(messages, reply.prompt_tokens):
            raise ModelError(
                f"{endpoint.name} read only {reply.prompt_tokens:,} tokens of a longer prompt, so the model "
                f"may not have seen the task. Raise the server's context length. {CONTEXT_SETTINGS}"
            )
        # An estimate stands in for a missing count, so that a budget still binds.
        prompt = "".join(message["content"] for message in messages)
        return dataclasses.replace(
            reply,
            text=text,
            prompt_tokens=reply.prompt_tokens
            or math.ceil(len(prompt) / _CHARACTERS_PER_TOKEN) + picture_tokens(messages),
            completion_tokens=reply.completion_tokens or math.ceil(len(reply.text) / _CHARACTERS_PER_TOKEN),
        )

    def _explain(self, error: Any) -> str:
        server, variable = self._endpoint.name, self._endpoint.key_variable
        if isinstance(error, self._sdk.APITimeoutError):
            return f"{server} did not answer within llm.timeout={self.timeout:g} s."
        if not isinstance(error, self._sdk.APIStatusError):
            return f"Cannot reach {server}: {self._excerpt(str(error.__cause__ or error))}"
        status, complaint = error.status_code, _complaint(error.body)
        if 300 <= status < 400:
            target = self._excerpt(error.response.headers.get("location", "").partition("?")[0])
            return (
                f"{server} redirects (HTTP {status}) to: {target} If you trust that server, set llm.base_url."
            )
        if status == 401:  # its words are left out: they often quote a part of the key
            if self._endpoint.has_key:
                return f"{server} refused the key in {variable} (HTTP 401). Check that variable."
            where = variable or "an environment variable, and name that with llm.api_key_env"
            return f"{server} needs a key (HTTP 401). Put it in {where}."
        hint = ""
        if lasting := _lasting_fault(error.response):
            hint = f" {lasting}"
        elif status == 404:
            hint = f" Check llm.model={self.model} and llm.base_url."
        elif is_beyond_the_context(complaint) or "max_tokens" in complaint:
            hint = f" Lower llm.max_tokens={self.max_tokens}, or raise the context length. {CONTEXT_SETTINGS}"
        elif self._has_sent_pictures and re.search("image|vision|multimodal", complaint, re.IGNORECASE):
            hint = f" Check that llm.model={self.model} can see pictures."
        elif self.temperature is not None and "temperature" in complaint:
            hint = " Leave llm.temperature unset."
        return f"{server} answered with HTTP {status}: {self._excerpt(complaint)}{hint}"

    def _excerpt(self, text: str) -> str:
        """One printable line. Secrets go first, or the cut could leave half of one."""
        printable = "".join(c if c.isprintable() else " " for c in self._endpoint.redacted(text)[:300])
        return (" ".join(printable.split()).rstrip(".") or "no reason given") + "."


def token_count(body: Mapping[str, Any], *names: str) -> int:
    """The sum of these entries of a response's `usage`, as far as it has them."""
    counts = map((body.get("usage") or {}).get, names)
    return sum(count for count in counts if isinstance(count, int) and count > 0)


def _complaint(body: Any) -> str:
    while isinstance(body, Mapping) and (inner := body.get("error") or body.get("message")):
        body = inner
    return str(body or "")


def _lasting_fault(response: Any) -> str:
    """Why it is no use to try a failed request again soon; empty if it may be."""
    pause = response.headers.get("retry-after", "").partition(".")[0]
    if pause.isdecimal() and int(pause) > _LONGEST_WAIT:
        return f"It asks for a pause of {int(pause):,} s. Try again after that."
    return "The account's quota is spent." if b"insufficient_quota" in response.read() else ""


def _forbid_hopeless_retries(response: Any) -> None:
    """The SDKs would repeat a request against a spent quota, and Anthropic's waits as long as it is told."""
    if response.is_error and _lasting_fault(response):
        response.headers["x-should-retry"] = "false"
