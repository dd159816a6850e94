"""The page on which a person compares clips."""

import hmac
import json
import logging
import secrets
import threading
from collections.abc import Sequence
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import resources
from typing import Any

from ...core.errors import ConfigError, StorageError
from ...core.run.signals import stop_requested
from .labels import ANSWERS, LabelFolder

logger = logging.getLogger("scoutrl")
_LOOPBACK = "127.0.0.1"
_LONGEST_REQUEST = 1024
_POLICY = "default-src 'self'; style-src 'unsafe-inline'; frame-ancestors 'none'"
_FILES = {"": ("page.html", "text/html; charset=utf-8"), "page.js": ("page.js", "text/javascript")}


class LabelPage:
    """Serves on the loopback address only, under a secret path that no other site or user can guess."""

    def __init__(self, folder: LabelFolder, port: int = 0) -> None:
        self.folder, self.secret = folder, secrets.token_urlsafe(16)
        self._pending: list[tuple[str, str]] = []
        self._changed = threading.Condition()
        try:
            self._server = ThreadingHTTPServer(
                (_LOOPBACK, port), type("Handler", (_Handler,), {"page": self})
            )
        except OSError as error:
            raise ConfigError(f"Cannot listen on reward.port={port}: {error.strerror}.") from error
        self.url = f"http://{_LOOPBACK}:{self._server.server_port}/{self.secret}/"
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()

    def ask(self, pairs: Sequence[tuple[str, str]]) -> None:
        """Wait until every pair has its row in the folder, or the run is told to stop."""
        logger.warning(f"{len(pairs)} pairs of clips are waiting for you at {self.url}")
        with self._changed:
            self._pending = list(pairs)
            while self._pending and not stop_requested():
                self._changed.wait(0.2)
            self._pending = []

    def question(self) -> dict[str, Any]:
        with self._changed:
            return {"pair": self._pending[0] if self._pending else None, "waiting": len(self._pending)}

    def answer(self, pair: object, answer: str) -> bool:
        """False unless that pair is the one being asked, so that a second tab or key press labels nothing."""
        with self._changed:
            if not self._pending or pair != list(self._pending[0]):
                return False
            self.folder.append(*self._pending[0], answer)
            del self._pending[0]
            self._changed.notify()
            return True

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    page: LabelPage
    timeout = 10

    def do_GET(self) -> None:
        name = self._name()
        shown = {f"{clip}.gif": clip for clip in self.page.question()["pair"] or ()}
        if name in _FILES:
            file, kind = _FILES[name]
            self._send(HTTPStatus.OK, (resources.files(__package__) / file).read_bytes(), kind)
        elif name == "question":
            self._send_question(HTTPStatus.OK)
        elif name in shown and (video := self.page.folder.video(shown[name])).is_file():
            self._send(HTTPStatus.OK, video.read_bytes(), "image/gif")
        else:
            self._send(HTTPStatus.NOT_FOUND, b"Open the whole address that the training run printed.")

    def do_POST(self) -> None:
        if self._name() != "answer" or self.headers["Origin"] != f"http://{self.headers['Host']}":
            return self._send(HTTPStatus.FORBIDDEN, b"Labels are taken only from the page itself.")
        try:
            if not 0 < (size := int(self.headers["Content-Length"])) <= _LONGEST_REQUEST:
                raise ValueError(size)
            said = json.loads(self.rfile.read(size))
            ANSWERS[said["answer"]]
            is_taken = self.page.answer(said["pair"], said["answer"])
        except (ValueError, KeyError, TypeError, RecursionError):
            return self._send(HTTPStatus.BAD_REQUEST, b"That is not an answer.")
        except StorageError as error:
            return self._send(HTTPStatus.INSUFFICIENT_STORAGE, str(error).encode(errors="replace"))
        return self._send_question(HTTPStatus.OK if is_taken else HTTPStatus.CONFLICT)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests would fill the terminal."""

    def _name(self) -> str | None:
        """What is asked for; None without the secret. The port may differ, as it does through a tunnel."""
        is_local = (self.headers["Host"] or "").partition(":")[0] in (_LOOPBACK, "localhost")
        secret, slash, name = self.path[1:].partition("/")
        has_secret = slash and hmac.compare_digest(secret.encode(), self.page.secret.encode())
        return name if is_local and has_secret else None

    def _send_question(self, status: HTTPStatus) -> None:
        self._send(status, json.dumps(self.page.question()).encode(), "application/json")

    def _send(self, status: HTTPStatus, body: bytes, kind: str = "text/plain; charset=utf-8") -> None:
        self.send_response(status)
        headers = {"Content-Type": kind, "Content-Length": str(len(body)), "Cache-Control": "no-store"}
        for name, value in (headers | {"Content-Security-Policy": _POLICY}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
