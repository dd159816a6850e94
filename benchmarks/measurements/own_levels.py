"""How fast PPO trains on MiniGrid levels that have no native version, on each of the two backends."""

import time
from typing import Any

from minigrid.core.grid import Grid
from minigrid.core.mission import MissionSpace
from minigrid.core.roomgrid import RoomGrid
from minigrid.core.world_object import Door, Goal, Key, Lava
from minigrid.minigrid_env import MiniGridEnv

from ...algos import PPO
from ..json_files import Row


def _missions() -> MissionSpace:
    return MissionSpace(mission_func=lambda: "get to the goal")


class Vault(MiniGridEnv):
    """A key and a locked door, both in random places."""

    def __init__(self) -> None:
        super().__init__(_missions(), grid_size=10, max_steps=400)

    def _gen_grid(self, width: int, height: int) -> None:
        self.grid = Grid(width, height)
        self.grid.wall_rect(0, 0, width, height)
        self.grid.vert_wall(5, 0)
        color = self._rand_color()
        self.put_obj(Door(color, is_locked=True), 5, self._rand_int(1, height - 1))
        self.put_obj(Goal(), width - 2, height - 2)
        self.place_obj(Key(color), size=(5, height))
        self.place_agent(size=(5, height))


class LavaField(MiniGridEnv):
    """Its episodes are short from the start, so it needs many levels."""

    def __init__(self) -> None:
        super().__init__(_missions(), grid_size=9, max_steps=200)

    def _gen_grid(self, width: int, height: int) -> None:
        self.grid = Grid(width, height)
        self.grid.wall_rect(0, 0, width, height)
        self.put_obj(Goal(), width - 2, height - 2)
        self.place_agent(size=(3, 3))
        for _ in range(5):
            self.place_obj(Lava())


class Offices(RoomGrid):
    """Four rooms with doors and clutter, which take long to lay out."""

    def __init__(self) -> None:
        super().__init__(mission_space=_missions(), room_size=5, num_rows=2, num_cols=2, max_steps=300)

    def _gen_grid(self, width: int, height: int) -> None:
        super()._gen_grid(width, height)
        self.place_in_room(1, 1, Goal())
        self.place_agent(0, 0)
        self.connect_all()
        self.add_distractors(num_distractors=3)


_LEVELS = {level.__name__: level for level in (Vault, LavaField, Offices)}


def compare_backends(level: str, native_steps: int, gymnasium_steps: int, seed: int = 0) -> Row:
    """Episodes get shorter as PPO learns, so `late` is the last quarter of the native run."""
    native = _train(_LEVELS[level], "native", native_steps, seed)
    speed, late_speed = _speed(native), _speed(native[len(native) * 3 // 4 :])
    gymnasium_speed = _speed(_train(_LEVELS[level], "gymnasium", gymnasium_steps, seed))
    last_episodes = next(row for row in reversed(native) if "episode_length" in row)
    return {
        "steps_per_second": speed,
        "gymnasium_steps_per_second": gymnasium_speed,
        "lead": speed / gymnasium_speed,
        "late_lead": late_speed / gymnasium_speed,
        "late_episode_length": last_episodes["episode_length"],
        "late_return": last_episodes["episode_return"],
    }


def _train(level: type, backend: str, steps: int, seed: int) -> list[dict[str, Any]]:
    """The metrics after each update, with the time."""
    rows: list[dict[str, Any]] = []

    def note(row: dict[str, float]) -> None:
        rows.append({**row, "clock": time.perf_counter()})

    agent = PPO(level, seed=seed, backend=backend, device="cpu")
    with agent.env:
        agent.learn(steps, eval_episodes=0, log_every=1, progress=False, callback=note)
    return rows


def _speed(rows: list[dict[str, Any]]) -> float:
    """From the end of the first update, which leaves out the start-up."""
    return float((rows[-1]["steps"] - rows[0]["steps"]) / (rows[-1]["clock"] - rows[0]["clock"]))
