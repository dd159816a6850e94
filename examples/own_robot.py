"""Your own robot: an MJCF file and a task class, trained with PPO.

python examples/own_robot.py [steps]
"""

import sys

from scoutrl.envs.mujoco import MujocoTask, field


class Reach(MujocoTask):
    """Bring the fingertip to a target that is somewhere else in every episode."""

    xml_file = "own_robot.xml"
    frame_skip = 4
    max_episode_steps = 100
    effort_weight: float = 0.01  # annotated, so env_kwargs can change it

    def initial_state(self, qpos, qvel, noise):
        qpos[:, :2] += noise.uniform(-0.5, 0.5, 2)  # shoulder and elbow
        qpos[:, 2:] += noise.uniform(-0.4, 0.4, 2)  # the target
        return qpos, qvel

    def observation(self, s):
        angles = s.qpos[:, :2]
        parts = [s.xp.cos(angles), s.xp.sin(angles), s.qvel[:, :2], s.target_position - s.fingertip]
        return s.xp.concatenate(parts, axis=1)

    def reward(self, s):
        return -s.distance - self.effort_weight * (s.ctrl**2).sum(1)

    def terminated(self, s):
        return s.distance < 0.04

    @field("Distance from the fingertip to the target (m)")
    def distance(self, s):
        # `fingertip` is a sensor of the model, and `target` is one of its bodies.
        return s.xp.sqrt(((s.target_position - s.fingertip) ** 2).sum(1))


def main(steps: int) -> None:
    from scoutrl.algos import PPO, evaluate
    from scoutrl.envs import make

    env = make(Reach, num_envs=32, seed=0)  # add backend="warp" for physics on the GPU
    for name, description in env.fields.items():
        print(f"{name:28} {description.description}")
    agent = PPO(env, seed=0)
    print("Before training:", evaluate(agent.policy, Reach, episodes=20))
    agent.learn(steps)
    print("After training: ", evaluate(agent.policy, Reach, episodes=20))


if __name__ == "__main__":
    main(int(float(sys.argv[1])) if len(sys.argv) > 1 else 300_000)
