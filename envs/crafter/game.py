"""One episode of Crafter. The player and the creatures are the package's; the loop around them is ours.

The package's own loop draws an image at every step, with the game's random numbers, and removes creatures
in the order of their memory addresses, so that a seed does not decide an episode.
"""

from typing import Any, NamedTuple

import numpy as np
from crafter import constants, engine, objects

from . import terrain

SIZE = 64
CREATURES = {
    "cow": objects.Cow,
    "zombie": objects.Zombie,
    "skeleton": objects.Skeleton,
    "arrow": objects.Arrow,
    "plant": objects.Plant,
}
KINDS = (*constants.materials, *CREATURES)
"""Every block and creature. Their codes count from 1."""

_CHUNK = 12
_CHUNK_EDGES = np.arange(0, SIZE, _CHUNK)
_ACTIVE_DISTANCE = 18
_CODES = {kind: 1 + KINDS.index(name) for name, kind in CREATURES.items()}


class _Habitat(NamedTuple):
    """How the number of one kind of creature in a chunk is kept within bounds."""

    kind: Any
    block: int
    least_room: int
    spawn_distance: int
    spawn_probability: float
    despawn_distance: int
    despawn_probability: float


_HABITATS = (
    _Habitat(objects.Zombie, terrain.GRASS, 50, 6, 0.3, 0, 0.4),
    _Habitat(objects.Skeleton, terrain.PATH, 6, 7, 0.1, 7, 0.1),
    _Habitat(objects.Cow, terrain.GRASS, 30, 5, 0.01, 5, 0.1),
)


class World(engine.World):
    """Crafter's world, with plain integers where NumPy's are slow, and a code for each object."""

    def __init__(self, seed: int) -> None:
        super().__init__((SIZE, SIZE), constants.materials, (_CHUNK, _CHUNK))
        self.random.seed(seed)
        self.codes = bytearray(1)
        """By an object's index in `_objects`; 0 for the player."""

    def add(self, obj: Any) -> None:
        super().add(obj)
        self.codes.append(_CODES.get(type(obj), 0))

    def __getitem__(self, cell: Any) -> tuple[str | None, Any]:
        x, y = cell.tolist() if isinstance(cell, np.ndarray) else cell
        if not (0 <= x < SIZE and 0 <= y < SIZE):
            return None, None
        return self._mat_names[self._mat_map.item(x, y)], self._objects[self._obj_map.item(x, y)]

    def move(self, obj: Any, cell: np.ndarray) -> None:
        if obj.removed:
            return
        (old_x, old_y), (x, y) = obj.pos.tolist(), cell.tolist()
        self._obj_map[x, y], self._obj_map[old_x, old_y] = self._obj_map[old_x, old_y], 0
        if x // _CHUNK != old_x // _CHUNK or y // _CHUNK != old_y // _CHUNK:
            self._chunks[self.chunk_key((old_x, old_y))].remove(obj)
            self._chunks[self.chunk_key((x, y))].add(obj)
        obj.pos = cell

    def objects_near(self, x: int, y: int, across: int, down: int) -> list[Any]:
        """The objects in a rectangle around a cell, oldest first."""
        window = self._obj_map[max(x - across, 0) : x + across + 1, max(y - down, 0) : y + down + 1]
        return [self._objects[index] for index in sorted(window[window > 0].tolist())]


class Game:
    def __init__(self, seed: int) -> None:
        self.world = World(seed)
        self.player = objects.Player(self.world, (SIZE // 2, SIZE // 2))
        self.world.add(self.player)
        terrain.generate(self.world, self.player)
        self._steps = self._unlocked = 0
        self._set_daylight()

    def step(self, action: int) -> float:
        """Returns the reward: a tenth of the change in health, plus 1 if an achievement was unlocked."""
        player, health, unlocked = self.player, self.player.health, self._unlocked
        self._steps += 1
        self._set_daylight()
        player_x, player_y = player.pos.tolist()
        nearby = self.world.objects_near(player_x, player_y, _ACTIVE_DISTANCE, _ACTIVE_DISTANCE)
        player.action = constants.actions[action]
        player.update()
        player_x, player_y = player.pos.tolist()
        for creature in nearby[1:]:
            x, y = creature.pos.tolist()
            if abs(x - player_x) + abs(y - player_y) < _ACTIVE_DISTANCE:
                creature.update()
        if self._steps % 10 == 0:
            self._balance()
        self._unlocked = sum(map(bool, player.achievements.values()))
        return float((player.health - health) / 10 + (self._unlocked > unlocked))

    def _set_daylight(self) -> None:
        self.world.daylight = 1 - np.abs(np.cos(np.pi * ((self._steps / 300) % 1 + 0.3))) ** 3

    def _balance(self) -> None:
        """Add creatures to the chunks that have too few, and take them from those with too many."""
        world, light = self.world, self.world.daylight
        zombies = int(3.5 - 3 * light)
        bounds = ((zombies, zombies), (1, 2), (1, int(1.5 + light)))
        room = {block: _per_chunk(world._mat_map == block) for block in (terrain.GRASS, terrain.PATH)}
        for chunk, residents in world.chunks.items():
            column, row, kinds = chunk[0] // _CHUNK, chunk[2] // _CHUNK, list(map(type, residents))
            for habitat, (fewest, most) in zip(_HABITATS, bounds, strict=True):
                count = kinds.count(habitat.kind)
                if count < fewest and room[habitat.block][column][row] >= habitat.least_room:
                    if world.random.random_sample() < habitat.spawn_probability:
                        self._spawn(habitat, chunk)
                elif count > most and world.random.random_sample() < habitat.despawn_probability:
                    self._despawn(habitat, residents)

    def _spawn(self, habitat: _Habitat, chunk: tuple[int, int, int, int]) -> None:
        world, (left, right, top, bottom) = self.world, chunk
        xs, ys = np.nonzero(world._mat_map[left:right, top:bottom] == habitat.block)
        chosen = world.random.randint(0, len(xs))
        cell = np.array((left + xs[chosen], top + ys[chosen]))
        if world[cell][1] is None and self.player.distance(cell) >= habitat.spawn_distance:
            prey = () if habitat.kind is objects.Cow else (self.player,)
            world.add(habitat.kind(world, cell, *prey))

    def _despawn(self, habitat: _Habitat, residents: set[Any]) -> None:
        creatures = [each for each in residents if type(each) is habitat.kind]
        creatures.sort(key=lambda creature: creature.pos.tolist())
        creature = creatures[self.world.random.randint(0, len(creatures))]
        if self.player.distance(creature) >= habitat.despawn_distance:
            self.world.remove(creature)


def _per_chunk(cells: np.ndarray) -> list[list[int]]:
    columns = np.add.reduceat(cells, _CHUNK_EDGES, axis=0, dtype=np.int32)
    return np.add.reduceat(columns, _CHUNK_EDGES, axis=1).tolist()
