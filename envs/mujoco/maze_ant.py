"""Gymnasium's ant in a walled arena that rewards only where an episode ends."""

from typing import Any

import numpy as np

from ..arenas import MAZE_ANT
from .library import load_model
from .locomotion import Ant
from .state import Array, State
from .task import MujocoTask, field

_START, _WALL_HEIGHT = (-25.0, -25.0), 2.0


class MazeAnt(MujocoTask):
    name = "MazeAnt-v0"
    frame_skip = 5
    max_episode_steps = 3000
    reset_noise_scale = 0.0

    def load_model(self) -> Any:
        return load_model(Ant().model_path(), _add_arena)

    def observation(self, state: State) -> Array:
        low, high = MAZE_ANT.extent
        place = (state.position - (low + high) / 2) / (high - low)
        return state.xp.concatenate([place, state.qpos[:, 2:], state.qvel], axis=1)

    def reward(self, state: State) -> Array:
        return state.xp.zeros_like(state.qpos[:, 0])

    def final_reward(self, state: State) -> Array:
        return MAZE_ANT.goal_rewards(state.position, state.xp).sum(1)

    @field("The torso's place on the ground, from -30 to 40 on both axes (m)")
    def position(self, state: State) -> Array:
        return state.qpos[:, :2]


def _add_arena(spec: Any) -> None:
    import mujoco

    spec.option.timestep = 0.005
    spec.body("torso").pos[:2] = _START
    shapes = mujoco.mjtGeom
    for x, y, cos, sin, half_length, half_thickness in MAZE_ANT.wall_frames():
        turn = np.arctan2(sin, cos) / 2
        spec.worldbody.add_geom(
            type=shapes.mjGEOM_BOX,
            pos=[x, y, _WALL_HEIGHT / 2],
            quat=[np.cos(turn), 0, 0, np.sin(turn)],
            size=[half_length, half_thickness, _WALL_HEIGHT / 2],
            conaffinity=1,
            rgba=[0.5, 0.5, 0.5, 1],
        )
    for x, y, radius in MAZE_ANT.goals:
        spec.worldbody.add_site(
            type=shapes.mjGEOM_CYLINDER, pos=[x, y, 0], size=[radius, 0.01, 0], rgba=[0.9, 0.25, 0.2, 1]
        )
