"""What a run records of `init_from`, by which a resumed run knows that it has already been initialised."""

import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from .run import Run


class Elite(NamedTuple):
    """As `init_from`: the policy of an archive that is nearest to a place."""

    archive: str
    near: Any


def origin_name(init_from: Any) -> str:
    """The same for every spelling of a path. An object goes by its class."""
    if isinstance(init_from, Elite):
        return f"{origin_name(init_from.archive)} near {init_from.near}"
    if not isinstance(init_from, str | os.PathLike):
        return f"<{type(init_from).__name__}>"
    path = Path(init_from).expanduser().resolve()
    return (path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path).as_posix()


def weights_digest(weights: Iterable[Tensor]) -> str:
    return hashlib.sha256(b"".join(each.numpy(force=True).tobytes() for each in weights)).hexdigest()[:16]


def stored_origin(run: Run, init_from: Any, read_digest: Callable[[], str]) -> dict[str, Any]:
    """The settings that say where a resumed run began. Another `init_from` than its own is refused.

    Under the same path the source is not read, so it may since have been trained further or deleted.
    """
    assert run.directory is not None
    stored = {key: value for key, value in run.stored.items() if key.startswith("init_")}
    name = origin_name(init_from)
    if init_from is None or (name == stored.get("init_from") and not name.startswith("<")):
        return stored
    digest = read_digest() if stored else None
    if not stored or digest != stored["init_digest"]:
        run.directory.require_same(stored, stored | {"init_from": name, "init_digest": digest})
    return stored
