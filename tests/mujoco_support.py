"""A small model, and a task on it that uses every hook."""

from typing import ClassVar

import mujoco

from scoutrl.envs.mujoco import MujocoTask, field

MODEL = """
<mujoco>
  <option timestep="0.01"/>
  <worldbody>
    <geom name="floor" type="plane" size="5 5 1" friction="0.5"/>
    <body name="puck" pos="0 0 0.099">
      <joint name="x" type="slide" axis="1 0 0"/><joint name="z" type="slide" axis="0 0 1"/>
      <geom name="rim" size="0.1" mass="2" friction="0.5"/>
    </body>
    <body name="arm" pos="1 0 1">
      <joint name="elbow" axis="0 1 0" range="10 90" damping="0.2" armature="0.01" frictionloss="0.1"/>
      <geom name="hand" size="0.05" pos="0.2 0 0" mass="0.5"/>
      <site name="tip" pos="0.3 0 0" euler="20 30 40"/>
    </body>
  </worldbody>
  <actuator><position name="servo" joint="elbow" kp="5"/><motor joint="x" gear="20"/></actuator>
  <keyframe><key name="home" qpos="0 0 0.5" ctrl="0.5 0"/><key name="high" qpos="0 3 1"/></keyframe>
</mujoco>
"""


class Plain(MujocoTask):
    frame_skip = 2
    max_episode_steps = 7

    def load_model(self):
        return mujoco.MjModel.from_xml_string(MODEL)

    def reward(self, s):
        return s.x_speed


class Full(Plain):
    """It uses every hook."""

    arrays = ("xmat", "site_xmat")
    action_size = 1
    observation_history = 2
    logged_fields = ("error",)
    observation_noise: ClassVar = {"joints": 0.1}
    parameters: ClassVar = {"mass": (0.5, 2), "friction": (0.5, 1.5), "gain": (0.5, 2), "wind": (1, 3)}
    curriculum: ClassVar = {"wind": {"start": 0, "success": 0.3, "levels": 4, "episodes": 3}}

    def initial_task_state(self, s, noise):
        return {"goal": noise.uniform(0.3, 1, 1)[:, 0], "is_odd": s.time < 0}

    def next_task_state(self, s, noise):
        goal = s.xp.where(s.is_odd, noise.uniform(0.3, 1, 1)[:, 0], s.goal)
        return {"goal": goal, "is_odd": ~s.is_odd}

    def action_to_ctrl(self, s, action):
        return s.xp.concatenate([0.5 + 0.25 * action, s.action], axis=1)

    def applied_forces(self, s):
        return {"puck": s.wind[:, None] * s.constant([10.0, 0.0, 0.0]), "elbow": -s.time}

    def observation(self, s):
        return {"joints": s.qpos, "goal": s.xp.stack([s.goal, s.previous.previous.goal], 1)}

    def reward(self, s):
        return {"near": -s.error, "effort": -(s.action**2).sum(1)}

    def terminated(self, s):
        return (s.goal > 0.9) & (s.time > 0.05)

    @field("Distance from the goal (rad)")
    def error(self, s):
        return abs(s.elbow_angle - s.previous.goal)

    @field("The rotation matrices of the arm and its tip")
    def axes(self, s):
        return s.xp.stack([s.xmat[:, 2], s.site_xmat[:, 0]], 1)

    @field("1 near the goal")
    def success(self, s):
        return s.error < 0.3
