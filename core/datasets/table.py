"""Gathering a table, one batch of rows at a time, so that only its numbers are ever held whole."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import ConfigError
from ..spaces import observation_leaves
from ..tree import Path
from .cells import BadCell, Cells, is_text, text_at
from .growing import Columns
from .guards import first_row
from .log import FLAGS, Log
from .ordering import order_rows
from .record import Origin
from .table_layout import Layout

_OPTIONAL = ("fields", "next_fields")


class Table:
    def __init__(
        self,
        origin: Origin,
        header: Sequence[str],
        layout: Layout,
        observations: gym.Space[Any] | None,
        actions: gym.Space[Any] | None,
    ) -> None:
        self.origin, self._header = origin, [name.strip() for name in header]
        self._parts, self._notes = dict(layout.parts), list(layout.notes)
        self._needed = [
            index for key, each in self._parts.items() if key[0] not in _OPTIONAL for index in each
        ]
        self._first_obs = next(each[0] for key, each in self._parts.items() if key[0] == "obs")
        self._precision = {"obs": _precision(observations), "action": _precision(actions), "step": np.float64}
        self._precision["next_obs"] = self._precision["obs"]
        self._cells, self._columns = Cells(), Columns()
        self._episodes: dict[str, int] = {}

    def add(self, columns: Sequence[Any], lines: np.ndarray) -> None:
        """`columns` has an Arrow array for each name of the header, and `lines` the number of each row."""
        if (empty := self._empty_rows(columns)) is not None:
            columns, lines = [cells.filter(~empty) for cells in columns], lines[~empty]
        if not len(lines):
            return
        for key, indices in list(self._parts.items()):
            blocks: list[np.ndarray] = []
            try:
                for index in indices:
                    blocks.append(self._read(key, columns[index], index))
                self._append(key, blocks)
            except BadCell as bad:
                name = self._header[indices[min(len(blocks), len(indices) - 1)]]
                problem = f"{self._place(columns, lines, bad.row)}: {name} {bad.problem}"
                if key[0] not in _OPTIONAL:
                    raise ConfigError(problem) from None
                if bad.row or key in self._columns:  # otherwise it is simply a column of text
                    self._notes.append(f"{problem} The column was left out.")
                del self._parts[key]
                self._columns.pop(key, None)
        self._columns.append(("line",), lines)

    def log(self) -> Log:
        origin, columns = self.origin, self._columns
        pa.default_memory_pool().release_unused()
        if ("line",) not in columns:
            raise ConfigError(f"{origin.name} has no transitions: there are no rows below its header.")
        if doubt := self._cells.doubt:
            raise ConfigError(
                f"{origin.name}: {self._header[doubt[0]]} has {doubt[1]!r}, and no number shows whether "
                "the comma is a decimal mark or separates thousands. Write decimals with a point, "
                "and no separators."
            )
        for key, indices in self._parts.items():
            names = [self._header[index] for index in indices]
            is_flat = math.prod(columns[key].shape) == len(names)
            origin.labels[key] = names if is_flat else ", ".join(names)
        lines = columns["line",].array()
        is_unbroken = lines[-1] - lines[0] + 1 == len(lines)
        origin.lines = range(lines[0], lines[-1] + 1) if is_unbroken else lines
        steps = {name: columns[name,].array() for name in ("action", "reward", *FLAGS) if (name,) in columns}
        blank = np.isnan(steps["action"]).reshape(len(lines), -1).all(1)
        if "reward" in steps and steps["reward"].ndim == 1:
            blank &= np.isnan(steps["reward"])
        fields = [
            {str(path[0]): values for path, values in columns.under(root).items()} for root in _OPTIONAL
        ]
        log = Log(
            origin=origin,
            obs=columns.under("obs"),
            next_obs=columns.under("next_obs"),
            steps=steps,
            fields=fields[0],
            next_fields=fields[1],
            blank=blank,
            notes=self._notes,
        )
        order_rows(log, columns.under("episode").get(()), columns.under("step").get(()), list(self._episodes))
        log.whole_actions = (
            first_row(steps["action"], lambda each: ~(np.isnan(each) | _is_whole(each))) is None
        )
        return log

    def _read(self, key: Path, cells: Any, index: int) -> np.ndarray:
        if key != ("episode",):
            return self._cells.numbers(cells, index, decides=key[0] not in _OPTIONAL)
        encoded = pc.ascii_trim_whitespace(cells.cast(pa.string())).fill_null("").dictionary_encode()
        names = [raw.decode(errors="replace") for raw in encoded.dictionary.cast(pa.binary()).to_pylist()]
        if "" in names:
            raise BadCell(int(np.argmax(encoded.indices.to_numpy() == names.index(""))), "is empty.")
        codes = [self._episodes.setdefault(name, len(self._episodes)) for name in names]
        return np.array(codes, np.int32)[encoded.indices.to_numpy()]

    def _append(self, key: Path, blocks: list[np.ndarray]) -> None:
        if len(blocks) == 1:
            block = blocks[0]
        else:
            block = np.concatenate([each.reshape(len(each), -1) for each in blocks], 1)
        if key in self._columns and block.shape[1:] != (shape := self._columns[key].shape):
            if not np.isnan(block).all():
                raise BadCell(0, f"has shape {block.shape[1:]}, but {shape} in the rows before.")
            block = np.full((len(block), *shape), math.nan)
        if key[0] in FLAGS and ((block == 0) | (block == 1)).all():
            block = block != 0
        elif key != ("episode",) and not (block.dtype == np.uint8 and block.ndim > 1):
            with np.errstate(over="ignore"):
                block = block.astype(self._precision.get(str(key[0]), np.float32), copy=False)
        self._columns.append(key, block)

    def _empty_rows(self, columns: Sequence[Any]) -> np.ndarray | None:
        """Blank rows, comments, and headers that are repeated where files were joined."""
        blank = self._blank_rows(columns)
        if self.origin.line_word != "line" or not is_text(columns[0].type):
            return blank
        # A spreadsheet's errors, such as #N/A and #DIV/0!, are no comments.
        first = columns[0].fill_null("")
        comments = np.asarray(pc.starts_with(first, "#"))
        if comments.any():
            comments = comments & ~np.asarray(pc.match_substring_regex(first, r"^#(N/A|[A-Z/0]+[!?])$"))
        return (comments if blank is None else comments | blank) if comments.any() else blank

    def _blank_rows(self, columns: Sequence[Any]) -> np.ndarray | None:
        empty = np.ones(len(columns[0]), bool)
        for index in (self._first_obs, *self._needed):
            cells = columns[index]
            if is_text(cells.type):
                nothing = pa.array(["", self._header[index]], cells.type)
                empty &= np.asarray(pc.is_in(pc.ascii_trim_whitespace(cells).fill_null(""), nothing))
            else:
                empty &= np.asarray(cells.is_null())
            if not empty.any():
                return None
        return empty

    def _place(self, columns: Sequence[Any], lines: np.ndarray, row: int) -> str:
        place = f"{self.origin.line_word} {lines[row]}"
        if ("episode",) in self._parts:
            name = text_at(columns[self._parts["episode",][0]].cast(pa.string()), row)
            place = f"episode {name} ({place})" if name else place
        return f"{self.origin.name}, {place}"


def _precision(space: gym.Space[Any] | None) -> type:
    """Float32, unless the space could tell the difference."""
    leaves = observation_leaves(space) if isinstance(space, gym.Space) else []
    return np.float32 if all(np.can_cast(leaf.dtype, np.float32) for leaf in leaves) else np.float64


def _is_whole(values: np.ndarray) -> np.ndarray:
    return (values == np.round(values)) & (np.abs(values) < 2**24)
