"""Checking the ends that a log marks against its observations, so that no transition crosses a reset.

These functions use up the record that they are given, as those of `endings` do.
"""

import dataclasses
import re

import numpy as np

from ..errors import ConfigError
from .endings import with_time_limit
from .motion import Motion, interleaved_environments
from .names import as_key
from .record import Record, counted

_TRUST = "To go by the file's own marks alone, give columns.trust_ends=true."
_ENDING_WORDS = re.compile(
    r"(^|_)(dones?|term|terminal|terminated|termination|trunc|truncated|truncation|timeout|time_?limit|reset|"
    r"game_?over|finished|ended|eoe|episode|ep|first|last|is_start|is_end|start$|end$)(_|$)"
)
_NEAR = 5  # rows between a misplaced mark and its reset
_LONGEST_EPISODE = 5000  # rarer jumps than one in so many steps are more likely glitches than resets


def with_true_ends(record: Record, limit: int | None) -> Record:
    """The record with its time limit marked, and with its ends where the observations show them."""
    if record.trusts_ends:
        return record if limit is None else with_time_limit(record, limit)
    if not record.has_successors:
        _refuse_interleaving(record)
    motion, shows_resets = Motion(record), record.knows_resets
    # One kind of flag may be misplaced alone.
    for flags in (("terminated", "truncated"), ("terminated",), ("truncated",)):
        marks = np.any([getattr(record, flag) for flag in flags], axis=0)
        if (realigned := _realigned(record, motion, marks)) is not record:
            record = realigned
            break
    record = record if limit is None else with_time_limit(record, limit)
    if not shows_resets:
        _refuse_named_markers(record)
    if motion.is_smooth and record.has_successors:
        record = _without_reset_successors(record, motion)
    elif motion.is_smooth:
        record = _cut(record, motion, shows_resets)
    return dataclasses.replace(record, trusts_ends=True)


def _noted(record: Record, note: str) -> Record:
    return dataclasses.replace(record, notes=(*record.notes, f"{note} {_TRUST}"))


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
    """A step that only resets pays 0. That stands out where others pay, the log's first among them."""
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
    first = record.origin.place(int(record.rows[jumps[0]]))
    _refuse_hidden_markers(record, jumps)
    starts = record.episode_starts()
    ends = starts[1:-1] - 1
    ends_are_resets = motion.distance(record.rows[ends], record.rows[ends + 1]) > 2
    nearest = np.searchsorted(starts, jumps, "right")
    ages = jumps + 1 - starts[nearest - 1]
    is_near = np.minimum(ages, starts[nearest] - jumps - 1) <= _NEAR
    if not shows_resets and (period := _period(record, jumps, ages)):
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
        raise ConfigError(
            f"{first}: the observations jump {where}, first here. If these are resets, name the column "
            "that shows them with columns.episode= or columns.done=, or give the time limit as "
            "max_episode_steps=. If the task itself jumps, give columns.trust_ends=true."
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
    is_chosen = (actions[jumps].min(0) > actions[_other_steps(record, jumps)].max(0)).any()
    return period if period > 2 and is_periodic and not is_chosen else None


def _other_steps(record: Record, jumps: np.ndarray) -> np.ndarray:
    """Whether each transition has a successor, and reaches it without a jump."""
    others: np.ndarray = record.rows != record.next_rows
    others[jumps] = False
    return others


def _scalar_fields(record: Record) -> dict[str, np.ndarray]:
    return {name: each.reshape(-1) for name, each in record.fields.items() if each.size == len(each)}


def _marker_error(record: Record, name: str, problem: str, roles: tuple[str, ...]) -> ConfigError:
    meanings = {
        "terminated": "it marks terminations",
        "truncated": "it marks time limits",
        "done": "it marks both",
        "not_done": "it is 0 at terminations",
        "first": "it marks first steps",
        "episode": "it labels episodes",
        "step": "it counts steps",
    }
    label = record.origin.labels.get(("fields", name), name)
    names = [label] if isinstance(label, str) else label
    choices = ", ".join(f"{as_key(role, names)} if {meanings[role]}" for role in roles)
    return ConfigError(f"{record.origin.name}: {names[0]} {problem}. Give {choices}. {_TRUST}")


def _refuse_named_markers(record: Record) -> None:
    """A flag that is named like an ending, and is set in the middle of episodes."""
    is_end = record.terminated | record.truncated
    for name, field in _scalar_fields(record).items():
        if _ENDING_WORDS.search(name) and np.isin(values := field[record.rows], (0, 1)).all():
            is_inverted = values.mean() > 0.5
            is_set = values != is_inverted
            if (is_set & ~is_end).any() and (is_set & ~np.roll(is_end, 1)).any():
                roles = ("not_done",) if is_inverted else ("terminated", "truncated", "done", "first")
                raise _marker_error(record, name, "looks like a mark of where episodes end", roles)


def _refuse_hidden_markers(record: Record, jumps: np.ndarray) -> None:
    """A column of any name that does something at every jump, and hardly ever in other steps."""
    others = _other_steps(record, jumps)
    for name, field in _scalar_fields(record).items() if len(jumps) > 1 else ():
        now, later = field[record.rows], field[record.next_rows]
        signs = {
            ("terminated", "truncated", "done"): (now == 1) & (later == 0),
            ("first",): (now == 0) & (later == 1),
            ("not_done",): (now == 0) & (later == 1),
            ("episode",): now != later,
            ("step",): later <= now,
        }
        is_flag = np.isin(now, (0, 1)).all()
        for roles, sign in signs.items():
            fits = roles[0] in ("episode", "step") or (
                is_flag and (now.mean() > 0.5) == (roles == ("not_done",))
            )
            if fits and sign[jumps].mean() > 0.9 and sign[others].sum() <= min(len(jumps), others.sum() / 10):
                raise _marker_error(
                    record, name, "changes just where the observations jump, as at a reset", roles
                )


def _refuse_interleaving(record: Record) -> None:
    if (count := interleaved_environments(record)) is None:
        return
    advice = f"columns.num_envs={count}"
    for name, field in _scalar_fields(record).items():
        values = field[record.rows]
        if len(set(values[:count])) == count and (values[count:] == values[:-count]).mean() > 0.9:
            advice = as_key("env", [name])
    raise ConfigError(
        f"{record.origin.name}: its rows seem to come from {count} environments in turn. If they do, give "
        f"{advice}. {_TRUST}"
    )
