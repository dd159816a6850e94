"""Putting rows in episode order, by their episode and step numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import ConfigError
from .log import Log
from .record import counted


def order_rows(
    log: Log, episodes: np.ndarray | None, steps: np.ndarray | None, names: Sequence[Any] | None = None
) -> None:
    """Group the rows of `log` and set its `starts`. With `names`, `episodes` holds indices into them."""
    log.require_even()
    episodes, steps = _one_for_each_row(log, "episode", episodes), _one_for_each_row(log, "step", steps)
    if episodes is None:
        # A count that starts again shows each reset. One that runs on through the file shows none.
        if steps is not None and len(restarts := np.flatnonzero(steps[1:] <= steps[:-1]) + 1):
            if len(restarts) == len(steps) - 1 and steps[0] != steps[-1]:
                raise ConfigError(f"{log.origin.name} runs backwards in time. Sort it by step.")
            log.starts = np.concatenate([[0], restarts])
            changes = (steps[1:] < steps[:-1]) | (steps[1:] == steps.min())
            log.starts = np.union1d(log.starts, _gaps(log, steps, changes))
        return
    changes = episodes[1:] != episodes[:-1]
    is_scattered = len(np.unique(episodes[np.append(True, changes)])) <= changes.sum()
    if is_scattered or (steps is not None and (~changes & (steps[1:] < steps[:-1])).any()):
        _, firsts, codes = np.unique(episodes, return_index=True, return_inverse=True)
        order = np.lexsort((firsts[codes],) if steps is None else (steps, firsts[codes]))
        _reorder(log, order)
        episodes, steps = episodes[order], None if steps is None else steps[order]
        changes = episodes[1:] != episodes[:-1]
        if steps is None:
            log.notes.append(
                "The rows of different episodes were mixed, and have been grouped in file order."
            )
    starts = np.flatnonzero(np.append(True, changes))
    _name_episodes(log, starts, episodes, names)
    if steps is not None and len(gaps := _gaps(log, steps, changes)):
        _name_episodes(log, np.union1d(starts, gaps), episodes, names)


def _one_for_each_row(log: Log, role: str, values: np.ndarray | None) -> np.ndarray | None:
    if values is None:
        return None
    origin, count = log.origin, len(log.steps["action"])
    if values.size != count:
        raise ConfigError(
            f"{origin.name}: {origin.label((role,))} must have one value for each of {count:,} steps."
        )
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        row = int(np.argmin(np.isfinite(values)))
        line = row if origin.lines is None else origin.lines[row]
        raise ConfigError(f"{origin.name}, {origin.line_word} {line}: {origin.label((role,))} has no value.")
    return values.reshape(-1)


def _reorder(log: Log, order: np.ndarray) -> None:
    if len(next(iter(log.obs.values()))) != len(order):
        raise ConfigError(
            f"{log.origin.name}: its steps are out of order, and not as many as its observations."
        )
    for arrays in (log.obs, log.next_obs):
        for path, values in arrays.items():
            arrays[path] = values[order]
    for named in (log.steps, log.fields, log.next_fields):
        for name, values in named.items():
            named[name] = values[order] if values.shape[:1] == order.shape else values
    log.blank = None if log.blank is None else log.blank[order]
    log.origin.lines = None if log.origin.lines is None else np.asarray(log.origin.lines)[order]


def _name_episodes(log: Log, starts: np.ndarray, episodes: np.ndarray, names: Sequence[Any] | None) -> None:
    log.starts = log.origin.starts = starts
    codes = episodes[starts].tolist()
    log.origin.episode_names = codes if names is None else [names[code] for code in codes]


def _gaps(log: Log, steps: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """The rows before which some are missing, if the steps otherwise count in ones."""
    advance, label = np.diff(steps), log.origin.label(("step",))
    if (repeats := ~changes & (advance == 0)).any():
        raise ConfigError(
            f"{log.origin.place(int(np.argmax(repeats)) + 1)}: {label} repeats the row before. Remove "
            "repeated rows and give each episode its own number, or ignore the column with columns.step=null."
        )
    gaps = np.flatnonzero(~changes & (advance != 1)) + 1
    if not len(gaps) or 2 * len(gaps) > (~changes).sum():
        return gaps[:0]
    log.notes.append(
        f"By {label}, rows are missing in {counted(len(gaps), 'place')}, where the episode was cut in two. "
        f"The first: {log.origin.place(int(gaps[0]))}."
    )
    return gaps
