"""The names that sources use for the parts of a transition, and the user's own mapping of them."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym

from ..errors import ConfigError, did_you_mean
from ..settings import PositiveInt, checked
from ..tree import Path, tree_items


def _numbered(*stems: str) -> tuple[str, ...]:
    return tuple(f"{stem}_{word}" for stem in stems for word in ("id", "index", "idx", "number", "num", "no"))


_OBS = ("obs", "observation", "observations", "state", "states")
ALIASES = {
    "next_obs": (*(f"next_{name}" for name in _OBS), "obs_next"),
    "obs": _OBS,
    "action": ("action", "actions", "act", "acts"),
    "reward": ("reward", "rewards", "rew", "rews", "next_reward"),
    "terminated": (
        *("next_terminated", "terminated", "terminal", "terminals", "termination", "terminations"),
        *("terminateds", "is_terminal", "is_terminated"),
    ),
    "truncated": (
        *("next_truncated", "truncated", "timeout", "timeouts", "truncation", "truncations", "truncateds"),
        *("is_truncated", "is_timeout", "timed_out", "time_out", "time_outs", "timelimit_truncated"),
        *("info_timelimit_truncated", "infos_timelimit_truncated"),
    ),
    "done": ("next_done", "done", "dones", "is_done", "episode_terminals", "episode_end", "end_of_episode"),
    "not_done": ("not_done", "not_dones", "nonterminal", "nonterminals"),
    "first": ("is_first", "episode_start", "episode_starts", "is_init", "new_episode"),
    "last": ("is_last",),
    "episode": (
        *("episode", *_numbered("episode"), "episodes", "ep", "trajectory", "traj", "traj_ids", "rollout"),
        *_numbered("ep", "eps", "trajectory", "traj", "rollout", "demo"),
    ),
    "step": ("step", "timestep", "step_id", "step_index", "frame_index"),
    "env": (
        *("env", "env_ids", "worker", "session"),
        *_numbered("env", "environment", "worker", "actor", "agent", "run", "session", "game"),
    ),
}
"""The first that a source has is the one used, except that all of `env` are."""
_KNOWN = {name for names in ALIASES.values() for name in names}
_JOINED = {name.replace("_", ""): name for name in _KNOWN} | {name: name for name in _KNOWN}
"""Our names as `isTerminal` and the like come out in lower case."""
FLAGS = ("terminated", "truncated", "done")
MARKERS = ("not_done", "first", "last")
"""Other tools' ways to show where episodes end, from which the flags are worked out."""
ALSO_FIELDS = (*MARKERS, "env")
_STRUCTURED = ("obs", "next_obs")
_OPTIONS = ("action_space", "num_envs", "trust_ends")
LATER = frozenset({"next", "new", "after", "post", "prime", "tp1", "nxt", "successor"})
EARLIER = frozenset({"prev", "previous", "last", "old", "before", "pre"})
_NOW = frozenset({"t", "cur", "curr", "current", "now"})


@dataclass(frozen=True)
class ColumnMap:
    """What the user said about a source: its `columns`, and the spaces that it must fit."""

    parts: dict[str, dict[Path, list[str]]] = field(default_factory=dict)
    """For each part that was mapped, the source's names for each of its arrays. Empty: ignore the part."""
    action_space: Any = None
    num_envs: int | None = None
    trust_ends: bool = False
    reward_is_a_cost: bool = False
    observations: gym.Space[Any] | None = None
    actions: gym.Space[Any] | None = None
    """The spaces, where they are known before reading. They help to assign a table's columns."""

    @classmethod
    def of(cls, columns: Mapping[str, Any] | None) -> "ColumnMap":
        if not isinstance(columns, Mapping | None):
            raise ConfigError(
                f"columns must map our names to the file's, as in columns.reward=score; got {columns!r}."
            )
        given = dict(columns or {})
        action_space, num_envs, trust_ends = (given.pop(key, None) for key in _OPTIONS)
        parts = {_role(key, value): dict(tree_items(_as_lists(value))) for key, value in given.items()}
        rewards = parts.get("reward", {}).get((), [])
        if is_a_cost := len(rewards) == 1 and rewards[0].startswith("-"):
            rewards[0] = rewards[0][1:]
        _refuse_signs(parts)
        return cls(
            parts,
            action_space,
            checked("columns.num_envs", num_envs, PositiveInt | None),
            checked("columns.trust_ends", trust_ends or False, bool),
            is_a_cost,
        )

    def require_unmapped(self, source: object, kind: str) -> None:
        if self.parts or self.num_envs:
            raise ConfigError(f"{source} is {kind}, whose names are fixed. Leave columns out.")

    @property
    def guesses_envs(self) -> bool:
        return "env" not in self.parts and self.num_envs is None

    def names_each(self, role: str) -> bool:
        """Whether the user listed the columns of `role` one by one, which settles every doubt about them."""
        return role in self.parts and not any("*" in "".join(names) for names in self.parts[role].values())


def _refuse_signs(parts: Mapping[str, Mapping[Path, list[str]]]) -> None:
    """Names are matched without their punctuation, so a sign would be dropped in silence."""
    for role, arrays in parts.items():
        for name in itertools.chain(*arrays.values()):
            if name.startswith(("-", "~", "!")):
                raise ConfigError(
                    f"columns.{role} has {name!r}, but only a reward can be negated, as in "
                    "columns.reward=-cost. A flag that is the opposite of terminated is columns.not_done."
                )


def _role(key: str, value: Any) -> str:
    role = next((role for role, aliases in ALIASES.items() if key == role or key in aliases), None)
    if role is None:
        known = [*ALIASES, *_OPTIONS]
        hint = did_you_mean(str(key), known) or f" Choose from: {', '.join(known)}."
        raise ConfigError(f"columns.{key} is not a part of a transition.{hint}")
    if isinstance(value, Mapping) and role not in _STRUCTURED:
        raise ConfigError(f"columns.{key} must be a name or a list of names, got {value!r}.")
    return role


def _as_lists(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _as_lists(branch) for key, branch in value.items()}
    names = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [str(name) for name in names] or None


def normal(name: str) -> str:
    """A name without its case, punctuation and unit: `Obs[0]` is `obs_0`, and `Reward (EUR)` is `reward`."""
    name = re.sub(
        r"(?i)(?<![a-z])t ?\+ ?1(?!\d)|(?<=[\w\]])['′](?![a-z])", "_next_", name.strip().strip("\ufeff")
    )
    return re.sub(r"[\W_]+", "_", re.sub(r"\s[(\[]\D[^)\]]*[)\]]\s*$", "", name).lower()).strip("_")


def canonical(names: Sequence[str]) -> list[str]:
    """The normal names, in which each successor is called `next_` and the name of what it follows.

    `state_new_0` beside `state_0` is `next_state_0`. Without that twin it stays as it is, like
    `obs_next_waypoint`, since the word may then be a part of what is observed.
    """
    plain = [_JOINED.get(name, name) for name in map(normal, names)]
    plain = [re.sub(r"^next(?=obs|state)", "next_", name) for name in plain]
    words = [re.findall(r"[^\W\d_]+(?:(?<=tp)1)?|\d+", name) for name in plain]
    timeless = [tuple(word for word in each if word not in LATER | EARLIER | _NOW) for each in words]
    present: dict[tuple[str, ...], str] = {}
    for name, each, key in sorted(zip(plain, words, timeless, strict=True), key=lambda entry: len(entry[1])):
        if LATER.isdisjoint(each) and key and key[0] in (*_OBS, *ALIASES["action"]):
            present.setdefault(key, name)
    renamed = []
    for name, each, key in zip(plain, words, timeless, strict=True):
        if not LATER.isdisjoint(each) and key in present and present[key].startswith(key[0]):
            name = f"next_{present[key]}"
        elif name.endswith("_next"):
            name = f"next_{name.removesuffix('_next')}"
        elif name == "obs2" and not {"obs1", "obs3"} & {*plain} and "obs" in plain:  # as in Spinning Up
            name = "next_obs"
        renamed.append(name)
    return renamed


def as_key(role: str, names: Sequence[str]) -> str:
    """The setting that maps `role` to these columns, ready to be pasted into a command."""
    typed = [name.strip() if re.fullmatch(r"[\w./-]+", name.strip()) else normal(name) for name in names]
    return f"columns.{role}={typed[0]}" if len(typed) == 1 else f'"columns.{role}=[{",".join(typed)}]"'
