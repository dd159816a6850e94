"""A dataset in a few lines of text."""

from typing import TYPE_CHECKING

import numpy as np

from .record import listed

if TYPE_CHECKING:
    from .dataset import Dataset


def describe(dataset: "Dataset") -> str:
    record, origin = dataset.record, dataset.record.origin
    lengths, ended = np.diff(record.episode_starts()), int(record.terminated.sum())
    columns = {key: label for key, label in origin.labels.items() if isinstance(label, list)}
    rows = {
        "Dataset": f"{dataset.name} ({origin.format})",
        "Environment": dataset.env_id,
        "Observations": dataset.observation_space,
        "Observation columns": listed(
            [name for key in columns if key[0] == "obs" for name in columns[key]], 24
        ),
        "Actions": dataset.action_space,
        "Action columns": listed(columns.get(("action",), []), 24),
        "Transitions": f"{len(dataset):,}",
        "Episodes": f"{len(lengths):,}: {ended:,} terminated, {len(lengths) - ended:,} truncated",
        "Lengths": _spread(lengths),
        "Returns": _spread(dataset.returns.numpy(force=True)) if dataset.has_rewards else None,
        "Rewards": "none" if record.reward is None else _spread(record.reward),
        "Reference returns": dataset.reference_returns
        and " to ".join(map(_short, dataset.reference_returns)),
        "Fields": ", ".join(f"{name} {each.shape or ''}".strip() for name, each in dataset.fields.items()),
        "Fingerprint": dataset.fingerprint,
    }
    shown = {title: " ".join(str(value).split()) for title, value in rows.items() if value not in (None, "")}
    width = max(map(len, shown))
    lines = [f"{title:<{width}}  {value}" for title, value in shown.items()]
    warnings = [f"Warning: {warning}" for warning in dataset.warnings]
    return "\n".join([*lines, "", *(warnings or ["Nothing looks suspicious."])])


def _spread(values: np.ndarray) -> str:
    mean, std = (statistic(values, dtype=np.float64) for statistic in (np.mean, np.std))
    low, median, high = map(_short, (values.min(), np.median(values), values.max()))
    return f"{_short(mean)} ± {_short(std)}; lowest {low}, median {median}, highest {high}"


def _short(value: float) -> str:
    return f"{value:,.1f}".removesuffix(".0") if 10 <= abs(value) < 1e9 else f"{value:.3g}"
