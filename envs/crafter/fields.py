"""Crafter's named fields."""

from typing import Any

import numpy as np
from crafter import constants

from ...core.kernels.jit import cpu_kernel
from .game import KINDS, SIZE, Game
from .score import ACHIEVEMENTS

DIRECTIONS = {(-1, 0): 0, (1, 0): 1, (0, -1): 2, (0, 1): 3}
NOWHERE = 2 * SIZE
"""The distance to a kind that the world has none of. Every real distance is smaller."""

_VITALS = {
    "health": "Health, 0 to 9. The player dies at 0",
    "food": "Food level, 0 to 9. Eating a cow or a ripe plant raises it; at 0, health falls",
    "drink": "Water level, 0 to 9. Drinking water raises it; at 0, health falls",
    "energy": "Energy, 0 to 9. Sleeping raises it; at 0, health falls",
}


def _amounts(items: dict[str, int]) -> str:
    return ", ".join(f"{count} {item}" for item, count in items.items())


def _describe_item(item: str) -> str:
    held = f"How much {item} the player holds, 0 to 9"
    if recipe := constants.make.get(item):
        return f"{held}. Made from {_amounts(recipe['uses'])} beside a {' and a '.join(recipe['nearby'])}"
    block, rule = next(entry for entry in constants.collect.items() if item in entry[1]["receive"])
    return f"{held}. Collected from a faced {block} block" + "".join(
        f", with a {tool}" for tool in rule["require"]
    )


def _describe_achievement(name: str) -> str:
    verb, _, thing = name.partition("_")
    cost = f" (uses {_amounts(constants.place[thing]['uses'])})" if verb == "place" else ""
    return f"How often the player has done '{verb} {thing}' in this episode{cost}"


_ITEMS = {
    item if item in _VITALS else f"inventory_{item}": _VITALS.get(item) or _describe_item(item)
    for item in constants.items
}
_COUNTS = {f"achievement_{name}": _describe_achievement(name) for name in ACHIEVEMENTS}
_DISTANCES = {
    f"distance_to_{kind}": f"Cells (across plus down) to the nearest {kind}: 1 beside it, {NOWHERE} if none"
    for kind in KINDS
}
_FACING = {f"facing_{kind}": f"1 if the cell in front of the player holds {kind}, else 0" for kind in KINDS}
_FACING_NOTHING = dict.fromkeys(_FACING, 0)
_FACING_NAMES = dict(enumerate(_FACING, 1))

FIELDS = {
    **_ITEMS,
    **_COUNTS,
    **_DISTANCES,
    **_FACING,
    "achievements": "The counts of all 22 achievements, in alphabetical order",
    "player_position": f"The player's cell, 0 to {SIZE - 1}: column from the left, row from the top",
    "player_direction": "Where the player faces: 0 left, 1 right, 2 up, 3 down",
    "sleeping": "1 while the player sleeps and cannot act, else 0",
    "daylight": "From 0 at midnight to 1 at noon. A day has 300 steps, and zombies gather in the dark",
}


def field_values(game: Game) -> dict[str, Any]:
    world, player = game.world, game.player
    (x, y), (across, down) = player.pos.tolist(), player.facing
    distances = np.full(1 + len(KINDS), NOWHERE)
    _nearest(world._mat_map, world._obj_map, np.frombuffer(world.codes, np.uint8), x, y, distances)
    counts = tuple(player.achievements.values())
    values: dict[str, Any] = {
        **_FACING_NOTHING,
        "achievements": counts,
        "player_position": (x, y),
        "player_direction": DIRECTIONS[player.facing],
        "sleeping": player.sleeping,
        "daylight": world.daylight,
    }
    values.update(zip(_ITEMS, player.inventory.values(), strict=True))
    values.update(zip(_COUNTS, counts, strict=True))
    values.update(zip(_DISTANCES, distances.tolist()[1:], strict=True))
    front = (x + across, y + down)
    if min(front) >= 0 and max(front) < SIZE:  # a creature hides the block that it stands on
        values[_FACING_NAMES[world.codes[world._obj_map.item(front)] or world._mat_map.item(front)]] = 1
    return values


def _nearest_source(
    blocks: np.ndarray, indices: np.ndarray, codes: np.ndarray, from_x: int, from_y: int, nearest: np.ndarray
) -> None:
    for x in range(blocks.shape[0]):
        for y in range(blocks.shape[1]):
            distance = abs(x - from_x) + abs(y - from_y)
            if distance < nearest[blocks[x, y]]:
                nearest[blocks[x, y]] = distance
            if indices[x, y] and distance < nearest[codes[indices[x, y]]]:
                nearest[codes[indices[x, y]]] = distance


_nearest = cpu_kernel(_nearest_source)
