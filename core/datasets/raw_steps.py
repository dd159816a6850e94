"""From rows as a source has them to transitions: where episodes end, and what follows each step."""

from dataclasses import dataclass, field

import numpy as np

from ..errors import ConfigError
from ..tree import Path
from .guards import first_row, is_numeric, not_finite
from .names import FLAGS
from .record import Arrays, Origin, Record, chunks, counted, listed


@dataclass(kw_only=True)
class RawSteps:
    """One row for each step. `obs` and `fields` may have one more for the end of each episode."""

    origin: Origin
    obs: Arrays
    steps: dict[str, np.ndarray]
    """`action`, and whichever of `reward` and the flags the source has."""
    next_obs: Arrays = field(default_factory=dict)
    fields: dict[str, np.ndarray] = field(default_factory=dict)
    next_fields: dict[str, np.ndarray] = field(default_factory=dict)
    starts: np.ndarray | None = None
    """The first step of each episode, where the source has more than flags to tell them by."""
    ends: np.ndarray | None = None
    """The rows that end an episode whatever the flags say, such as each environment's last."""
    shows_resets: bool = False
    """Whether `ends` has every reset."""
    trusts_ends: bool = False
    """Whether the source keeps its episodes apart, or the user vouches for its marks."""
    blank: np.ndarray | None = None
    """The rows that have neither an action nor a reward."""
    whole_actions: bool = False
    """Whether real-typed actions are integers, as a table's are when none is written as a real number."""
    notes: list[str] = field(default_factory=list)

    def mark_ends(self, ends: np.ndarray, *, shows_resets: bool) -> None:
        self.ends = ends if self.ends is None else self.ends | ends
        self.shows_resets |= shows_resets

    def named_arrays(self) -> dict[Path, np.ndarray]:
        return {
            **{("obs", *path): values for path, values in self.obs.items()},
            **{(name,): values for name, values in self.steps.items()},
            **{("next_obs", *path): values for path, values in self.next_obs.items()},
        }

    def require_even(self) -> None:
        """Refuse arrays that do not hold numbers, or that differ in length."""
        origin, arrays = self.origin, self.named_arrays()
        for key, values in arrays.items():
            if not is_numeric(values) or values.ndim == 0:
                raise ConfigError(
                    f"{origin.name}: {origin.label(key)} must hold numbers, a row for each step."
                )
            if values.size == 0:
                raise ConfigError(f"{origin.name} has no transitions: {origin.label(key)} is empty.")
        first = ("obs", *next(iter(self.obs)))
        for key, values in arrays.items():
            other = first if key[0] == "obs" or key[0] == "next_obs" else ("action",)
            if len(values) != len(arrays[other]):
                raise ConfigError(
                    f"{origin.name}: {origin.label(key)} has {counted(len(values), 'row')}, "
                    f"but {origin.label(other)} has {len(arrays[other]):,}."
                )
        shapes = [{path: part.shape[1:] for path, part in each.items()} for each in (self.obs, self.next_obs)]
        if self.next_obs and shapes[0] != shapes[1]:
            raise ConfigError(
                f"{origin.name}: the next observations differ from the others in keys or shape."
            )
        for name in self.steps.keys() - {"action"}:
            if self.steps[name].size != len(self.steps[name]):
                raise ConfigError(
                    f"{origin.name}: {origin.label((name,))} must have one number for each step, "
                    f"but has shape {self.steps[name].shape}."
                )
            self.steps[name] = self.steps[name].reshape(-1)


def link(raw: RawSteps) -> Record:
    """Check a log, and pair each of its steps with its successor."""
    raw.require_even()
    origin, count = raw.origin, len(raw.steps["action"])
    last = last_rows(raw)
    idle = _observation_only(raw, last)
    origin.starts = _starts(last) if raw.starts is None else raw.starts
    has_finals = _has_final_rows(raw)
    rows: np.ndarray = np.arange(count, dtype=np.int32 if count < 2**30 else np.int64)
    if has_finals:
        episodes = np.arange(len(origin.starts), dtype=rows.dtype)
        rows += np.repeat(episodes, np.diff(origin.starts, append=count))
        origin.starts, origin.lines = origin.starts + episodes, None
    _require_valid(raw, rows)
    if raw.whole_actions:
        raw.steps["action"] = raw.steps["action"].astype(np.int64)
    terminated, truncated = _endings(raw.steps, count)
    if raw.starts is not None:
        _require_flags_last(raw, rows, (terminated | truncated) & ~last, idle)
    shows_resets = raw.starts is not None or raw.shows_resets
    if not (shows_resets or terminated[-1] or truncated[-1]) and raw.steps.keys() & set(FLAGS):
        raw.notes.append("The last episode was cut off before its end, and counts as truncated.")
    if raw.next_obs:
        last |= _unmarked_resets(raw, last)
    next_rows, states = rows + 1, raw.obs
    fields = _usable_fields(raw, rows, last, has_finals)
    if raw.next_obs:
        next_rows[last] = count + np.arange(last.sum())
        states = {path: _with_finals(values, raw.next_obs[path][last]) for path, values in states.items()}
    elif not has_finals:
        next_rows[last] = rows[last]
    parts = {"rows": rows, "next_rows": next_rows, "action": raw.steps["action"], "terminated": terminated}
    parts |= {"reward": raw.steps["reward"]} if "reward" in raw.steps else {}
    if idle is not None:
        last[:-1] |= idle[1:]
        parts, last = {name: values[~idle] for name, values in parts.items()}, last[~idle]
    knows_limits = "truncated" in raw.steps or {"terminated", "done"} <= raw.steps.keys()
    return Record(
        origin=origin,
        states=states,
        fields=fields,
        reward=parts.pop("reward", None),
        truncated=last & ~parts["terminated"],
        notes=tuple(raw.notes),
        knows_limits=knows_limits,
        knows_resets=knows_limits or has_finals or bool(raw.next_obs) or shows_resets,
        has_successors=bool(raw.next_obs),
        trusts_ends=raw.trusts_ends or has_finals,
        **parts,
    )


def last_rows(raw: RawSteps) -> np.ndarray:
    """Whether each row is the last of its episode."""
    last = np.zeros(len(raw.steps["action"]), bool) if raw.ends is None else raw.ends.copy()
    if raw.starts is not None:
        last[raw.starts - 1] = True
    else:
        for name in raw.steps.keys() & set(FLAGS):
            last |= raw.steps[name] == 1
    last[-1] = True
    return last


def _starts(last: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.flatnonzero(last[:-1]) + 1])


def _observation_only(raw: RawSteps, last: np.ndarray) -> np.ndarray | None:
    """The rows that hold only an episode's final observation. Their flags move to the step before."""
    if raw.blank is None or not raw.blank.any():
        return None
    rows = np.flatnonzero(raw.blank[1:] & ~raw.blank[:-1]) + 1
    if raw.starts is not None:
        rows = rows[last[rows] & ~last[rows - 1]]
    else:
        rows = rows[last[rows] | last[rows - 1]]
        rows = rows if raw.ends is None else rows[~raw.ends[rows - 1]]
    last[rows - 1], last[rows] = False, True
    for name in raw.steps.keys() & set(FLAGS):
        raw.steps[name][rows[raw.steps[name][rows] == 1] - 1] = 1
    for values in (*raw.steps.values(), *raw.next_obs.values(), *raw.next_fields.values()):
        values[rows] = 0
    for values in raw.fields.values():
        if values.dtype.kind == "f":
            values[rows] = np.where(np.isnan(values[rows]), values[rows - 1], values[rows])
    idle = np.zeros_like(last)
    idle[rows] = True
    return idle


def _has_final_rows(raw: RawSteps) -> bool:
    origin, steps, (path, values) = raw.origin, len(raw.steps["action"]), next(iter(raw.obs.items()))
    if len(values) == steps:
        return False
    if len(values) != steps + len(origin.starts) or raw.next_obs:
        raise ConfigError(
            f"{origin.name}: {origin.label(('obs', *path))} has {counted(len(values), 'row')}, but "
            f"{origin.label(('action',))} has {steps:,}, in {counted(len(origin.starts), 'episode')}. "
            "It needs one for each step, with or without one more for each episode."
        )
    return True


def _require_valid(raw: RawSteps, rows: np.ndarray) -> None:
    for key, values in raw.named_arrays().items():
        is_flag = key[0] in FLAGS
        if values.dtype.kind == "b" or not (is_flag or values.dtype.kind == "f"):
            continue
        is_bad = (lambda flags: (flags != 0) & (flags != 1)) if is_flag else not_finite
        if (row := first_row(values, is_bad)) is not None:
            need = "true or false" if is_flag else "a finite number"
            found, row = values[row : row + 1], row if key[0] == "obs" else int(rows[row])
            remedy = " If the cell is empty, fill it in, or delete the row and start a new episode after it."
            remedy *= raw.origin.lines is not None
            raise raw.origin.fault(row, key, found, is_bad(found), f"and must be {need}.{remedy}")


def _endings(steps: dict[str, np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
    """`done` marks either kind of ending, so it means the kind that the source does not mark."""
    terminated, truncated, done = (
        steps[name] != 0 if name in steps else np.zeros(count, bool) for name in FLAGS
    )
    return (terminated, truncated | done) if "terminated" in steps else (done & ~truncated, truncated)


def _require_flags_last(raw: RawSteps, rows: np.ndarray, early: np.ndarray, idle: np.ndarray | None) -> None:
    if idle is not None:
        early[:-1] &= ~idle[1:]
    if early.any():
        row = int(np.argmax(early))
        flag = next(name for name in FLAGS if name in raw.steps and raw.steps[name][row])
        others = (
            " ".join(f"columns.{role}=null" for role in ("episode", "step") if (role,) in raw.origin.labels)
            or "no episodes="
        )
        raise ConfigError(
            f"{raw.origin.place(int(rows[row]))}: {raw.origin.label((flag,))} is true, but the episode "
            f"goes on. Go by the flags alone with {others}, or ignore this one with columns.{flag}=null. "
            "If several environments were logged, name their column with columns.env=."
        )


def _unmarked_resets(raw: RawSteps, last: np.ndarray) -> np.ndarray:
    jumps = np.zeros_like(last)
    for path, values in raw.obs.items():
        rounding = _rounding(values, raw.next_obs[path])
        for part in chunks(values, len(values) - 1):
            # The two may have been saved in different precisions.
            with np.errstate(over="ignore"):
                pair = [
                    each[part].astype(np.float32, copy=False)
                    for each in (values[1:], raw.next_obs[path][:-1])
                ]
                differs = np.not_equal(*pair) if rounding is None else np.abs(pair[0] - pair[1]) > rounding
            jumps[part] |= differs.reshape(len(differs), -1).any(1)
    if (jumps := jumps & ~last).any():
        raw.notes.append(
            f"In {counted(jumps.sum(), 'place')}, a step's next observation is not the following row's, "
            "although nothing marks an end there. Each counts as a truncation. The first: "
            f"{raw.origin.episode_and_step(int(np.argmax(jumps)))}."
        )
    return jumps


def _rounding(values: np.ndarray, successors: np.ndarray) -> np.ndarray | None:
    """For each column, how far rounding may set a next observation apart from the following row's."""
    if values.ndim > 2 or len(values) < 8:
        return None
    rows = values[:1000].astype(float)
    misses, moves = (
        np.median(np.abs(rows[1:] - each[: len(rows) - 1]), axis=0) for each in (successors, rows)
    )
    return 10 * misses if misses.any() and (misses <= moves / 20).all() else None


def _with_finals(values: np.ndarray, finals: np.ndarray) -> np.ndarray:
    return np.concatenate([values, finals], dtype=values.dtype if values.dtype.kind == "f" else None)


def _usable_fields(
    raw: RawSteps, rows: np.ndarray, last: np.ndarray, has_finals: bool
) -> dict[str, np.ndarray]:
    """Float32, with a row for each state. A final state that has no value keeps the one before it."""
    usable, faulty = {}, []
    for name, values in raw.fields.items():
        if not is_numeric(values) or values.ndim == 0 or values.size == 0:
            continue
        if len(values) == len(rows) and has_finals:
            values = np.repeat(values, 1 + last, axis=0)
        elif len(values) == len(rows) and raw.next_obs:
            after = raw.next_fields.get(name, values)
            values = np.concatenate([values, (after if after.shape == values.shape else values)[last]])
        with np.errstate(over="ignore"):
            values = np.ascontiguousarray(values, np.float32)
        states = len(rows) + int(last.sum()) * (has_finals or bool(raw.next_obs))
        if len(values) == states and first_row(values, not_finite) is None:
            usable["success" if name == "is_success" and "success" not in raw.fields else name] = values
        elif not np.isnan(values).all():
            faulty.append(name)
    if faulty:
        raw.notes.append(
            f"These fields lack a finite value in some steps, and were left out: {listed(faulty)}."
        )
    return usable
