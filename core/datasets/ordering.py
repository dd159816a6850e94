"""Putting rows in episode order, by their environments, markers, and episode and step numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import ConfigError
from .markers import resolve_markers
from .raw_steps import RawSteps
from .record import counted

_COMPARED_ROWS = 20_000


def order_rows(
    raw: RawSteps,
    episodes: np.ndarray | None = None,
    steps: np.ndarray | None = None,
    envs: np.ndarray | None = None,
    names: Sequence[Any] | None = None,
    *,
    doubts_envs: bool = False,
) -> None:
    """Group the rows of `raw` and mark its episodes. With `names`, `episodes` holds indices into them."""
    raw.require_even()
    episodes, steps, envs = (
        _one_for_each_row(raw, role, values)
        for role, values in (("episode", episodes), ("step", steps), ("env", envs))
    )
    # A label that nearly every row has to itself is a row number, not an environment.
    if envs is not None and not 1 < len(np.unique(envs)) <= len(envs) / 2:
        envs = None
    if envs is not None and doubts_envs and _runs_on(raw, envs):
        raw.notes.append(
            f"The observations run on where {raw.origin.label(('env',))} changes, so it does not tell "
            "environments apart. If it does, name it with columns.env=."
        )
        envs = None
    if episodes is not None:
        _by_episode(raw, episodes, steps, envs, names)
        return
    ends = np.zeros(len(raw.steps["action"]), bool)
    if envs is not None:
        order = np.argsort(_by_first_row(envs), kind="stable")
        _reorder(raw, order)
        steps, ends[:-1] = None if steps is None else steps[order], envs[order][1:] != envs[order][:-1]
        raw.mark_ends(ends, shows_resets=False)
    resolve_markers(raw)
    # A count that starts again shows each reset. One that runs on through the file shows none.
    if steps is not None and (restarts := (steps[1:] <= steps[:-1]) & ~ends[:-1]).any():
        if restarts.all() and steps[0] != steps[-1]:
            raise ConfigError(f"{raw.origin.name} runs backwards in time. Sort it by step.")
        changes = (steps[1:] < steps[:-1]) | (steps[1:] == steps.min()) | ends[:-1]
        raw.starts = np.union1d(np.flatnonzero(np.append(True, restarts)), _gaps(raw, steps, changes))
        raw.starts = _with_marked_ends(raw, raw.starts)


def _runs_on(raw: RawSteps, labels: np.ndarray) -> bool:
    """Whether a label's last row leads to the row below it, and not to the next row with that label.

    A `session` or an `agent_id` may change in the middle of an episode, as when a person takes over.
    """
    values = next((each for each in raw.obs.values() if each.ndim < 3 and len(each) == len(labels)), None)
    labels = labels[:_COMPARED_ROWS]
    if values is None or (labels[1:] != labels[:-1]).mean() > 0.9:  # they take turns
        return False
    order = np.argsort(labels, kind="stable")
    is_break = (labels[order[1:]] == labels[order[:-1]]) & (np.diff(order) > 1)
    rows, resumed = order[:-1][is_break], order[1:][is_break]
    table = np.nan_to_num(
        values[: len(labels)].reshape(len(labels), -1)[:, :64].astype(float), posinf=0, neginf=0
    )
    table /= np.where(np.ptp(table, axis=0) > 0, table.std(0), 1)
    below, later = (np.abs(table[each] - table[rows]).sum(1) for each in (rows + 1, resumed))
    return bool((below < later).sum() > 2 * (below > later).sum() + 3)


def _by_episode(
    raw: RawSteps,
    episodes: np.ndarray,
    steps: np.ndarray | None,
    envs: np.ndarray | None,
    names: Sequence[Any] | None,
) -> None:
    keys = episodes
    if envs is not None:  # each environment may count its own episodes
        keys = _by_first_row(episodes) * len(envs) + _by_first_row(envs)
    changes = keys[1:] != keys[:-1]
    runs = np.flatnonzero(np.append(True, changes))
    is_scattered = len(np.unique(keys[runs])) < len(runs)
    if is_scattered and steps is None and np.median(np.diff(runs, append=len(keys))) > 2:
        raw.notes.append(
            f"Values of {raw.origin.label(('episode',))} come back after whole blocks of other rows, as "
            "where files were joined, so each block counts as an episode. A step column would join them."
        )
    elif is_scattered or (steps is not None and (~changes & (steps[1:] < steps[:-1])).any()):
        order = np.lexsort((_by_first_row(keys),) if steps is None else (steps, _by_first_row(keys)))
        _reorder(raw, order)
        keys, episodes, steps = keys[order], episodes[order], None if steps is None else steps[order]
        changes = keys[1:] != keys[:-1]
        if steps is None:
            raw.notes.append(
                "The rows of different episodes were mixed, and have been grouped in file order."
            )
    resolve_markers(raw)
    starts = _with_marked_ends(raw, np.flatnonzero(np.append(True, changes)))
    _name_episodes(raw, starts, episodes, names)
    if steps is not None and len(gaps := _gaps(raw, steps, changes)):
        _name_episodes(raw, np.union1d(starts, gaps), episodes, names)


def _by_first_row(labels: np.ndarray) -> np.ndarray:
    """For each row, the first row that has its label."""
    _, firsts, codes = np.unique(labels, return_index=True, return_inverse=True)
    return firsts[codes]


def _with_marked_ends(raw: RawSteps, starts: np.ndarray) -> np.ndarray:
    return starts if raw.ends is None else np.union1d(starts, np.flatnonzero(raw.ends[:-1]) + 1)


def _one_for_each_row(raw: RawSteps, role: str, values: np.ndarray | None) -> np.ndarray | None:
    if values is None:
        return None
    origin, count = raw.origin, len(raw.steps["action"])
    if values.size != count:
        raise ConfigError(
            f"{origin.name}: {origin.label((role,))} must have one value for each of {count:,} steps."
        )
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        row = int(np.argmin(np.isfinite(values)))
        raise ConfigError(f"{origin.line(row)}: {origin.label((role,))} has no value.")
    return values.reshape(-1)


def _reorder(raw: RawSteps, order: np.ndarray) -> None:
    if len(next(iter(raw.obs.values()))) != len(order):
        raise ConfigError(
            f"{raw.origin.name}: its steps are out of order, and not as many as its observations."
        )
    for arrays in (raw.obs, raw.next_obs):
        for path, values in arrays.items():
            arrays[path] = values[order]
    for named in (raw.steps, raw.fields, raw.next_fields):
        for name, values in named.items():
            named[name] = values[order] if values.shape[:1] == order.shape else values
    raw.blank = None if raw.blank is None else raw.blank[order]
    raw.origin.lines = None if raw.origin.lines is None else np.asarray(raw.origin.lines)[order]


def _name_episodes(
    raw: RawSteps, starts: np.ndarray, episodes: np.ndarray, names: Sequence[Any] | None
) -> None:
    raw.starts = raw.origin.starts = starts
    codes = episodes[starts].tolist()
    raw.origin.episode_names = codes if names is None else [names[code] for code in codes]


def _gaps(raw: RawSteps, steps: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """The rows before which some are missing, if the steps otherwise count in ones."""
    advance, label = np.diff(steps), raw.origin.label(("step",))
    if (repeats := ~changes & (advance == 0)).any():
        raise ConfigError(
            f"{raw.origin.place(int(np.argmax(repeats)) + 1)}: {label} repeats the row before. If several "
            "environments were logged, name their column with columns.env=, or count them with "
            "columns.num_envs=. Otherwise remove repeated rows and give each episode its own number, or "
            "ignore the column with columns.step=null."
        )
    gaps = np.flatnonzero(~changes & (advance != 1)) + 1
    if not len(gaps) or 2 * len(gaps) > (~changes).sum():
        return gaps[:0]
    raw.notes.append(
        f"By {label}, rows are missing in {counted(len(gaps), 'place')}, where the episode was cut in two. "
        f"The first: {raw.origin.episode_and_step(int(gaps[0]))}."
    )
    return gaps
