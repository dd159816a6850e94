"""Episode ends that a source leaves unsaid: time limits, and last steps without a successor."""

import dataclasses

import numpy as np

from ..errors import ConfigError
from .record import Record, counted


def with_time_limit(record: Record, limit: int) -> Record:
    """Mark the time limit where the source could not. A source that did is believed."""
    if record.knows_limits:
        return record
    terminated, truncated, next_rows = record.terminated.copy(), record.truncated.copy(), record.next_rows
    starts = record.episode_starts()
    if record.knows_resets:
        ends = starts[1:][np.diff(starts) == limit] - 1
    else:
        spans = np.column_stack([starts[:-1], starts[1:]])[np.diff(starts) >= limit]
        ends = np.array([end for start, stop in spans for end in range(start + limit - 1, stop, limit)], int)
        next_rows = next_rows.copy()
        next_rows[ends] = record.rows[ends]
    terminated[ends], truncated[ends] = False, True
    return dataclasses.replace(
        record,
        terminated=terminated,
        truncated=truncated,
        next_rows=next_rows,
        knows_limits=True,
        knows_resets=True,
    )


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
    truncated, keep = record.truncated.copy(), ~dead
    truncated[:-1] |= dead[1:] & ~record.terminated[:-1]
    note = (
        f"Dropped the last step of {counted(dead.sum(), 'episode')} that did not terminate, "
        "because the observation that followed it is missing."
    )
    return dataclasses.replace(
        record,
        rows=record.rows[keep],
        next_rows=record.next_rows[keep],
        action=record.action[keep],
        reward=None if record.reward is None else record.reward[keep],
        terminated=record.terminated[keep],
        truncated=truncated[keep],
        notes=(*record.notes, note),
    )
