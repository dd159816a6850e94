"""The errors that a user can cause, and fix."""

import difflib
from collections.abc import Iterable


class ScoutError(Exception):
    """A fault whose message names the cause. The command line prints it without a traceback."""


class ConfigError(ScoutError, ValueError):
    """A setting, name or space that cannot be used. Raised before any training."""


class OtherRunError(ConfigError):
    """A directory that holds a run with other settings or code. `digest` stands for the wanted ones."""

    def __init__(self, cause: str, advice: str = "", digest: str = "") -> None:
        super().__init__(f"{cause} {advice}".strip())
        self.cause, self.digest = cause, digest


class StorageError(ScoutError):
    """A file or run directory that cannot be read or written."""


class TrainingError(ScoutError, RuntimeError):
    """An environment or learner that failed while running."""


def did_you_mean(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence, with a leading space, that suggests the nearest known name; empty if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=cutoff)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""


def missing_extra(purpose: str, extra: str) -> ConfigError:
    return ConfigError(f'{purpose} needs the `{extra}` extra. In your clone, run: pip install ".[{extra}]"')
