"""What the player sees: a grid of codes, and Crafter's image of it."""

import functools
import types
from typing import Any

import numpy as np
from crafter import constants, engine

from .game import SIZE, Game

COLUMNS, ROWS = 9, 7
BLOCKS = (None, *constants.materials)
"""By their code. 0 is beyond the edge of the world."""
_SIDES = ("left", "right", "up", "down")
SPRITES = (
    None,
    *(f"player-{pose}" for pose in (*_SIDES, "sleep")),
    *("cow", "zombie", "skeleton", "plant", "plant-ripe"),
    *(f"arrow-{side}" for side in _SIDES),
)
_SPRITE_CODES = {name: code for code, name in enumerate(SPRITES)}
_INVENTORY_ROWS = 2


def local_view(game: Game) -> np.ndarray:
    """Shape (rows, columns, 2): the block in each cell around the player, and the sprite on it."""
    view = np.zeros((ROWS, COLUMNS, 2), np.uint8)
    x, y = game.player.pos.tolist()
    left, top = x - COLUMNS // 2, y - ROWS // 2
    inside = game.world._mat_map[max(left, 0) : left + COLUMNS, max(top, 0) : top + ROWS]
    view[max(-top, 0) : SIZE - top, max(-left, 0) : SIZE - left, 0] = inside.T
    for each in game.world.objects_near(x, y, COLUMNS // 2, ROWS // 2):
        column, row = each.pos.tolist()
        view[row - top, column - left, 1] = _SPRITE_CODES[each.texture]
    return view


class Painter:
    """Draws Crafter's square image, pixel for pixel, from tiles that are composed once."""

    def __init__(self, size: int) -> None:
        self._size, self._unit = size, size // COLUMNS
        self.random = np.random.RandomState(0)
        """For the noise at night. It is apart from the game's, so that drawing changes no episode."""
        self._lighting = engine.LocalView(
            types.SimpleNamespace(area=(SIZE, SIZE), random=self.random), _textures(), (COLUMNS, ROWS)
        )
        # The package keeps ten of these for all environments together, which a batch would exceed.
        self._lighting._vignette = functools.cache(self._lighting._vignette)

    def __call__(self, game: Game) -> np.ndarray:
        view, unit = local_view(game).T, self._unit  # the package's images are indexed by x, then y
        scene = _tiles(unit)[view[0], view[1]].swapaxes(1, 2).reshape(COLUMNS * unit, ROWS * unit, 3)
        scene = self._lighting._light(scene, game.world.daylight)
        if game.player.sleeping:
            scene = self._lighting._sleep(scene)
        image = np.zeros((self._size, self._size, 3), np.uint8)
        border = (self._size - COLUMNS * unit) // 2
        inside = image[border : border + COLUMNS * unit, border : border + COLUMNS * unit].swapaxes(0, 1)
        inside[:, : ROWS * unit] = scene
        inside[:, ROWS * unit :] = _inventory(tuple(game.player.inventory.values()), unit)
        return image


@functools.cache
def _textures() -> Any:
    return engine.Textures(constants.root / "assets")


@functools.cache
def _tiles(unit: int) -> np.ndarray:
    """Every sprite on every block."""
    tiles = np.full((len(BLOCKS), len(SPRITES), unit, unit, 3), 127, np.uint8)
    for block, sprite in np.ndindex(tiles.shape[:2]):
        if block:
            engine._draw(tiles[block, sprite], (0, 0), _textures().get(BLOCKS[block], (unit, unit)))
        if sprite:
            engine._draw_alpha(tiles[block, sprite], (0, 0), _textures().get(SPRITES[sprite], (unit, unit)))
    return tiles


@functools.lru_cache(256)
def _inventory(amounts: tuple[int, ...], unit: int) -> np.ndarray:
    draw = engine.ItemView(_textures(), (COLUMNS, _INVENTORY_ROWS))
    return draw(dict(zip(constants.items, amounts, strict=True)), (unit, unit))
