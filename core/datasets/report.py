"""A dataset in a few lines of text."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from ..env import Field
from ..text import aligned
from .record import Record, listed


def describe(
    record: Record,
    spaces: tuple[gym.Space[Any], gym.Space[Any]],
    returns: np.ndarray,
    fields: Mapping[str, Field],
    fingerprint: str,
    warnings: Sequence[str],
) -> str:
    origin = record.origin
    lengths, ended = np.diff(record.episode_starts()), int(record.terminated.sum())
    rows = {
        "Dataset": f"{origin.name} ({origin.format})",
        "Environment": origin.env_id,
        "Observations": spaces[0],
        "Observation columns": listed(origin.columns("obs"), 24),
        "Actions": spaces[1],
        "Action columns": listed(origin.columns("action"), 24),
        "Reward column": listed(origin.columns("reward"), 24),
        "Transitions": f"{len(record.rows):,}",
        "Episodes": f"{len(lengths):,}: {ended:,} terminated, {len(lengths) - ended:,} truncated",
        "Lengths": _statistics(lengths),
        "Returns": None if record.reward is None else _statistics(returns),
        "Rewards": "none" if record.reward is None else _statistics(record.reward),
        "Reference returns": origin.reference_returns and " to ".join(map(_short, origin.reference_returns)),
        "Fields": ", ".join(f"{name} {each.shape or ''}".strip() for name, each in fields.items()),
        "Fingerprint": fingerprint,
    }
    shown = {title: " ".join(str(value).split()) for title, value in rows.items() if value not in (None, "")}
    notes = [f"Warning: {warning}" for warning in warnings]
    return "\n".join([aligned(list(shown.items()), indent=""), "", *(notes or ["Nothing looks suspicious."])])


def _statistics(values: np.ndarray) -> str:
    mean, std = (statistic(values, dtype=np.float64) for statistic in (np.mean, np.std))
    low, median, high = map(_short, (values.min(), np.median(values), values.max()))
    return f"{_short(mean)} ± {_short(std)}; lowest {low}, median {median}, highest {high}"


def _short(value: float) -> str:
    return f"{value:,.1f}".removesuffix(".0") if 10 <= abs(value) < 1e9 else f"{value:.3g}"
