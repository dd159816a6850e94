"""A user's own model and task class on the threaded backend."""

import math
import runpy
from pathlib import Path

import mujoco
import numpy as np
import pytest
import torch

from scoutrl.core import ConfigError, TrainingError
from scoutrl.envs.mujoco import MujocoTask, field, is_task, make_mujoco

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_robot.py"

MODEL = """
<mujoco>
  {options}
  <worldbody>
    <geom type="plane" size="5 5 1"/>
    <body name="ball" pos="0 0 0.3"><freejoint name="ball"/><geom size="0.1"/></body>
    <body name="left arm" pos="1 0 1">
      <joint name="elbow" axis="0 1 0"/><geom size="0.05" pos="0.2 0 0"/>
      <body name="hand"><joint name="wrist" type="ball"/><geom size="0.05" pos="0.3 0 0"/></body>
    </body>
    {bodies}
  </worldbody>
  <actuator><motor joint="elbow" ctrlrange="-2 2" gear="{gear}"/></actuator>
  <sensor><jointpos name="elbow_angle" joint="elbow"/><subtreecom name="qpos" body="ball"/></sensor>
</mujoco>
"""


class Swing(MujocoTask):
    frame_skip = 10
    bonus: float = 0.0

    def reward(self, s):
        return s.elbow_speed + self.bonus


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def build(task=Swing, options="", bodies="", gear=1, **env_kwargs):
        Path("model.xml").write_text(MODEL.format(options=options, bodies=bodies, gear=gear))
        env_kwargs = {"xml_file": "model.xml", **env_kwargs}
        return make_mujoco(task, num_envs=2, seed=0, device=torch.device("cpu"), env_kwargs=env_kwargs)

    return build


def test_fields_are_named_after_the_model_and_follow_mujoco(build):
    env = build(reset_noise_scale=0)
    env.reset()
    model = mujoco.MjModel.from_xml_path("model.xml")
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    landed = []
    for _ in range(20):
        step = env.step(torch.full((2, 1), 0.1))
        before = data.body("left arm").xpos.copy(), data.body("ball").xpos.copy()
        data.ctrl[:] = np.float32(0.1)
        mujoco.mj_step(model, data, 10)
        expected = {
            "elbow_angle": data.joint("elbow").qpos[0],
            "elbow_speed": data.joint("elbow").qvel[0],
            "wrist_rotation": data.joint("wrist").qpos,
            "ball_angular_velocity": data.joint("ball").qvel[3:],
            "ball_velocity": (data.body("ball").xpos - before[1]) / 0.02,
            "left_arm_position": before[0],
            "hand_orientation": data.body("hand").xquat,
            "ball_touches_ground": data.ncon,
            "hand_touches_ground": 0,
            "sensor_elbow_angle": data.sensor("elbow_angle").data[0],
            "sensor_qpos": data.sensor("qpos").data,
        }
        for name, value in expected.items():
            np.testing.assert_allclose(step.fields[name][1], value, rtol=1e-6, atol=1e-9, err_msg=name)
        np.testing.assert_array_equal(step.obs[0], np.concatenate([data.qpos, data.qvel]))
        landed.append(data.ncon)
    assert set(landed) == {0, 1}
    assert (env.name, env.action_space.high[0], env.render_fps) == ("Swing", 2, 50)


def test_settings_come_from_the_instance_then_env_kwargs(build):
    task = Swing(bonus=5, frame_skip=3)
    env = build(task, bonus=100)
    env.reset()
    step = env.step(torch.zeros(2, 1))
    torch.testing.assert_close(step.reward, step.fields["elbow_speed"] + 100)
    assert (task.bonus, env.task.frame_skip) == (5, 3)
    assert is_task(task) and is_task(Swing)
    assert not any(map(is_task, ("Hopper-v5", dict, lambda: task)))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"reward": MujocoTask.reward}, "must define reward"),
        ({"reward": lambda self, s: s.qpos[:, :1]}, r"reward must return .* \(2,\), got shape \(2, 1\)"),
        ({"reward": lambda self, s: 1.0}, "got float"),
        ({"reward": lambda self, s: s.elbow_sped}, "Did you mean elbow_speed"),
        ({"reward": lambda self, s: s.cvel.sum((1, 2))}, "add it to the task's `arrays`"),
        ({"observation": lambda self, s: s.elbow_angle}, "observation must return"),
        ({"terminated": lambda self, s: s.elbow_angle}, "must return booleans"),
        ({"initial_state": lambda self, qpos, qvel, noise: qpos}, "must return qpos and qvel"),
        ({"arrays": ("efc_J",)}, "arrays can hold"),
        ({"qvel": field("Speed (m/s)")(lambda self, s: s.qpos)}, "cannot name a field qvel"),
    ],
)
def test_a_wrong_task_is_refused_when_it_is_built(build, members, message):
    with pytest.raises(ConfigError, match=message):
        build(type("Wrong", (Swing,), members))


def test_a_missing_or_broken_model_is_named(build):
    with pytest.raises(ConfigError, match=r"absent\.xml does not exist"):
        build(xml_file="absent.xml")
    with pytest.raises(ConfigError, match=r"cannot load model\.xml"):
        build(bodies="<boddy/>")


def test_divergence_stops_the_run_and_leaves_no_log_file(build):
    env = build(gear=1e12)
    env.reset()
    with pytest.raises(TrainingError, match="environment 1: the simulation diverged"):
        env.step(torch.tensor([[0.0], [2.0]]))
    assert [path.name for path in Path().iterdir()] == ["model.xml"]
    env.reset()
    assert env.step(torch.zeros(2, 1)).obs.isfinite().all()


@pytest.mark.skipif(not hasattr(mujoco, "MjLogConfig"), reason="older MuJoCo cannot catch its own errors")
@pytest.mark.parametrize("kilobytes", [20, 90])
def test_running_out_of_memory_is_an_exception(build, kilobytes):
    box = '<body pos="{} 2 0.15"><freejoint/><geom type="box" size="0.1 0.1 0.1"/></body>'
    env = build(options=f'<size memory="{kilobytes}K"/>', bodies="".join(map(box.format, range(20))))
    with pytest.raises(TrainingError, match="memory"):
        env.reset()
        for _ in range(20):
            env.step(torch.zeros(2, 1))


def test_the_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(EXAMPLE))
    env = make_mujoco(example["Reach"], num_envs=1, seed=0, device=torch.device("cpu"))
    env.reset()
    shoulder, elbow, x, z = env.state.qpos[0]
    tip = [0.3 * (f(shoulder) + f(shoulder + elbow)) for f in (math.cos, math.sin)]
    assert env.current_fields()["distance"].item() == pytest.approx(math.hypot(tip[0] - x, -tip[1] - z))
    example["main"](4096)
    assert "After training" in capsys.readouterr().out
