"""The names that sources use for the parts of a transition, and the user's own mapping of them."""

import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from ..errors import ConfigError, did_you_mean
from ..tree import Path, tree_items

_OBS = ("obs", "observation", "observations", "state", "states")
ALIASES = {
    "next_obs": (*(f"next_{name}" for name in _OBS), "obs_next", "nextobs"),
    "obs": _OBS,
    "action": ("action", "actions", "act", "acts"),
    "reward": ("reward", "rewards", "rew", "rews", "next_reward"),
    "terminated": (
        "terminated",
        "terminal",
        "terminals",
        "termination",
        "terminations",
        "terminateds",
        "is_terminal",
    ),
    "truncated": ("truncated", "timeout", "timeouts", "truncation", "truncations", "truncateds"),
    "done": ("done", "dones", "is_done", "next_done"),
    "episode": ("episode", "episode_id", "episode_index", "episodes"),
    "step": ("step", "timestep", "step_id", "step_index", "frame_index"),
}
"""The first that a source has is the one used."""
_STRUCTURED = ("obs", "next_obs")

ColumnMap: TypeAlias = dict[str, dict[Path, list[str]]]
"""For each part that the user mapped, the source's names for each of its arrays. None: ignore the part."""


def normal(name: str) -> str:
    """A name without its case, punctuation and unit: `Obs[0]` is `obs_0`, and `Reward (EUR)` is `reward`."""
    return re.sub(r"[\W_]+", "_", re.sub(r"\s[(\[]\D[^)\]]*[)\]]\s*$", "", name).lower()).strip("_")


def column_map(columns: Mapping[str, Any] | None) -> ColumnMap:
    if not isinstance(columns, Mapping | None):
        raise ConfigError(
            f"columns must map our names to the file's, as in columns.reward=score; got {columns!r}."
        )
    mapped: ColumnMap = {}
    for key, value in (columns or {}).items():
        role = next((role for role, aliases in ALIASES.items() if key in aliases), None)
        if role is None:
            hint = did_you_mean(str(key), ALIASES) or f" Choose from: {', '.join(ALIASES)}."
            raise ConfigError(f"columns.{key} is not a part of a transition.{hint}")
        if isinstance(value, Mapping) and role not in _STRUCTURED:
            raise ConfigError(f"columns.{key} must be a name or a list of names, got {value!r}.")
        mapped[role] = dict(tree_items(_as_lists(value)))
    return mapped


def _as_lists(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _as_lists(branch) for key, branch in value.items()}
    names = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [str(name) for name in names] or None
