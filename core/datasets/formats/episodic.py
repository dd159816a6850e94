"""Joining episodes that a source keeps apart, as Minari and robomimic do."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...errors import ConfigError
from ...tree import Path
from ..growing import Columns
from ..guards import is_numeric
from ..names import FLAGS
from ..raw_steps import RawSteps
from ..record import Origin, counted


class Episodes:
    """Takes arrays by our names, such as ("obs", "goal"), ("action",) or ("fields", "success")."""

    def __init__(self, origin: Origin, *, final_rows: bool) -> None:
        """`final_rows`: whether observations have one more row than there are steps."""
        self.origin, self._final_rows = origin, final_rows
        self._columns = Columns()
        self._names: list[Any] = []
        self._lengths: list[int] = []
        self._bad_fields: set[Path] = set()
        self._early_flags = 0

    def add(self, name: Any, arrays: Mapping[Path, np.ndarray]) -> None:
        where, label = f"{self.origin.name}, episode {name}", self.origin.label
        required = {key: values for key, values in arrays.items() if key[0] != "fields"}
        expected = {key for key in self._columns if key[0] != "fields"} or {("action",), *required}
        if odd := sorted(expected ^ required.keys(), key=str):
            problem = "is missing" if odd[0] in expected else "is there, but not in the episodes before"
            raise ConfigError(f"{where}: {label(odd[0])} {problem}.")
        steps = len(np.atleast_1d(required["action",]))
        if steps == 0:
            return
        for key, values in required.items():
            rows = steps + (self._final_rows and key[0] == "obs")
            if not is_numeric(values) or values.ndim == 0:
                raise ConfigError(f"{where}: {label(key)} must hold numbers, a row for each step.")
            if len(values) != rows:
                raise ConfigError(
                    f"{where}: {label(key)} has {counted(len(values), 'row')}, but needs {rows:,} "
                    f"for {counted(steps, 'action')}."
                )
            if key in self._columns and values.shape[1:] != self._columns[key].shape:
                raise ConfigError(
                    f"{where}: {label(key)} has shape {values.shape[1:]} in each step, "
                    f"but {self._columns[key].shape} in the episodes before."
                )
            if key[0] in FLAGS and (early := values[:-1] == 1).any():
                self._early_flags += 1
                values = np.concatenate([np.where(early, False, values[:-1]), values[-1:]])
            self._columns.append(key, values)
        for key in arrays.keys() - required.keys() - self._bad_fields:
            self._add_field(key, arrays[key], steps)
        self._names.append(name)
        self._lengths.append(steps)

    def raw_steps(self) -> RawSteps:
        if not self._lengths:
            raise ConfigError(f"{self.origin.name} has no transitions.")
        self.origin.episode_names, columns = self._names, self._columns
        fields = {"_".join(map(str, path)): values for path, values in columns.under("fields").items()}
        raw = RawSteps(
            origin=self.origin,
            obs=columns.under("obs"),
            next_obs=columns.under("next_obs"),
            steps={
                name: columns[name,].array() for name in ("action", "reward", *FLAGS) if (name,) in columns
            },
            fields=dict(sorted(fields.items())),
            starts=np.cumsum([0, *self._lengths[:-1]]),
            trusts_ends=True,
        )
        states = sum(self._lengths) + self._final_rows * len(self._lengths)
        for name in [name for name, values in fields.items() if len(values) != states]:
            raw.notes.append(f"The field {name} is missing from some episodes, and was left out.")
            del raw.fields[name]
        if self._early_flags:
            raw.notes.append(
                f"Ignored flags set before the last step, in {counted(self._early_flags, 'episode')}."
            )
        return raw

    def _add_field(self, key: Path, values: np.ndarray, steps: int) -> None:
        fits = is_numeric(values) and values.ndim > 0 and len(values) in (steps, steps + self._final_rows)
        if not fits or (key in self._columns and values.shape[1:] != self._columns[key].shape):
            self._bad_fields.add(key)
            return
        if self._final_rows and len(values) == steps:  # only steps gave it, so the reset has none
            values = np.concatenate([np.zeros_like(values[:1]), values])
        with np.errstate(over="ignore"):
            self._columns.append(key, values.astype(np.float32, copy=False))
