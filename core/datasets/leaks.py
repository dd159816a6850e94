"""Finding parts of an observation that give the next observation away, whatever they are called."""

import math
from collections.abc import Mapping

import numpy as np

from ..errors import ConfigError
from .names import as_key, normal
from .raw_steps import RawSteps, last_rows
from .record import listed

_SAMPLED_ROWS, _COMPARED_ROWS = 1024, 32
_MOST_COLUMNS = 1500  # wider observations are images, and each column is compared with every other
_CHANGES = frozenset({"delta", "diff", "change", "increment"})
_HISTORY = frozenset(
    {"prev", "previous", "last", "lag", "lagged", "past", "history", "hist", "tm1", "delayed"}
)


@np.errstate(invalid="ignore")  # values that are not finite are refused later, with their place
def shifted_pairs(raw: RawSteps, named: Mapping[str, np.ndarray]) -> dict[str, str]:
    """For each of the `named` arrays that holds what another will hold one row later, that other's name."""
    named = {name: values for name, values in named.items() if math.prod(values.shape[1:]) <= _MOST_COLUMNS}
    owners = [name for name, values in named.items() for _ in range(math.prod(values.shape[1:]))]
    last = last_rows(raw)
    rows = np.flatnonzero(~last)
    if len(named) < 2 or len(owners) > _MOST_COLUMNS or not len(rows):
        return {}

    def table(index: np.ndarray) -> np.ndarray:
        return np.hstack([values[index].reshape(len(index), -1) for values in named.values()], dtype=float)

    rows = np.random.default_rng(0).choice(rows, min(len(rows), _SAMPLED_ROWS), replace=False)
    now, later, first = table(rows), table(rows + 1), table(np.flatnonzero(np.roll(last, 1))[:_SAMPLED_ROWS])
    pairs = {}
    for lag, name in enumerate(owners):
        for lead in _leads(now, later[:, lag], later[:, lag] - now[:, lag]):
            # A stack of frames begins each episode with zeros, or with copies of the first frame.
            is_padded = (first[:, lag] == first[:, lead]).all() or not first[:, lag].any()
            is_stack = is_padded and _words(name) == _words(owners[lead]) and len(first) > 1
            if owners[lead] != name and not is_stack:
                pairs[owners[lead]] = name
    return pairs


def _leads(now: np.ndarray, later: np.ndarray, change: np.ndarray) -> list[int]:
    """The columns of `now` that foretell `later`, up to rounding, where it changes and where it stays."""
    moving, still = (np.flatnonzero(each)[:_COMPARED_ROWS] for each in (np.abs(change) > 0, change == 0))
    # Flags and one-hot codes agree by chance far more easily than real numbers.
    if len(moving) < (3 if len(np.unique(later[moving])) > 2 else 12):
        return []
    tolerance, agrees = 0.01 * np.median(np.abs(change[moving])), np.ones(now.shape[1], bool)
    for rows in (moving, still) if len(still) else (moving,):
        agrees &= (np.abs(now[rows] - later[rows, None]) <= tolerance).mean(0) >= 0.9
    return [int(column) for column in np.flatnonzero(agrees)]


def _words(name: str) -> set[str]:
    return {word.rstrip("0123456789") for word in normal(name).split("_")} - {""}


def refuse_leaks(raw: RawSteps, observed: Mapping[str, np.ndarray]) -> None:
    """`observed` has the parts of the observation by the source's names, with a row for each step."""
    _refuse_coming_changes(raw, observed)
    pairs = {
        lead: lag
        for lead, lag in shifted_pairs(raw, observed).items()
        if _HISTORY.isdisjoint(_words(lag)) and not _is_one_hot_cycle(observed, lead, lag)
    }
    if not pairs:
        return
    (lead, lag), kept = next(iter(pairs.items())), [name for name in observed if name not in pairs]
    following = {earlier: name for name, earlier in pairs.items()}
    advice = as_key("obs", kept) if kept else "columns.obs=[...]"
    if kept and following.keys() == set(kept):
        advice += " " + as_key("next_obs", [following[name] for name in kept])
    raise ConfigError(
        f"{raw.origin.name}: {lead} always holds what {lag} holds one row later, so the observation may "
        f"contain the next state ({listed(list(pairs))}). If it does, give {advice}. If all of it was known "
        f"when the action was chosen, give {as_key('obs', list(observed))}."
    )


@np.errstate(invalid="ignore")
def _refuse_coming_changes(raw: RawSteps, observed: Mapping[str, np.ndarray]) -> None:
    """The targets of a dynamics model. The name must agree, since a velocity may rightly foretell a move."""
    columns = {name: values for name, values in observed.items() if values.ndim == 1}
    suspects = [name for name in columns if _CHANGES & _words(name)]
    if not suspects:
        return
    rows = np.flatnonzero(~last_rows(raw))[:_SAMPLED_ROWS]
    now = np.column_stack([columns[name][rows] for name in suspects]).astype(float)
    changes = (values[rows + 1].astype(float) - values[rows] for values in columns.values())
    if leaks := sorted({suspects[lead] for change in changes for lead in _leads(now, change, change)}):
        kept = [name for name in observed if name not in leaks]
        raise ConfigError(
            f"{raw.origin.name}: {listed(leaks)} tell how the observation is about to change, and so give "
            f"the next state away. Give {as_key('obs', kept)}. If that was known when the action was chosen, "
            f"give {as_key('obs', list(observed))}."
        )


def _is_one_hot_cycle(observed: Mapping[str, np.ndarray], lead: str, lag: str) -> bool:
    """The code of a weekday or a phase moves on by one column in each step."""
    values = [observed[name][:_SAMPLED_ROWS] for name in (lead, lag)]
    is_code = all(each.ndim == 1 and np.isin(each, (0, 1)).all() for each in values)
    return is_code and not np.logical_and(*values).any()
