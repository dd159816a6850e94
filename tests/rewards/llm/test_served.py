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
from scoutrl.rewards.llm import AnthropicModel, ModelError, OpenAIModel, Reply, Transcript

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
    monkeypatch.setenv("MY_KEY", KEY)


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The pauses between attempts, which are recorded instead of taken."""
    taken = []
    monkeypatch.setattr("time.sleep", taken.append)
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
    return kind("tiny", server.url, **{"api_key_env": "MY_KEY", **settings}).complete(MESSAGES, seed=5)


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
    asked = [{"Retry-After": 7}, {"retry-after-ms": 250}]
    faults = [failure(500), failure(529), *(failure(429, headers=headers) for headers in asked)]
    assert ask(kind, server, *faults, success(kind), retries=4).text == "Hi"
    assert 0 < waits[0] < waits[1] < 2 and waits[2:] == pytest.approx([7, 0.25], abs=0.2)


def test_retries_are_bounded(kind, server):
    with pytest.raises(ModelError, match=r"HTTP 503: Busy"):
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


def test_timeouts_are_retried(kind, server, waits):
    with pytest.raises(ModelError, match=r"within llm\.timeout=0\.05 s"):
        ask(kind, server, HANG, HANG, timeout=0.05, retries=1)
    assert len(waits) == 1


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
    assert ("MY_KEY" in str(caught.value)) == (status == 401)


def test_no_secret_reaches_the_transcript(kind, server, tmp_path, caplog):
    model = kind("tiny", server.url.replace("//", "//ada:pass%40word@"), api_key_env="MY_KEY")
    server.answers.append(success(kind, f"Your key is {KEY}"))
    with caplog.at_level(logging.INFO):
        Transcript(model, tmp_path / "t.jsonl").ask("first", MESSAGES)
    written = (tmp_path / "t.jsonl").read_text() + caplog.text
    assert KEY not in written and "ada:" not in written and model.settings()["base_url"] == server.url
    login = base64.b64encode(b"ada:pass@word").decode()
    assert server.requests[0].headers.get_all("Authorization") == [f"Basic {login}"]


def test_only_a_server_of_ones_own_needs_no_key(kind, server):
    with pytest.raises(ConfigError, match=f"Set {kind.vendor.upper()}_API_KEY"):
        kind("tiny")
    assert ask(kind, server, success(kind), api_key_env=None).text == "Hi"
    with pytest.raises(ModelError, match=r"needs a key.*llm\.api_key_env"):
        ask(kind, server, failure(401), api_key_env=None)


def test_bad_settings_are_refused_without_quoting_secrets(kind, server, monkeypatch):
    for url in (f"{server.url}?key={KEY}", server.url.removeprefix("http://"), f"http://127.0.0.1:{KEY}"):
        with pytest.raises(ConfigError, match=r"llm\.base_url must") as caught:
            kind("tiny", url)
        assert KEY not in "".join(traceback.format_exception(caught.value))
    for settings in ({"model": None}, {"max_tokens": 0}, {"timeout": 0}, {"retries": -1}):
        with pytest.raises(ConfigError, match=f"llm.{next(iter(settings))}"):
            kind(**{"model": "tiny", "base_url": server.url, **settings})
    with pytest.raises(ConfigError, match=r"llm\.api_key_env must be the name") as caught:
        kind("tiny", server.url, api_key_env=KEY)
    assert KEY not in str(caught.value)
    monkeypatch.setenv("MY_KEY", f"“{KEY}”")
    with pytest.raises(ConfigError, match="characters that no key has"):
        kind("tiny", server.url, api_key_env="MY_KEY")


@pytest.fixture
def vendors_variables(kind, monkeypatch):
    names = ("API_KEY", "ADMIN_KEY", "AUTH_TOKEN", "ORG_ID", "PROJECT_ID")
    values = {name: f"vendors-own-{name}" for name in names}
    values["CUSTOM_HEADERS"] = "X-Gateway: Token vendors-own-gateway\nX-Api-Key: vendors-own-second"
    for name, value in values.items():
        monkeypatch.setenv(f"{kind.vendor.upper()}_{name}", value)


@pytest.mark.parametrize("api_key_env", [None, "MY_KEY"])
def test_a_base_url_gets_only_the_key_that_is_named(kind, server, vendors_variables, api_key_env):
    before = dict(os.environ)
    ask(kind, server, success(kind), api_key_env=api_key_env)
    sent = str(server.requests[0].headers)
    assert "vendors-own" not in sent and (KEY in sent) == bool(api_key_env)
    assert dict(os.environ) == before


def test_the_vendors_variables_go_to_the_server_that_they_name(kind, server, vendors_variables, monkeypatch):
    monkeypatch.setenv(f"{kind.vendor.upper()}_BASE_URL", server.url)
    server.answers.append(failure(403, "Neither vendors-own-gateway nor vendors-own-ORG_ID may ask"))
    with pytest.raises(ModelError, match=r"Neither \[hidden\] nor \[hidden\] may"):
        kind("tiny").complete(MESSAGES)
    headers = server.requests[0].headers
    assert headers["Authorization"] == "Bearer vendors-own-API_KEY" and "vendors-own" in headers["X-Gateway"]


@pytest.mark.parametrize("status", [302, 307])
def test_a_redirect_is_named_and_not_followed(kind, server, status):
    with pytest.raises(ModelError, match=rf"redirects.*{server.url}/moved\. .*llm\.base_url"):
        ask(kind, server, (status, "", {"Location": f"{server.url}/moved?token=1"}), success(kind))
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        (
            OpenAIModel,
            {"choices": [{"message": {"content": None, "refusal": "No."}, "finish_reason": "stop"}]},
        ),
        (OpenAIModel, {"choices": [{"message": {"content": ""}, "finish_reason": "content_filter"}]}),
        (AnthropicModel, {"content": [], "stop_reason": "refusal"}),
    ],
)
def test_a_refusal_is_not_taken_for_a_token_limit(kind, server, body):
    reply = ask(kind, server, (200, body, {}))
    assert reply.refused and not reply.truncated and "refused" in reply.fault


def test_a_limit_above_the_context_is_left_out_and_a_prompt_above_it_is_explained(server):
    complaint = failure(400, "'max_tokens' is too large: 8192. The maximum context length is 4096 tokens.")
    assert ask(OpenAIModel, server, complaint, success(OpenAIModel)).text == "Hi"
    assert server.requests[1].body.keys() == {"model", "messages", "seed"}
    with pytest.raises(ModelError, match=r"llm\.max_tokens=8192.*--max-model-len"):
        ask(OpenAIModel, server, complaint, complaint)


def test_a_server_that_drops_the_oldest_message_is_noticed(server):
    def complete(model, lines, counted):
        """Each line has 9 tokens by the server's count."""
        status, body, headers = success(OpenAIModel)
        server.answers.append((status, body | {"usage": {"prompt_tokens": counted}}, headers))
        return model.complete([{"role": "user", "content": "speed = s.x_velocity + 1\n" * n} for n in lines])

    def fresh():
        return OpenAIModel("tiny", server.url)

    assert complete(fresh(), [400, 100], 4500).text == "Hi"
    for lines, counted in (([400, 100], 900), ([700], 4096)):
        with pytest.raises(ModelError, match=r"read only.*OLLAMA_CONTEXT_LENGTH"):
            complete(fresh(), lines, counted)
    # The loss of a short first message shows only beside the length of the conversation so far.
    complete(model := fresh(), [50, 390], 3960)
    with pytest.raises(ModelError, match="read only 3,780"):
        complete(model, [50, 390, 30], 3780)
