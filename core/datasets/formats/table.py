"""Gathering a table, one batch of rows at a time, so that only its numbers are ever held whole."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import ConfigError
from ...spaces import observation_leaves
from ...tree import Path
from ..growing import Columns
from ..guards import first_row, is_fractional, needs_float64
from ..names import FLAGS, MARKERS
from ..ordering import order_rows
from ..raw_steps import RawSteps
from ..record import Origin
from .cells import BadCell, Cells, text_at
from .table_columns import ColumnRoles
from .table_roles import settle_roles
from .table_rows import RowFilter, refuse_summary_row

_OPTIONAL = ("fields", "next_fields")
_LABELS = ("episode", "env")


class Table:
    def __init__(self, origin: Origin, header: Sequence[str], roles: ColumnRoles) -> None:
        self.origin, self._header, self._roles = origin, [name.strip() for name in header], roles
        self._parts, self._notes = dict(roles.parts), list(roles.notes)
        self._filter = RowFilter(self._header, roles, is_text_file=origin.line_word == "line")
        observed, acted = _precision(roles.columns.observations), _precision(roles.columns.actions)
        self._precision = {"obs": observed, "next_obs": observed, "action": acted, "step": np.float64}
        self._cells, self._columns = Cells(), Columns()
        self._labels: dict[int, dict[str, int]] = {}

    def add(self, columns: Sequence[Any], lines: np.ndarray) -> None:
        """`columns` has an Arrow array for each name of the header, and `lines` the number of each row."""
        if (dropped := self._filter.dropped(columns)).any():
            columns, lines = [cells.filter(~dropped) for cells in columns], lines[~dropped]
        if not len(lines):
            return
        doubtful = {index for indices in self._roles.doubtful.values() for index in indices}
        for key, indices in list(self._parts.items()):
            blocks: list[np.ndarray] = []
            try:
                for index in indices:
                    blocks.append(self._read(key, columns[index], index))
                self._append(key, blocks, doubtful.issuperset(indices))
            except BadCell as bad:
                name = self._header[indices[min(len(blocks), len(indices) - 1)]]
                problem = f"{self._place(columns, lines, bad.row)}: {name} {bad.problem}"
                is_text_column = not bad.row and key not in self._columns
                if key[0] not in _OPTIONAL or (indices[0] in doubtful and not is_text_column):
                    raise ConfigError(problem) from None
                if not is_text_column:
                    self._notes.append(f"{problem} The column was left out.")
                del self._parts[key]
                self._columns.pop(key, None)
        self._columns.append(("line",), lines)

    def raw_steps(self) -> RawSteps:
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
        per_step = ("action", "reward", *FLAGS, *MARKERS)
        steps = {name: columns[name,].array() for name in per_step if (name,) in columns}
        blank = np.isnan(steps["action"]).reshape(len(lines), -1).all(1)
        if "reward" in steps and steps["reward"].ndim == 1:
            blank &= np.isnan(steps["reward"])
        fields = [
            {str(path[0]): values for path, values in columns.under(root).items()} for root in _OPTIONAL
        ]
        raw = RawSteps(
            origin=origin,
            obs=columns.under("obs"),
            next_obs=columns.under("next_obs"),
            steps=steps,
            fields=fields[0],
            next_fields=fields[1],
            blank=blank,
            notes=self._notes,
        )
        episodes = columns.under("episode").get(())
        names = list(self._labels[self._parts["episode",][0]]) if episodes is not None else []
        refuse_summary_row(raw, episodes, names)
        envs, doubts_envs = self._environments(len(lines)), self._roles.columns.guesses_envs
        order_rows(raw, episodes, columns.under("step").get(()), envs, names, doubts_envs=doubts_envs)
        settle_roles(raw, self._header, self._roles)
        raw.whole_actions = self._cells.real.isdisjoint(self._parts["action",]) and (
            first_row(raw.steps["action"], lambda each: is_fractional(np.nan_to_num(each))) is None
        )
        return raw

    def _environments(self, rows: int) -> np.ndarray | None:
        if count := self._roles.columns.num_envs:
            return np.arange(rows) % count
        if (labels := self._columns.under("env").get(())) is None or labels.ndim == 1:
            return labels
        return np.asarray(np.unique(labels, axis=0, return_inverse=True)[1].reshape(-1))

    def _read(self, key: Path, cells: Any, index: int) -> np.ndarray:
        if key[0] not in _LABELS:
            return self._cells.numbers(cells, index, decides=key[0] not in _OPTIONAL)
        encoded = pc.ascii_trim_whitespace(cells.cast(pa.string())).fill_null("").dictionary_encode()
        names = [
            each.decode(errors="backslashreplace")
            for each in encoded.dictionary.cast(pa.binary()).to_pylist()
        ]
        if "" in names and key[0] == "episode":
            raise BadCell(int(np.argmax(encoded.indices.to_numpy() == names.index(""))), "is empty.")
        known = self._labels.setdefault(index, {})
        codes = [known.setdefault(name, len(known)) for name in names]
        return np.array(codes, np.int32)[encoded.indices.to_numpy()]

    def _append(self, key: Path, blocks: list[np.ndarray], is_doubtful: bool) -> None:
        if len(blocks) == 1:
            block = blocks[0]
        else:
            block = np.concatenate([each.reshape(len(each), -1) for each in blocks], 1)
        if key in self._columns and block.shape[1:] != (shape := self._columns[key].shape):
            if not np.isnan(block).all():
                raise BadCell(0, f"has shape {block.shape[1:]}, but {shape} in the rows before.")
            block = np.full((len(block), *shape), math.nan)
        if key[0] in (*FLAGS, *MARKERS) and ((block == 0) | (block == 1)).all():
            block = block != 0
        elif key[0] not in _LABELS and not (block.dtype == np.uint8 and block.ndim > 1):
            precision = self._precision.get("obs" if is_doubtful else str(key[0]), np.float32)
            if precision is None:
                precision = np.float64 if needs_float64(block, is_part=True) else np.float32
            with np.errstate(over="ignore"):
                block = block.astype(precision, copy=False)
        self._columns.append(key, block)

    def _place(self, columns: Sequence[Any], lines: np.ndarray, row: int) -> str:
        place = f"{self.origin.line_word} {lines[row]}"
        if ("episode",) in self._parts:
            name = text_at(columns[self._parts["episode",][0]].cast(pa.string()), row)
            place = f"episode {name} ({place})" if name else place
        return f"{self.origin.name}, {place}"


def _precision(space: gym.Space[Any] | None) -> type | None:
    """Float32, unless the space could tell the difference. Without a space, the values decide."""
    if not isinstance(space, gym.Space):
        return None
    fits = all(np.can_cast(leaf.dtype, np.float32) for leaf in observation_leaves(space))
    return np.float32 if fits else np.float64
