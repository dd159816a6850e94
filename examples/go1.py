"""The joystick task on a real robot's model: Unitree's Go1, from MuJoCo Menagerie.

git clone https://github.com/google-deepmind/mujoco_menagerie
python examples/go1.py mujoco_menagerie/unitree_go1/scene.xml [steps]
"""

import sys

from scoutrl.envs.mujoco import QuadrupedJoystick


class Go1(QuadrupedJoystick):
    """Menagerie's model has the `home` keyframe and the feet FL, FR, RL and RR that the task looks for."""

    xml_file = ""  # the model is not ours to ship, so its path is given in env_kwargs
    frame_skip = 4
    camera_name = "tracking"
    stiffness: float = 35.0  # N m/rad
    damping: float = 0.5  # N m s/rad

    def setup(self, model):
        model.opt.timestep = 0.005  # with frame_skip, the policy acts 50 times a second

        # The file's servos are much stiffer than those that a real Go1 walks with.
        model.actuator_gainprm[:, 0] = self.stiffness
        model.actuator_biasprm[:, 1] = -self.stiffness
        model.dof_damping[6:] = self.damping

        # The robot collides with the ground and not with itself, which makes a step cheaper.
        model.geom_conaffinity[model.geom_bodyid > 0] = 0
        super().setup(model)


def main(xml_file: str, steps: int) -> None:
    from scoutrl.algos import PPO, record_video

    def show(metrics):
        print(f"{agent.steps:>9,} steps: tracking error {metrics['task/tracking_error']:.2f} m/s")

    task = Go1(xml_file=xml_file)
    with PPO(task, run_dir="runs/go1") as agent:
        agent.learn(steps, log_every=max(1, steps // 20), callback=show, progress=False)
    record_video(agent.policy, task, "runs/go1/walk.gif", episodes=1, max_steps=500)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(sys.argv[1], int(float(sys.argv[2])) if len(sys.argv) > 2 else 3_000_000)
