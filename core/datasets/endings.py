"""Episode ends that a source leaves unsaid: time limits, and last steps without a successor.

Both functions use up the record that they are given: they work in its arrays, to save a copy of each.
"""

import dataclasses

import numpy as np

from ..errors import ConfigError
from .record import Record, chunks, counted


def with_time_limit(record: Record, limit: int) -> Record:
    """Mark the time limit where the source could not. A source that did is believed."""
    starts = record.episode_starts()
    if record.knows_limits:
        return dataclasses.replace(record, notes=(*record.notes, *_doubts(record, starts, limit)))
    if record.knows_resets:
        ends = starts[1:][np.diff(starts) == limit] - 1
    else:
        spans = np.column_stack([starts[:-1], starts[1:]])[np.diff(starts) >= limit]
        ends = np.array([end for start, stop in spans for end in range(start + limit - 1, stop, limit)], int)
        record.next_rows[ends] = record.rows[ends]
    record.terminated[ends], record.truncated[ends] = False, True
    return dataclasses.replace(record, knows_limits=True, knows_resets=True)


def _doubts(record: Record, starts: np.ndarray, limit: int) -> list[str]:
    lengths, doubts = np.diff(starts), []
    if lengths.max() > limit:
        doubts.append(
            f"An episode has {lengths.max():,} steps, although the time limit is {limit:,}."
            + record.origin.if_mappable(
                " If the file's time-outs are missing, ignore them with columns.truncated=null."
            )
        )
    at_limit = record.terminated[starts[1:] - 1][lengths == limit]
    if len(at_limit) > 1 and at_limit.all():
        doubts.append(
            "Every episode that reaches the time limit counts as terminated."
            + record.origin.if_mappable(
                " If that flag means either kind of ending, map it with columns.done=, and set "
                "columns.terminated=null."
            )
        )
    return doubts


def without_dead_ends(record: Record) -> Record:
    """Drop the steps that need a successor and have none. The step before then ends the episode."""
    dead = (record.rows == record.next_rows) & ~record.terminated
    if not dead.any():
        return record
    if dead.all():
        raise ConfigError(
            f"{record.origin.name} has no transitions: each row is an episode of its own, without a next "
            "observation. Check the episode numbers and flags, or add the next observations."
        )
    record.truncated[:-1] |= dead[1:] & ~record.terminated[:-1]
    note = (
        f"Dropped the last step of {counted(dead.sum(), 'episode')} that did not terminate, "
        "because the observation that followed it is missing."
    )
    shorter = record.map_steps(lambda values: _close_up(values, dead))
    return dataclasses.replace(shorter, notes=(*record.notes, note))


def _close_up(values: np.ndarray, dead: np.ndarray) -> np.ndarray:
    count = 0
    for part in chunks(values):
        kept = values[part][~dead[part]]
        values[count : count + len(kept)] = kept
        count += len(kept)
    return values[:count]
