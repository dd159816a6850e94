"""Where a served model is, and the secrets that go with it."""

import base64
import os
from urllib.parse import unquote, urlsplit

from ...core.errors import ConfigError

_NO_KEY = "none"  # the SDKs insist on a key, and look for one in other places if they are given none


class Endpoint:
    """Reads `{vendor}_API_KEY`, and `{vendor}_BASE_URL` unless there is a `base_url`."""

    def __init__(self, vendor: str, base_url: str | None) -> None:
        self.key_variable = f"{vendor.upper()}_API_KEY"
        key = os.environ.get(self.key_variable, "").strip()
        base_url = base_url or os.environ.get(f"{vendor.upper()}_BASE_URL")
        if not key and not base_url:
            raise ConfigError(
                f"Set {self.key_variable} in the environment, or llm.base_url for a server of your own. "
                "llm=local needs neither."
            )
        if not (key.isascii() and key.isprintable()):
            raise ConfigError(f"{self.key_variable} holds characters that no key has. Copy it again.")
        self.key, self.has_key = key or _NO_KEY, bool(key)
        self.headers: dict[str, str] = {}
        self._secrets = [key]
        self.url = self._without_login(base_url) if base_url else None
        self.name = self.url or vendor

    def redacted(self, text: str, shortest: int = 1) -> str:
        """`text` without the secrets of at least that length."""
        for secret in sorted(self._secrets, key=len, reverse=True):
            if len(secret) >= shortest:
                text = text.replace(secret, "[hidden]")
        return text

    def _without_login(self, url: str) -> str:
        """Moves a login into a header, because HTTP clients log their URLs."""
        try:
            parts = urlsplit(str(url))
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable or parts.query or parts.fragment:
            raise ConfigError(
                "llm.base_url must look like http://localhost:11434/v1, with no query. "
                f"A key belongs in {self.key_variable}."
            )
        login, _, host = parts.netloc.rpartition("@")
        if login:
            user, password = unquote(parts.username or ""), unquote(parts.password or "")
            token = base64.b64encode(f"{user}:{password}".encode()).decode()
            self.headers["Authorization"] = f"Basic {token}"
            self._secrets += [token, password or user]
        return parts._replace(netloc=host).geturl()
