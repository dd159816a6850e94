"""A MuJoCo task whose only reward is at the far end of a maze, where random pushes never lead.

scoutrl train algo=go_explore env=examples.ball_maze:BallMaze steps=6e5
"""

from scoutrl.envs.mujoco import MujocoTask


class BallMaze(MujocoTask):
    """Push a ball to the goal. The observation is its position and velocity."""

    xml_file = "ball_maze.xml"
    frame_skip = 5
    max_episode_steps = 200
    reset_noise_scale: float = 0.3

    def reward(self, s):
        return 1.0 * self.terminated(s)

    def terminated(self, s):
        return (s.to_goal[:, :2] ** 2).sum(1) < 0.5**2
