"""The training returns in a run's rows of metrics, without a bias towards short episodes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .json_files import Row, is_number

_RETURN_KEYS = ("episode_return", "episode_length", "episodes")


def is_mean_of_ended(row: Row) -> bool:
    """Whether the row has the plain mean of the episodes that had just ended, as the first release logged."""
    has_mean = is_number(row.get("episode_return")) and is_number(row.get("episodes"))
    return has_mean and "episode_return_std" not in row


def with_unbiased_returns(rows: Sequence[Row], num_envs: int) -> list[Row]:
    """Pool such means over stretches in which every environment could end its longest episode.

    Environments start together, so at first only the short episodes have ended, and then the long ones end in
    a wave. A stretch's return is put in its last row, and the other rows lose theirs.
    """
    biased = [row for row in rows if is_mean_of_ended(row)]
    pooled = {id(stretch[-1]): _pooled(stretch) for stretch in _stretches(biased, num_envs)}
    return [_without_return(row) | pooled.get(id(row), {}) if is_mean_of_ended(row) else row for row in rows]


def _stretches(rows: Sequence[Row], num_envs: int) -> Iterator[list[Row]]:
    longest = max((row["episode_length"] for row in rows if is_number(row.get("episode_length"))), default=0)
    stretch: list[Row] = []
    start = episodes = 0
    for row in rows:
        stretch.append(row)
        episodes += row["episodes"]
        if episodes >= num_envs and row["steps"] - start >= longest * num_envs:
            yield stretch
            stretch, start, episodes = [], row["steps"], 0


def _pooled(stretch: Sequence[Row]) -> dict[str, Any]:
    counts = [row["episodes"] for row in stretch]
    return {"episode_return": float(np.average([row["episode_return"] for row in stretch], weights=counts))}


def _without_return(row: Row) -> Row:
    return {key: value for key, value in row.items() if key not in _RETURN_KEYS}
