"""The default name of a run."""

import hashlib
import json
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from ..core.errors import OtherRunError
from ..core.settings import PositiveInt, Settings, Whole, checked, plain
from ..envs.gymnasium.wrappers import checked_wrappers

logger = logging.getLogger("scoutrl")
Opened = TypeVar("Opened")
_AFFECT_LEARNING = ("reward", "encoder", "descriptor", "env_kwargs", "task_weight")


def run_name(
    values: Mapping[str, Any], settings: Settings, words: Sequence[str | None], more: Mapping[str, Any]
) -> str:
    """A name that depends only on the seed, the user's own settings that affect learning, and `more`."""
    chosen = {
        "algo": {
            key: value for key, value in settings.explicit().items() if key not in settings.execution_only
        },
        "num_envs": checked("num_envs", values["num_envs"], PositiveInt | None),
        "backend": None if values["backend"] == "auto" else values["backend"],
        **{key: values.get(key) for key in _AFFECT_LEARNING},
        "wrappers": checked_wrappers(values["wrappers"]) if values.get("wrappers") else None,
        **more,
    }
    chosen = _whole_floats_as_ints(
        {key: value for key, value in plain(chosen).items() if value not in (None, {})}
    )
    digest = hashlib.sha256(json.dumps(chosen, sort_keys=True).encode()).hexdigest()[:8] if chosen else None
    parts = (values["env"], *words, digest, f"seed{checked('seed', values['seed'], Whole)}")
    return re.sub(r"[^\w.-]+", "_", "-".join(part for part in parts if part))


def open_named_run(folder: Path, open_run: Callable[[Path], Opened]) -> tuple[Path, Opened]:
    """Open the run in `folder`. If that has other code or data, open the one beside it that has these."""
    chosen, tried = folder, set()
    while True:
        try:
            return chosen, open_run(chosen)
        except OtherRunError as error:
            tried.add(chosen)
            stem, seed = re.fullmatch(r"(.*?)(-seed\d+)?", folder.name).groups("")  # type: ignore[union-attr]
            chosen = folder.with_name(f"{stem}-{error.digest[:8]}{seed}")
            if chosen in tried:
                raise
            logger.info(f"{error.cause} This is a run of its own.")


def _whole_floats_as_ints(value: Any) -> Any:
    """So that 1e3 and 1000 name the same run."""
    if isinstance(value, dict):
        return {key: _whole_floats_as_ints(entry) for key, entry in value.items()}
    return int(value) if isinstance(value, float) and value.is_integer() else value
