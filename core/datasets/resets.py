"""Checking the ends that a log marks against its observations, so that no transition crosses a reset.

These functions use up the record that they are given, as those of `endings` do.
"""

import dataclasses

import numpy as np

from ..errors import ConfigError
from .endings import with_time_limit
from .motion import Motion, period_of_large_steps
from .record import Record, counted
from .unused_marks import (
    TRUST,
    other_steps,
    refuse_disorder,
    refuse_hidden_markers,
    refuse_interleaving,
    refuse_named_markers,
    refuse_unused_endings,
)

_NEAR = 5  # rows between a misplaced mark and its reset
_LONGEST_EPISODE = 5000  # rarer jumps than one in so many steps are more likely glitches than resets


def with_true_ends(record: Record, limit: int | None) -> Record:
    """The record with its time limit marked, and with its ends where the observations show them."""
    if record.trusts_ends:
        return record if limit is None else with_time_limit(record, limit)
    if not record.has_successors:
        refuse_interleaving(record)
    motion, shows_resets = Motion(record), record.knows_resets
    # One kind of flag may be misplaced alone.
    for flags in (("terminated", "truncated"), ("terminated",), ("truncated",)):
        marks = np.any([getattr(record, flag) for flag in flags], axis=0)
        if (realigned := _realigned(record, motion, marks)) is not record:
            record = realigned
            break
    refuse_unused_endings(record)
    if _has_idle_timeouts(record) and limit is not None:
        _require_within(record, limit)
    record = record if limit is None else with_time_limit(record, limit)
    if not shows_resets:
        refuse_named_markers(record)
    if motion.is_smooth and record.has_successors:
        record = _without_reset_successors(record, motion)
    elif motion.is_smooth:
        record = _cut(record, motion, shows_resets)
    if not record.has_successors:
        refuse_disorder(record)
    if not record.knows_resets and (period := period_of_large_steps(record)):
        raise ConfigError(
            f"{record.origin.name}: the observations move unusually far every {period:,} steps. If that is a "
            f"time limit, give max_episode_steps={period}. {TRUST}"
        )
    return dataclasses.replace(record, trusts_ends=True)


def _has_idle_timeouts(record: Record) -> bool:
    """Whether only a flag could show the time limits, and it is never set, as after a careless conversion."""
    labels = record.origin.labels
    is_shown = record.has_successors or any(
        (role,) in labels for role in ("episode", "step", "first", "last")
    )
    return ("truncated",) in labels and not is_shown and not record.truncated[:-1].any()


def _require_within(record: Record, limit: int) -> None:
    if (longest := np.diff(record.episode_starts()).max()) > limit:
        advice = record.origin.if_mappable(
            "If the time-outs are missing, give columns.truncated=null to count them. "
        )
        raise ConfigError(
            f"{record.origin.name}: an episode has {longest:,} steps, although the time limit is {limit:,}, "
            f"and {record.origin.label(('truncated',))} is never set. {advice}{TRUST}"
        )


def _noted(record: Record, note: str) -> Record:
    return dataclasses.replace(record, notes=(*record.notes, f"{note} {TRUST}"))


def _is_reset(distance: float, usual: float, count: int) -> bool:
    """The fewer the episodes, the clearer the sign must be."""
    return count > 0 and distance > (2 + 6 / count) * usual


def _unbroken_ends(record: Record, is_end: np.ndarray) -> np.ndarray:
    """The ends for which the source has no final observation other than that in the following row."""
    ends = np.flatnonzero(is_end[:-1])
    finals = record.next_rows[ends]
    is_missing = finals == record.rows[ends]
    return np.asarray(ends[is_missing | _are_equal(record, finals, record.rows[ends + 1])])


def _realigned(record: Record, motion: Motion, marks: np.ndarray) -> Record:
    """Mend `marks` that all stand one row before their resets, or one row after them."""
    rows, next_rows = record.rows, record.next_rows
    is_end, ends = record.terminated | record.truncated, _unbroken_ends(record, marks)
    early, late = ends[~is_end[ends + 1]], ends[(ends > 0) & ~is_end[ends - 1]]
    usual = max(motion.distance(rows[ends], rows[ends + 1]), 1.0)
    after, before = (motion.distance(rows[each], next_rows[each]) for each in (early + 1, late - 1))
    # Some tasks begin or end each episode with a large step, which the first and last rows would show too.
    opening, closing = (motion.distance(rows[each], next_rows[each]) for each in (slice(1), slice(-2, -1)))
    jumps_after = after > max(before, 2 * opening) and _is_reset(after, usual, len(early))
    jumps_before = _is_reset(before, usual, len(late)) and (before > 2 * closing or record.terminated[-1])
    restarts = [_share_at_start(record, each) for each in (rows[late], rows[ends + 1], next_rows[early + 1])]
    if jumps_after or _are_unrewarded(record, early + 1) or (restarts[2] == 1 and restarts[1] < 0.5):
        return _without_reset_steps(record, early)
    if not record.has_successors and (jumps_before or (restarts[0] == 1 and restarts[1] < 0.9)):
        return _with_earlier_ends(record, late)
    return record


def _without_reset_steps(record: Record, ends: np.ndarray) -> Record:
    kept = np.ones(len(record.rows), bool)
    record.next_rows[ends], kept[ends + 1] = record.rows[ends + 1], False
    if record.rows[-1] == record.next_rows[-1] and (record.terminated | record.truncated)[-2]:
        record.next_rows[-2], kept[-1] = record.rows[-1], False
    return _noted(
        record.map_steps(lambda values: values[kept]),
        f"The observations reset one row after {counted(len(ends), 'marked end')}, as Gymnasium's "
        "vector environments do. Each row in between was taken for a final observation.",
    )


def _with_earlier_ends(record: Record, ends: np.ndarray) -> Record:
    for flags in (record.terminated, record.truncated):
        flags[0] = False  # the first episode has its mark too
        flags[ends - 1], flags[ends] = flags[ends], False
    record.next_rows[0] = record.rows[1]
    record.next_rows[ends - 1], record.next_rows[ends] = record.rows[ends - 1], record.rows[ends + 1]
    return _noted(
        record,
        f"The observations reset one row before {counted(len(ends), 'marked end')}, so these marks stand "
        "in each episode's first row, as in CleanRL's buffers. They were moved up.",
    )


def _are_equal(record: Record, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    equal = [(each[rows] == each[others]).all(tuple(range(1, each.ndim))) for each in record.states.values()]
    return np.asarray(np.all(equal, axis=0))


def _share_at_start(record: Record, rows: np.ndarray) -> float:
    """The share of `rows` with the log's first observation, to which many tasks always reset."""
    return float(_are_equal(record, rows[:256], record.rows[:1]).mean()) if len(rows) >= 8 else 0.0


def _are_unrewarded(record: Record, steps: np.ndarray) -> bool:
    """A step that only resets has reward 0. That stands out where others, and the log's first, do not."""
    reward = record.reward
    if reward is None or len(steps) < 3 or reward[steps].any() or reward[0] == 0:
        return False
    return bool(np.count_nonzero(reward) > 0.9 * (len(reward) - 2 * len(steps)) > len(steps))


def _without_reset_successors(record: Record, motion: Motion) -> Record:
    """An environment that resets itself returns the next episode's first observation from the last step."""
    ends = _unbroken_ends(record, record.truncated)
    ends = ends[record.next_rows[ends] != record.rows[ends]]
    earlier = ends[ends > 0] - 1
    usual = max(motion.distance(record.rows[earlier], record.next_rows[earlier]), 1.0)
    if not _is_reset(motion.distance(record.rows[ends], record.next_rows[ends]), usual, len(ends)):
        return record
    if record.truncated[-1] and motion.distance(record.rows[-1:], record.next_rows[-1:]) > 2 * usual:
        ends = np.append(ends, len(record.rows) - 1)
    record.next_rows[ends] = record.rows[ends]
    return _noted(
        record, f"In {counted(len(ends), 'truncated episode')}, the last next observation is a reset's."
    )


def _cut(record: Record, motion: Motion, shows_resets: bool) -> Record:
    """End the episodes at jumps that are resets beyond doubt, and refuse where they may be."""
    jumps = motion.jumps(record)
    if not len(jumps):
        return record
    where = f"in {counted(len(jumps), 'place')} that nothing marks as an end"
    first = record.origin.episode_and_step(int(record.rows[jumps[0]]))
    refuse_hidden_markers(record, jumps)
    starts = record.episode_starts()
    ends = starts[1:-1] - 1
    ends_are_resets = motion.distance(record.rows[ends], record.rows[ends + 1]) > 2
    nearest = np.searchsorted(starts, jumps, "right")
    ages = jumps + 1 - starts[nearest - 1]
    is_near = np.minimum(ages, starts[nearest] - jumps - 1) <= _NEAR
    if (not shows_resets or _has_idle_timeouts(record)) and (period := _period(record, jumps, ages)):
        unmarked = dataclasses.replace(record, knows_limits=False, knows_resets=False)
        note = f"The observations jump every {period:,} steps, which counts as a time limit."
        return _noted(with_time_limit(unmarked, period), note)
    gaps = np.diff(jumps)
    is_regular = 2 < len(jumps) <= len(ends) + 1 and not (gaps % gaps.min()).any()
    follows_marks = is_near.all() and 2 * len(jumps) >= len(ends)
    if not ends_are_resets and len(ends) and (follows_marks or is_regular):
        record.truncated[jumps], record.next_rows[jumps] = True, record.rows[jumps]
        return _noted(record, f"The observations jump {where}, but not at the marks. Each counts as a reset.")
    if not shows_resets and len(jumps) * _LONGEST_EPISODE > len(record.rows):
        advice = record.origin.if_mappable(
            "name the column that shows them with columns.episode= or columns.done=, or "
        )
        raise ConfigError(
            f"{record.origin.name}, {first}: the observations jump {where}, first here. If these are resets, "
            f"{advice}give the time limit as max_episode_steps=. If the task itself jumps, give "
            "columns.trust_ends=true."
        )
    note = f"The observations jump {where}. Is each a part of the task, and no reset? The first: {first}."
    return dataclasses.replace(record, notes=(*record.notes, note))


def _period(record: Record, jumps: np.ndarray, ages: np.ndarray) -> int | None:
    """The time limit that explains the `jumps`, which come after `ages` steps of their episodes."""
    period = int(np.gcd.reduce(ages))
    expected = int(((np.diff(record.episode_starts()) - 1) // period).sum())
    # Some resets land near the last state and are missed, but a few jumps may share a factor by chance.
    is_periodic = 1 < len(jumps) == expected or len(jumps) >= max(5, expected / 3)
    # Jumps that come with an action of their own, as when a shop restocks, may well be the task's.
    actions = record.action.reshape(len(record.action), -1)
    is_chosen = (actions[jumps].min(0) > actions[other_steps(record, jumps)].max(0)).any()
    return period if period > 2 and is_periodic and not is_chosen else None
