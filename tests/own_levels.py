"""MiniGrid levels as users write them: some only lay out a grid, and the others change the rules."""

import itertools
import random

import gymnasium as gym
import numpy as np
from minigrid.core.constants import COLOR_NAMES
from minigrid.core.grid import Grid
from minigrid.core.mission import MissionSpace
from minigrid.core.world_object import Ball, Box, Door, Floor, Goal, Key, Lava, Wall, WorldObj
from minigrid.envs import KeyCorridorEnv
from minigrid.minigrid_env import MiniGridEnv


class Room(MiniGridEnv):
    """A walled room with a goal. Subclasses add to it in `furnish`."""

    def __init__(self, width=6, height=5, max_steps=40, **kwargs):
        missions = MissionSpace(mission_func=lambda: "reach the goal")
        super().__init__(missions, width=width, height=height, max_steps=max_steps, **kwargs)

    def _gen_grid(self, width, height):
        self.grid = Grid(width, height)
        self.grid.wall_rect(0, 0, width, height)
        self.furnish()
        self.place_obj(Goal())
        self.place_agent()

    def furnish(self):
        pass


class Gate(Door):
    def __init__(self, color):
        super().__init__(color, is_locked=True)


class Cluttered(Room):
    """Has every kind of object, and draws from all three of the usual generators."""

    def furnish(self):
        color = random.choice(COLOR_NAMES)
        self.gate = Gate(color)
        key = Box("red", Key(color)) if np.random.rand() < 0.5 else Key(color)
        for thing in (self.gate, key, Ball(self._rand_color()), Floor("purple"), Wall("blue"), Door("grey")):
            self.place_obj(thing)
        if self._rand_int(0, 4) == 0:
            self.place_obj(Lava())


class Errand(Room):
    def furnish(self):
        self.mission = f"pass the {self._rand_color()} ball"


class RareErrand(Room):
    def furnish(self):
        self.mission = "hurry" if self.np_random_seed == 20 else "reach the goal"


class DrawnOnce(Room):
    def __init__(self):
        super().__init__()
        self.walls = np.random.randint(1, 4, (3, 2))

    def furnish(self):
        for x, y in self.walls:
            self.grid.set(x, y, Wall())


class IgnoresSeeds(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=1)


class Steering(Room):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.action_space = gym.spaces.Discrete(3)


class TwoGoals(Room):
    def furnish(self):
        if self._rand_bool():
            self.place_obj(Goal("blue"))


class Adjustable(Room):
    thing = Ball

    def furnish(self):
        self.place_obj(self.thing())


class ShortCorridor(KeyCorridorEnv):
    def __init__(self):
        super().__init__(num_rows=1, room_size=3, obj_type="key")


class LateBonus(Room):
    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward + (self.step_count == 10_000), *rest


class FlatReward(Room):
    def _reward(self):
        return 1.0


class Blindfold:
    def gen_obs(self):
        return super().gen_obs()


class Blindfolded(Blindfold, Room):
    pass


class PatchedInstance(Room):
    def __init__(self):
        super().__init__()
        self._reward = lambda: 1.0


class Shrinking(Room):
    see_through_walls = property(lambda self: self.step_count > 1000, lambda self, value: None)


class Button(Ball):
    def toggle(self, env, pos):
        env.max_steps += 1


class RareButton(Room):
    def furnish(self):
        if self._rand_int(0, 10**6) == 0:
            self.place_obj(Button())


class Coin(WorldObj):
    pass


class WithCoin(Room):
    def furnish(self):
        self.place_obj(Coin("ball", "yellow"))


class SecretPassage(Room):
    def furnish(self):
        wall = Wall()
        wall.can_overlap = lambda: True
        self.place_obj(wall)


class BoxedBall(Room):
    def furnish(self):
        self.place_obj(Box("red", Ball()))


class LinkedDoors(Room):
    def furnish(self):
        door = Door("red")
        self.place_obj(door)
        self.place_obj(door)


class LastingDoor(Room):
    def __init__(self):
        super().__init__()
        self.door = Door("red")

    def furnish(self):
        self.grid.set(2, 2, self.door)


class CountsEpisodes(Room):
    episodes = 0

    def furnish(self):
        self.episodes += 1
        if self.episodes > 10**6:
            self.place_obj(Lava())


class CountsInTheClass(Room):
    episodes = 0

    def furnish(self):
        CountsInTheClass.episodes += 1


TALLY = {"levels": 0}
TICKETS = itertools.count()


def _note_level():
    TALLY["levels"] += 1


class CountsInAGlobal(Room):
    def furnish(self):
        _note_level()


class TakesTickets(Room):
    def furnish(self):
        if next(TICKETS) > 10**6:
            self.place_obj(Lava())


class RewardsSpeed(Room):
    def furnish(self):
        if getattr(self, "step_count", 0) == 39:
            self.place_obj(Lava())


class RemembersTheDoor(Room):
    def furnish(self):
        is_locked = hasattr(self, "door") and self.door.is_open
        self.door = Door("red", is_locked=is_locked)
        self.place_obj(self.door)


class Unseeded(Room):
    def furnish(self):
        for _ in range(3):
            self.place_obj(Ball(COLOR_NAMES[np.random.default_rng().integers(6)]))


class OneColorForEachCopy(Room):
    def __init__(self):
        super().__init__()
        self.color = random.choice(COLOR_NAMES)


class VaryingLimit(Room):
    def furnish(self):
        self.max_steps = int(self._rand_int(30, 40))


class OpenSide(Room):
    def furnish(self):
        self.grid.set(0, 2, None)


class Masked(Room):
    def action_masks(self):
        return np.ones(7, bool)


class Measured(Room):
    state_fields = {"height": "Height (cells)"}  # noqa: RUF012

    def state_field_values(self):
        return {"height": self.height}


gym.register("Cluttered-v0", f"{__name__}:Cluttered", max_episode_steps=25)
