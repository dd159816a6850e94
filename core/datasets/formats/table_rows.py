"""The rows of a table that are no steps: blanks, comments, repeated headers and totals."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import ConfigError
from ..raw_steps import RawSteps
from .cells import is_text, text_bytes
from .table_columns import ColumnRoles

_SPREADSHEET_ERROR = r"^#(N/A|[A-Z/0]+[!?])$"
_NUMERIC = r"(?i)^[\s\[]*([-+−.,]*\d|(true|false|nan)\s*$)"
_TOTAL = r"(?i)^\s*(\S+ )*(sub-?)?totals?:?\s*$"
_STATISTIC = r"(?i)^\s*(sum|mean|average|avg|median|min|max|std|count|overall|all|summe|gesamt):?\s*$"


class RowFilter:
    def __init__(self, header: Sequence[str], roles: ColumnRoles, *, is_text_file: bool) -> None:
        self._header, self._is_text_file = header, is_text_file
        parts = {key: each for key, each in roles.parts.items() if key[0] not in ("fields", "next_fields")}
        self._first_obs = next(each[0] for key, each in parts.items() if key[0] == "obs")
        self._needed = [self._first_obs, *(index for each in parts.values() for index in each)]
        numeric = (index for key, each in parts.items() if key[0] not in ("episode", "env") for index in each)
        self._begins_with_number = 0 in numeric

    def dropped(self, columns: Sequence[Any]) -> np.ndarray:
        dropped = self._blank(columns)
        if _has_words(columns[0]):
            first = columns[0].fill_null("")
            dropped |= self._summaries(first)
            if self._is_text_file:
                dropped |= self._comments(first, columns[self._first_obs])
        return dropped

    def _blank(self, columns: Sequence[Any]) -> np.ndarray:
        """Empty rows, and headers that are repeated where files were joined."""
        observed = columns[self._first_obs]
        if not observed.null_count and not _has_words(observed):
            return np.zeros(len(observed), bool)
        blank = np.ones(len(observed), bool)
        for index in self._needed:
            cells = columns[index]
            if is_text(cells.type):
                nothing = pa.array(["", self._header[index]], cells.type)
                blank &= np.asarray(pc.is_in(pc.ascii_trim_whitespace(cells).fill_null(""), nothing))
            else:
                blank &= np.asarray(cells.is_null())
            if not blank.any():
                break
        return blank

    def _comments(self, first: Any, observations: Any) -> np.ndarray:
        """A `#` begins a comment, unless it begins a label such as `#12` in a row that has its numbers."""
        comments = np.asarray(pc.starts_with(first, "#"))
        if not comments.any():
            return comments
        comments = comments & ~_matches(first, _SPREADSHEET_ERROR)
        if self._begins_with_number:
            return comments
        bare = pc.ascii_trim_whitespace(pc.ascii_ltrim(first, "#"))
        is_struck_out = np.asarray(pc.is_in(bare, pc.ascii_trim_whitespace(first.filter(~comments))))
        return np.asarray(comments & (is_struck_out | ~_matches(observations.fill_null("0"), _NUMERIC)))

    @staticmethod
    def _summaries(first: Any) -> np.ndarray:
        """A label that many rows share, such as a policy named `mean`, makes no summary."""
        encoded = first.dictionary_encode()
        codes = encoded.indices.to_numpy()
        is_summary = _matches(encoded.dictionary, _TOTAL) | _matches(encoded.dictionary, _STATISTIC)
        if not is_summary.any():
            return np.zeros(len(codes), bool)
        is_alone = np.bincount(codes) == 1
        is_repeated = np.bincount(codes[1:][codes[1:] == codes[:-1]], minlength=len(is_alone)) > 0
        is_total = _matches(encoded.dictionary, _TOTAL) & ~is_repeated
        return np.asarray((is_total | (is_summary & is_alone))[codes])


def _has_words(cells: Any) -> bool:
    """One look at a column's bytes shows that it has only numbers, as most do."""
    return is_text(cells.type) and bool(text_bytes(cells).translate(None, b"0123456789.,+-e"))


def _matches(cells: Any, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, pattern))


@np.errstate(invalid="ignore")  # values that are not finite are refused later, with their place
def refuse_summary_row(raw: RawSteps, episodes: np.ndarray | None, names: Sequence[str]) -> None:
    """A last row that sums up the others, under a label that we do not know or under none."""
    columns = [each.reshape(len(each), -1) for each in raw.obs.values() if each.ndim < 3]
    if not columns or len(columns[0]) < 6:
        return
    is_sum = any(all(fits(values) for values in columns) for fits in (_sums_up, _averages))
    is_odd = episodes is not None and len(names) > 2 and np.count_nonzero(episodes == episodes[-1]) == 1
    is_odd = is_odd and all(re.search(r"\d", name) for name in names[:-1]) and not re.search(r"\d", names[-1])
    if is_sum or is_odd:
        raise ConfigError(
            f"{raw.origin.line(len(columns[0]) - 1)}, the last, looks like a summary of the others rather "
            "than a step. Delete it."
        )


def _sums_up(values: np.ndarray) -> bool:
    first = values[:-1, :1].sum(dtype=float)
    if not np.isclose(values[-1, 0], first, rtol=1e-4, atol=0) or np.count_nonzero(values[:-1, 0]) < 5:
        return False
    return abs(first) > np.abs(values[:-1, 0]).max() * 2 * (values.shape[1] == 1) and np.allclose(
        values[-1], values[:-1].sum(0, dtype=float), rtol=1e-4, atol=0
    )


def _averages(values: np.ndarray) -> bool:
    """A process that has settled is near its mean too, but not to a small part of its standard deviation."""
    new_values = 0
    for column in values.T[:64]:  # one at a time, since a copy in float64 would double the table
        others = column[:-1].astype(float)
        mean = others.mean()
        rounding = 1e-14 * abs(mean)  # of a constant column's mean
        if not abs(column[-1] - mean) <= 1e-4 * others.std() + rounding:
            return False
        new_values += bool((column[-1] != others).all())
    return new_values > 1
