"""Where a served model is, and the secrets that go with it."""

import base64
import contextlib
import os
from collections.abc import Iterator
from urllib.parse import unquote, urlsplit

from ...core.errors import ConfigError

_NO_KEY = "none"  # the SDKs insist on a key, and look for one in other places if they are given none
_SECRET_ENDINGS = ("_KEY", "_TOKEN", "_SECRET", "_ID", "_HEADERS")
_SHORTEST_SECRET = 8


class Endpoint:
    """A server and its key.

    The vendor's variables, such as OPENAI_API_KEY and OPENAI_ORG_ID, belong to the vendor's server or to the
    one in OPENAI_BASE_URL. A `base_url` gets none of them, only the key in the variable `api_key_env`.
    """

    def __init__(self, vendor: str, base_url: str | None, api_key_env: str | None) -> None:
        self._prefix, self._is_users_own = f"{vendor.upper()}_", bool(base_url)
        self.key_variable = api_key_env or (None if base_url else f"{self._prefix}API_KEY")
        key = os.environ.get(str(self.key_variable or ""), "").strip()
        base_url = base_url or os.environ.get(f"{self._prefix}BASE_URL")
        if api_key_env and not key:  # not quoted, since it may be the key itself
            raise ConfigError(
                "llm.api_key_env must be the name of an environment variable that holds the key, such as "
                "MY_SERVER_KEY. No variable of the given name is set."
            )
        if not key and not base_url:
            raise ConfigError(
                f"Set {self.key_variable} in the environment, or llm.base_url for a server of your own. "
                "llm=local needs neither."
            )
        if not (key.isascii() and key.isprintable()):
            raise ConfigError(f"{self.key_variable} holds characters that no key has. Copy it again.")
        self.key, self.has_key = key or _NO_KEY, bool(key)
        self.headers: dict[str, str] = {}
        self._secrets = [key, *self._vendors_secrets()]
        self.url = self._without_login(base_url) if base_url else None
        self.name = self.url or vendor

    @contextlib.contextmanager
    def environment(self) -> Iterator[None]:
        """Build the SDK's client within this: it reads the vendor's variables, whatever its server is."""
        hidden = self._vendors_variables() if self._is_users_own else {}
        for name in hidden:
            del os.environ[name]
        try:
            yield
        finally:
            os.environ.update(hidden)

    def redacted(self, text: str, shortest: int = 1) -> str:
        """`text` without the secrets of at least that length."""
        for secret in sorted(self._secrets, key=len, reverse=True):
            if len(secret) >= shortest:
                text = text.replace(secret, "[hidden]")
        return text

    def _vendors_variables(self) -> dict[str, str]:
        return {name: value for name, value in os.environ.items() if name.startswith(self._prefix)}

    def _vendors_secrets(self) -> list[str]:
        """Custom headers are lines of `Name: value`, and a value may start with a word such as Bearer."""
        values = [
            value for name, value in self._vendors_variables().items() if name.endswith(_SECRET_ENDINGS)
        ]
        words = [word for line in "\n".join(values).split("\n") for word in line.split(":", 1)[-1].split()]
        return [word for word in words if len(word) >= _SHORTEST_SECRET]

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
                "A key belongs in the environment variable that llm.api_key_env names."
            )
        login, _, host = parts.netloc.rpartition("@")
        if login:
            user, password = unquote(parts.username or ""), unquote(parts.password or "")
            token = base64.b64encode(f"{user}:{password}".encode()).decode()
            self.headers["Authorization"] = f"Basic {token}"
            self._secrets += [token, password or user]
        return parts._replace(netloc=host).geturl()
