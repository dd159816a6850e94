"""Crafter's achievements and its official score."""

import math
from collections.abc import Mapping, Sequence

from ...core.errors import ConfigError

ACHIEVEMENTS = (
    *(f"collect_{item}" for item in ("coal", "diamond", "drink", "iron", "sapling", "stone", "wood")),
    *("defeat_skeleton", "defeat_zombie", "eat_cow", "eat_plant"),
    *(f"make_{material}_{tool}" for material in ("iron", "stone", "wood") for tool in ("pickaxe", "sword")),
    *(f"place_{thing}" for thing in ("furnace", "plant", "stone", "table")),
    "wake_up",
)


def crafter_score(achievement_rates: Mapping[str, float] | Sequence[float]) -> float:
    """The score in percent, from the share of episodes (0 to 1) that unlocked each of the 22 achievements.

    It is a geometric mean, so a rare achievement counts for more than a common one made commoner.
    """
    given = achievement_rates
    rates = list(given.values() if isinstance(given, Mapping) else given)
    if len(rates) != len(ACHIEVEMENTS) or not all(0 <= rate <= 1 for rate in rates):
        raise ConfigError(f"The score needs a rate from 0 to 1 for each of 22 achievements, got {given!r}.")
    return math.expm1(sum(math.log1p(100 * rate) for rate in rates) / len(rates))
