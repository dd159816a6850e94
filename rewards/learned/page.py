"""The page on which a person compares clips."""

import contextlib
import hmac
import json
import logging
import secrets
import threading
import time
from collections.abc import Sequence
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import resources
from typing import Any

from ...core.errors import ConfigError, StorageError
from ...core.run.signals import stop_requested
from .labels import ANSWERS, LabelFolder, Receipt

logger = logging.getLogger("scoutrl")
_LOOPBACK = "127.0.0.1"
_LONGEST_REQUEST = 1024
_UNDO_SECONDS = 5.0  # after the last answer of a round, before training learns from it
_POLICY = "default-src 'self'; style-src 'unsafe-inline'; frame-ancestors 'none'"
_FILES = {"": ("page.html", "text/html; charset=utf-8"), "page.js": ("page.js", "text/javascript")}


class _RefusedError(Exception):
    """A request no longer fits the round or the table. The message is for the person."""


class LabelPage:
    """Serves on the loopback address only, under a secret path that no other site or user can guess."""

    def __init__(self, folder: LabelFolder, port: int = 0, *, queries: int, goal: str | None = None) -> None:
        self.folder = folder
        self.secret = secrets.token_urlsafe(16)
        self._queries = queries
        self._goal = goal
        self._rows = folder.count_rows()
        self._round: list[tuple[str, str]] = []
        self._receipts: list[Receipt] = []  # of the round's answers so far
        self._answered_at = 0.0
        self._was_stopped = False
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
        """Wait until every pair has its row and the time to undo is over, or the run is told to stop."""
        if not pairs:
            return
        logger.warning(f"{len(pairs)} pairs of clips are waiting for you at {self.url}")
        with self._changed:
            self._round = list(pairs)
            self._count_rows()
            try:
                while not self._is_round_over() and not stop_requested():
                    self._changed.wait(0.2)
            finally:
                self._was_stopped = not self._is_round_over()
                self._round = []
                self._receipts = []

    def question(self) -> dict[str, Any]:
        """All that the page shows. `last` is the pair whose answer can be undone."""
        with self._changed:
            return {
                "state": self._state(),
                "goal": self._goal,
                "pair": self._pair(),
                "last": self._last_pair(),
                "run": {"answered": self._rows, "total": self._queries},
                "round": {"answered": len(self._receipts), "total": len(self._round)},
            }

    def answer(self, pair: object, answer: str) -> None:
        """Refused unless that pair is the one being asked, so that a second tab labels nothing unseen."""
        with self._changed:
            if not (asked := self._pair()) or pair != asked:
                raise _RefusedError("That pair was no longer being asked, so the answer was not saved.")
            self._receipts.append(self.folder.append(asked[0], asked[1], answer))
            self._count_rows()
            self._answered_at = time.monotonic()
            self._changed.notify()

    def undo(self, pair: object) -> None:
        """Ask that pair again.

        Only within its round, so that training never sees an answer that is undone.
        """
        with self._changed:
            if not self._receipts:
                raise _RefusedError("It is too late to undo that here. You can still edit labels.csv.")
            if pair != self._last_pair():
                raise _RefusedError("That was no longer the last answer, so nothing was undone.")
            if not self.folder.remove(self._receipts[-1]):
                raise _RefusedError("That answer's row was edited in labels.csv, so nothing was undone.")
            self._receipts.pop()
            self._count_rows()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _pair(self) -> list[str] | None:
        answered = len(self._receipts)
        return list(self._round[answered]) if answered < len(self._round) else None

    def _last_pair(self) -> list[str] | None:
        return list(self._round[len(self._receipts) - 1]) if self._receipts else None

    def _is_round_over(self) -> bool:
        return not self._pair() and time.monotonic() - self._answered_at >= _UNDO_SECONDS

    def _state(self) -> str:
        if self._round:
            return "asking" if self._pair() else "closing"
        if self._rows >= self._queries:
            return "finished"
        return "stopped" if self._was_stopped else "waiting"

    def _count_rows(self) -> None:
        """From the file, as the run counts them, since a person may add or delete rows."""
        with contextlib.suppress(StorageError):  # somebody may be saving the file just now
            self._rows = self.folder.count_rows()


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
        name = self._name()
        if name not in ("answer", "undo") or self.headers["Origin"] != f"http://{self.headers['Host']}":
            return self._send(HTTPStatus.FORBIDDEN, b"Labels are taken only from the page itself.")
        try:
            if not 0 < (size := int(self.headers["Content-Length"])) <= _LONGEST_REQUEST:
                raise ValueError(size)
            said = json.loads(self.rfile.read(size))
            if name == "undo":
                self.page.undo(said["pair"])
            else:
                ANSWERS[said["answer"]]
                self.page.answer(said["pair"], said["answer"])
        except _RefusedError as error:
            return self._send_question(HTTPStatus.CONFLICT, refusal=str(error))
        except (ValueError, KeyError, TypeError, RecursionError):
            return self._send(HTTPStatus.BAD_REQUEST, b"That is not an answer.")
        except StorageError as error:
            return self._send(HTTPStatus.INSUFFICIENT_STORAGE, str(error).encode(errors="replace"))
        return self._send_question(HTTPStatus.OK)

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # a closed tab would print a traceback
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """Requests would fill the terminal."""

    def _name(self) -> str | None:
        """What is asked for; None without the secret. The port may differ, as it does through a tunnel."""
        is_local = (self.headers["Host"] or "").partition(":")[0] in (_LOOPBACK, "localhost")
        secret, slash, name = self.path[1:].partition("/")
        has_secret = slash and hmac.compare_digest(secret.encode(), self.page.secret.encode())
        return name if is_local and has_secret else None

    def _send_question(self, status: HTTPStatus, refusal: str = "") -> None:
        self._send(
            status, json.dumps(self.page.question() | {"refusal": refusal}).encode(), "application/json"
        )

    def _send(self, status: HTTPStatus, body: bytes, kind: str = "text/plain; charset=utf-8") -> None:
        self.send_response(status)
        headers = {"Content-Type": kind, "Content-Length": str(len(body)), "Cache-Control": "no-store"}
        for name, value in (headers | {"Content-Security-Policy": _POLICY}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
