"""A contact task with a sparse reward, which privileged actions make learnable.

scoutrl train env=examples.puck:Puck steps=5e5
"""

from scoutrl.envs.mujoco import MujocoTask, field


class Puck(MujocoTask):
    """Push a puck to the middle of the table. At first the agent may also move it as if by a magnet."""

    xml_file = "puck.xml"
    frame_skip = 5
    max_episode_steps = 80
    privileged_actions = 2
    curriculum = {"privilege": {"start": 1, "success": 0.7, "levels": 20}}
    distance: float = 1.2
    magnet: float = 10.0

    def initial_state(self, qpos, qvel, noise):
        angles, xp = noise.uniform(0, 6.283, 2), noise.xp
        hand, puck = (xp.stack([xp.cos(angle), xp.sin(angle)], axis=1) for angle in angles.T)
        return xp.concatenate([0.6 * hand, self.distance * puck], axis=1), qvel

    def observation(self, s):
        return s.xp.concatenate([s.qpos, s.qpos[:, 2:] - s.qpos[:, :2], s.qvel], axis=1)

    def applied_forces(self, s):
        # The magnet's reach shrinks too, so the hand learns to stay with the puck before it has to push.
        gap = ((s.qpos[:, 2:] - s.qpos[:, :2]) ** 2).sum(1) ** 0.5
        force = self.magnet * s.privileged_action * (gap < 0.4 + 2 * s.privilege)[:, None]
        return {"puck_x": force[:, 0], "puck_y": force[:, 1]}

    def reward(self, s):
        return 1.0 * self.terminated(s)

    def terminated(self, s):
        return (s.qpos[:, 2:] ** 2).sum(1) < 0.25**2

    @field("Whether the puck is on the goal")
    def success(self, s):
        return self.terminated(s)
