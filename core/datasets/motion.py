"""How far an observation moves between two rows, measured in its usual steps."""

import numpy as np

from .record import Record

_SAMPLED_STEPS, _MOST_COLUMNS = 4096, 64
_JUMP = 5.0
_MOST_ENVS = 1024
_POOLED_STEPS, _FEWEST_RESETS = 30_000, 8
_SHORTEST_PERIOD = 25  # shorter ones are likelier the hours of a day, or a gait


class Motion:
    """It reads the columns that change little in a step, since only those can show a reset."""

    def __init__(self, record: Record) -> None:
        vectors = [values.reshape(len(values), -1) for values in record.states.values() if values.ndim < 3]
        self._parts = [(each, slice(None, None, 1 + each.shape[1] // _MOST_COLUMNS)) for each in vectors]
        self._smooth: np.ndarray | slice = slice(None)
        self.usual_step = self.usual_gap = np.zeros(0)
        generator, steps = np.random.default_rng(0), np.flatnonzero(record.rows != record.next_rows)
        if not vectors or len(steps) < 4:
            return
        steps = generator.choice(steps, min(len(steps), _SAMPLED_STEPS), replace=False)
        changes = self.changes(record.rows[steps], record.next_rows[steps])
        usual_step = np.array(
            [
                np.quantile(each[each > 0], 0.65, method="lower") if each.any() else np.inf
                for each in changes.T
            ]
        )
        # Between two rows that are drawn at random.
        usual_gap = self.changes(*generator.choice(record.rows, (2, _SAMPLED_STEPS))).mean(0)
        # In a few rows, even noise can look somewhat smooth.
        self._smooth = usual_step < usual_gap * (0.6 if len(steps) > 100 else 0.3)
        self.usual_step, self.usual_gap = usual_step[self._smooth], usual_gap[self._smooth]

    @property
    def is_smooth(self) -> bool:
        return len(self.usual_step) > 0

    def changes(self, rows: np.ndarray, later: np.ndarray) -> np.ndarray:
        """The size of each column's change from `rows` to `later`: shape (rows, columns)."""
        parts = [
            np.subtract(each.take(later, 0)[:, columns], each.take(rows, 0)[:, columns], dtype=float)
            for each, columns in self._parts
        ]
        return np.abs(np.hstack(parts)[:, self._smooth])

    def distance(self, rows: np.ndarray, later: np.ndarray) -> float:
        """How many usual steps typically lie between `rows` and `later`."""
        if not self.is_smooth or not len(rows):
            return 0.0
        changes = self.changes(rows[:_SAMPLED_STEPS], later[:_SAMPLED_STEPS]) / self.usual_step
        return float(np.median(changes.mean(1)))

    def jumps(self, record: Record) -> np.ndarray:
        """The transitions in which most columns leap at once, far beyond the steps before and after.

        A bounce or an angle that wraps around moves some columns only, and a fast stretch lasts.
        """
        least = np.maximum(_JUMP * self.usual_step, np.minimum(self.usual_gap / 4, 50 * self.usual_step))
        found = []
        for start in range(0, len(record.rows), _SAMPLED_STEPS):
            part = slice(start, start + _SAMPLED_STEPS)
            is_far = self.changes(record.rows[part], record.next_rows[part]) > least
            found.append(start + np.flatnonzero(2 * is_far.sum(1) > len(least)))
        steps = np.concatenate(found)
        nearby = (np.clip(steps + offset, 0, len(record.rows) - 1) for offset in (-1, 0, 1))
        before, own, after = (self.changes(record.rows[each], record.next_rows[each]) for each in nearby)
        is_sudden = (own > least) & (own > _JUMP * np.maximum(before, after))
        return steps[2 * is_sudden.sum(1) > len(least)]


def period_of_large_steps(record: Record) -> int | None:
    """The time limit, if the steps at its multiples are large together, though none need stand out alone."""
    steps = np.flatnonzero(record.rows != record.next_rows)[:_POOLED_STEPS]
    vectors = [each.reshape(len(each), -1)[:, :16] for each in record.states.values() if each.ndim < 3]
    if not vectors or len(steps) < _FEWEST_RESETS * _SHORTEST_PERIOD:
        return None
    now, later = (
        np.hstack([each[rows[steps]] for each in vectors], dtype=float)
        for rows in (record.rows, record.next_rows)
    )
    changes = np.abs(later - now)[:, (later != now).any(0)]
    if not changes.size:
        return None
    large = (changes > np.quantile(changes, 0.8, axis=0)).mean(1)
    starts = record.episode_starts()
    ages = steps + 1 - starts[np.searchsorted(starts, steps, "right") - 1]
    sums, counts = np.bincount(ages, large), np.bincount(ages)
    # So many standard errors are no chance, however many periods are tried.
    best, strongest = None, 6 * large.std()
    for period in range(2, min(len(counts), len(steps) // _FEWEST_RESETS + 1)):
        if (count := counts[period::period].sum()) < _FEWEST_RESETS:
            continue
        # A daily cycle is fast at the same time each day too, but in the steps around it as well.
        before, own, after = (
            sums[age::period].sum() / max(counts[age::period].sum(), 1)
            for age in range(period - 1, period + 2)
        )
        if (excess := own - max(before, after)) > 0.5 and excess * count**0.5 > strongest:
            best, strongest = period, excess * count**0.5
    return best if best and best >= _SHORTEST_PERIOD else None


def interleaved_environments(record: Record) -> int | None:
    """How many environments seem to take turns in the rows, if several do."""
    is_end = record.terminated | record.truncated
    # Environments that started together reach their time limits in neighbouring rows.
    edges = np.flatnonzero(np.diff(is_end[:-1], prepend=False, append=False))
    runs = np.diff(edges)[::2][:-1]
    if len(runs) > 2 and runs.min() == runs.max() > 1 and np.diff(edges)[1::2].min() > 2 * runs[0]:
        return int(runs[0])
    rows = record.rows[: 4 * _MOST_ENVS]
    vectors = [each[rows].reshape(len(rows), -1)[:, :16] for each in record.states.values() if each.ndim < 3]
    if not vectors or len(rows) < 8:
        return None
    table = np.hstack(vectors, dtype=float)
    table = table[:, np.ptp(table, axis=0) > 0][:, :16]
    table /= table.std(0)

    def distances(index: np.ndarray, stride: int | np.ndarray) -> np.ndarray:
        return np.asarray(np.median(np.abs(table[index + stride] - table[index]), axis=-2))

    longest = min(_MOST_ENVS, len(rows) // 3, int(np.diff(record.episode_starts()).max()))
    sampled = np.random.default_rng(0).permutation(len(rows) - longest)[:128]
    by_stride = distances(sampled, np.arange(1, longest + 1)[:, None])
    # A column that comes back exactly, such as a weekday, says nothing about that stride.
    is_telling = by_stride > 0
    neighbours = (by_stride[0] * is_telling).sum(1)
    is_nearer = (by_stride.sum(1) < 0.35 * neighbours) & (neighbours > 0.15 * is_telling.sum(1))
    if not is_nearer.any():
        return None
    count = int(np.argmax(is_nearer)) + 1
    # A gait repeats itself too, but not beyond its episode's end. Other environments carry on there.
    ended = np.cumsum(is_end[: len(rows)])
    passing = np.flatnonzero((ended[count - 1 : -1] > ended[:-count]) & ~is_end[: len(rows) - count])
    return None if len(passing) and distances(passing, count).sum() > 0.5 * neighbours[count - 1] else count
