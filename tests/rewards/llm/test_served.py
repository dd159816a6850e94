"""Both SDKs against a server on the loopback interface."""

import base64
import http.server
import json
import logging
import os
import threading
import traceback
import types

import pytest

from scoutrl.core import ConfigError
from scoutrl.rewards.llm import AnthropicModel, ModelError, OpenAIModel, Reply, Transcript, served

pytest.importorskip("openai")
pytest.importorskip("anthropic")

KEY = "sk-made-up-for-this-test-0123456789"
MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
HANG = object()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(types.SimpleNamespace(path=self.path, headers=self.headers, body=body))
        answer = self.server.answers.pop(0)
        if answer is HANG:
            self.rfile.read(1)  # until the client gives up
            return
        status, content, headers = answer
        data = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(data),
            **headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    for name in list(os.environ):
        if name.upper().startswith(("OPENAI_", "ANTHROPIC_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The pauses between attempts, which are recorded instead of taken."""
    taken = []
    monkeypatch.setattr(served, "time", types.SimpleNamespace(sleep=taken.append, time=lambda: 0.0))
    return taken


@pytest.fixture
def server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as mock:
        mock.answers, mock.requests, mock.url = [], [], f"http://127.0.0.1:{mock.server_port}"
        threading.Thread(target=mock.serve_forever, args=(0.005,), daemon=True).start()
        yield mock
        mock.shutdown()


@pytest.fixture(params=[OpenAIModel, AnthropicModel])
def kind(request):
    return request.param


def success(kind, text="Hi", *, cut=False, usage=True):
    if kind is OpenAIModel:
        message = {"role": "assistant", "content": text, "reasoning": "Private."}
        body = {"choices": [{"message": message, "finish_reason": "length" if cut else "stop"}]}
        counts = {"prompt_tokens": 11, "completion_tokens": 7}
    else:
        blocks = text and [{"type": "thinking", "thinking": "Private."}, {"type": "text", "text": text}]
        body = {"content": blocks, "stop_reason": "max_tokens" if cut else "end_turn"}
        counts = {"input_tokens": 11, "output_tokens": 7}
    return 200, body | {"usage": counts if usage else None}, {}


def failure(status, message="No.", headers=None, **details):
    return status, {"error": {"message": message, **details}}, headers or {}


def ask(kind, server, *answers, **settings):
    server.answers += answers
    return kind("tiny", server.url, **settings).complete(MESSAGES, seed=5)


def test_an_openai_request(server):
    assert ask(OpenAIModel, server, success(OpenAIModel), max_tokens=50) == Reply("Hi", False, 11, 7)
    (request,) = server.requests
    assert (request.path, request.headers["Authorization"]) == ("/chat/completions", f"Bearer {KEY}")
    assert request.body == {"model": "tiny", "messages": MESSAGES, "max_tokens": 50, "seed": 5}


def test_an_anthropic_request(server):
    assert ask(AnthropicModel, server, success(AnthropicModel), max_tokens=50_000) == Reply(
        "Hi", False, 11, 7
    )
    (request,) = server.requests
    assert (request.path, request.headers["Authorization"]) == ("/v1/messages", f"Bearer {KEY}")
    assert request.body == {
        "model": "tiny",
        "system": "Be brief.",
        "messages": MESSAGES[1:],
        "max_tokens": 50_000,
    }


def test_a_temperature_is_sent_if_set_and_blamed_if_refused(kind, server):
    with pytest.raises(ModelError, match=r"HTTP 400.*Leave llm\.temperature unset"):
        ask(kind, server, failure(400, "temperature does not support 0"), temperature=0)
    assert [request.body["temperature"] for request in server.requests] == [0]


@pytest.mark.parametrize(
    ("text", "kept"), [("<think>a</think>\nb", "b"), ("a</think>c</think>b", "b"), ("<think>```a```", "")]
)
def test_inline_reasoning_is_removed(kind, server, text, kept):
    assert ask(kind, server, success(kind, text)).text == kept


def test_truncation_is_reported(kind, server):
    assert ask(kind, server, success(kind, cut=True)).truncated


def test_null_content_is_empty_and_null_usage_is_estimated(kind, server):
    assert ask(kind, server, success(kind, None, usage=False)) == Reply("", False, 5, 0)


@pytest.mark.parametrize(
    "body", ["<html>Welcome</html>", "null", {"choices": []}, {"choices": 1, "content": 1}]
)
def test_an_answer_that_is_no_reply(kind, server, body):
    with pytest.raises(ModelError, match=r"not with a reply.*llm\.base_url"):
        ask(kind, server, (200, body, {}))


def test_rate_limits_and_server_faults_are_retried(kind, server, waits):
    asked = [{"Retry-After": 7}, {"retry-after-ms": 250}, {"Retry-After": "Thu, 01 Jan 1970 00:00:09 GMT"}]
    faults = [failure(500), failure(529), *(failure(429, headers=headers) for headers in asked)]
    assert ask(kind, server, *faults, success(kind), retries=5).text == "Hi"
    assert 0.75 <= waits[0] <= 1 and 1.5 <= waits[1] <= 2 and waits[2:] == [7, 0.25, 9]


def test_retries_are_bounded(kind, server):
    with pytest.raises(ModelError, match=r"HTTP 503: Busy\. Tried 3 times"):
        ask(kind, server, *[failure(503, "Busy")] * 5, retries=2)
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (failure(429, code="insufficient_quota"), "quota is spent"),
        (failure(429, headers={"Retry-After": 3600}), "pause of 3,600 s"),
        (failure(404), "Check llm.model=tiny"),
        (failure(400, "Too\x1b\nlong"), "HTTP 400: Too long."),
    ],
)
def test_lasting_faults_are_not_retried(kind, server, waits, answer, message):
    with pytest.raises(ModelError, match=message):
        ask(kind, server, answer)
    assert len(server.requests) == 1 and not waits


def test_timeouts_are_retried(kind, server):
    with pytest.raises(ModelError, match=r"within llm\.timeout=0\.05 s\. Tried 2 times"):
        ask(kind, server, HANG, HANG, timeout=0.05, retries=1)


def test_a_dropped_connection(kind, server, monkeypatch):
    monkeypatch.setattr(Handler, "do_POST", lambda self: None)
    with pytest.raises(ModelError, match=f"Cannot reach {server.url}"):
        ask(kind, server, retries=0)


def test_refused_fields_are_replaced_once_and_for_all(server):
    model, fine = OpenAIModel("tiny", server.url, retries=0), success(OpenAIModel)
    old_name = failure(400, "'max_tokens' is not supported. Use 'max_completion_tokens'.")
    server.answers += [old_name, failure(422, "Unknown field: seed"), fine, fine]
    assert model.complete(MESSAGES) == model.complete(MESSAGES)
    assert [request.body.keys() - {"model", "messages"} for request in server.requests] == [
        {"max_tokens", "seed"},
        {"max_completion_tokens", "seed"},
        {"max_completion_tokens"},
        {"max_completion_tokens"},
    ]


def test_a_limit_that_is_refused_under_both_names_is_an_error(server):
    with pytest.raises(ModelError, match="too large"):
        ask(OpenAIModel, server, *[failure(400, "max_tokens or max_completion_tokens is too large")] * 9)
    assert len(server.requests) <= 3


@pytest.mark.parametrize("status", [401, 403, 500])
def test_a_key_that_the_server_echoes_reaches_no_message_or_log(kind, server, caplog, status):
    echo = failure(status, "x" * 280 + f" Wrong key: {KEY}")
    with caplog.at_level(logging.INFO), pytest.raises(ModelError, match=f"HTTP {status}") as caught:
        ask(kind, server, echo, echo, retries=1)
    assert KEY[:6] not in "".join(traceback.format_exception(caught.value)) + caplog.text
    assert caught.value.__context__ is None
    assert (f"{kind.vendor.upper()}_API_KEY" in str(caught.value)) == (status == 401)


def test_no_secret_reaches_the_transcript(kind, server, tmp_path, caplog):
    model = kind("tiny", server.url.replace("//", "//ada:pass%40word@"))
    server.answers.append(success(kind, f"Your key is {KEY}"))
    with caplog.at_level(logging.INFO):
        Transcript(model, tmp_path / "t.jsonl").ask("first", MESSAGES)
    written = (tmp_path / "t.jsonl").read_text() + caplog.text
    assert KEY not in written and "ada:" not in written and model.settings()["base_url"] == server.url
    login = base64.b64encode(b"ada:pass@word").decode()
    assert server.requests[0].headers.get_all("Authorization") == [f"Basic {login}"]


def test_only_a_server_of_ones_own_needs_no_key(kind, server, monkeypatch):
    variable = f"{kind.vendor.upper()}_API_KEY"
    monkeypatch.delenv(variable)
    with pytest.raises(ConfigError, match=f"Set {variable}"):
        kind("tiny")
    assert ask(kind, server, success(kind)).text == "Hi"
    with pytest.raises(ModelError, match=f"needs a key.*Set {variable}"):
        ask(kind, server, failure(401))


def test_bad_settings_are_refused_without_quoting_secrets(kind, server, monkeypatch):
    for url in (f"{server.url}?key={KEY}", server.url.removeprefix("http://"), f"http://127.0.0.1:{KEY}"):
        with pytest.raises(ConfigError, match=r"llm\.base_url must") as caught:
            kind("tiny", url)
        assert KEY not in "".join(traceback.format_exception(caught.value))
    for settings in ({"model": None}, {"max_tokens": 0}, {"timeout": 0}, {"retries": -1}):
        with pytest.raises(ConfigError, match=f"llm.{next(iter(settings))}"):
            kind(**{"model": "tiny", "base_url": server.url, **settings})
    monkeypatch.setenv(f"{kind.vendor.upper()}_API_KEY", f"“{KEY}”")
    with pytest.raises(ConfigError, match="characters that no key has"):
        kind("tiny", server.url)
