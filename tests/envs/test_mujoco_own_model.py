"""A user's own model and task class on the threaded backend."""

import itertools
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
        *(
            ({name: field("Speed (m/s)")(lambda self, s: s.qpos)}, f"field named {name}, and a setting")
            for name in ("bonus", "camera_name", "max_contacts", "render_mode")
        ),
        ({"total": field("Sum")(lambda self, s: s.previous.total + 1)}, "more than 32 steps back"),
    ],
)
def test_a_wrong_task_is_refused_when_it_is_built(build, members, message):
    with pytest.raises(ConfigError, match=message):
        build(type("Wrong", (Swing,), members))


class Smooth(Swing):
    max_episode_steps = 6

    def observation(self, s):
        return s.xp.concatenate([s.ball_velocity, s.previous.ball_velocity, s.previous.acceleration], axis=1)

    def reward(self, s):
        return s.previous.ball_velocity[:, 2]

    @field("Acceleration of the ball (m/s²)")
    def acceleration(self, s):
        return (s.ball_velocity - s.previous.ball_velocity) / s.dt


def test_earlier_states_have_their_true_fields_within_each_episode(build):
    env = build(Smooth)
    env.reset()
    for count in range(14):
        if count == 1:  # so that the two episodes end at different steps
            env.load_state_dict(env.state_dict() | {"episode_steps": torch.tensor([1, 3])})
        velocity, acceleration = (env.current_fields()[name] for name in ("ball_velocity", "acceleration"))
        step = env.step(torch.zeros(2, 1))
        torch.testing.assert_close(step.reward, velocity[:, 2])
        torch.testing.assert_close(step.final_obs[:, 3:].float(), torch.cat([velocity, acceleration], 1))
        assert not step.obs[step.truncated].any()
    assert acceleration[1, 2].item() == pytest.approx(-9.81, rel=1e-3)


def test_earlier_states_are_saved_and_a_released_checkpoint_without_them_opens(build):
    env, resumed, actions = build(Smooth), build(Smooth), torch.ones(2, 1)
    env.reset()
    for _ in range(4):
        env.step(actions)
    state = env.state_dict()
    resumed.load_state_dict(state)
    step = env.step(actions)
    assert torch.equal(resumed.step(actions).obs, step.obs)
    del state["earlier"]
    resumed.load_state_dict(state)
    assert torch.equal(resumed.step(actions).reward, step.reward)


def ball_height(self, s):
    return s.ball_position[:, 2]


@pytest.mark.parametrize(
    ("members", "env_kwargs", "size"),
    [
        ({"height": field("Height (m)")(ball_height)}, {}, (480, 480)),
        ({"height": field("Height (m)")(ball_height)}, {"height": 32, "width": 48}, (48, 32)),
        ({"height": 1.25, "width": 2}, {"height": 0.5}, (480, 480)),
        ({"setup": lambda self, model: setattr(self, "height", 0.3)}, {"width": 8}, (8, 480)),
        ({"height": 64}, {}, (480, 64)),
    ],
)
def test_a_tasks_own_width_or_height_is_not_the_pictures(build, members, env_kwargs, size):
    env = build(type("Tall", (Swing,), members), **env_kwargs)
    env.reset()
    assert env.task.picture_size == size
    if callable(members.get("height")):
        assert torch.equal(env.current_fields()["height"], env.current_fields()["ball_position"][:, 2])
    elif "width" in members:
        assert (env.task.height, env.task.width) == (0.5, 2)


def test_a_task_with_a_field_named_height_is_drawn(build):
    env = build(type("Jump", (Swing,), {"height": field("Height (m)")(ball_height)}), width=32)
    env.reset()
    try:
        assert env.render().shape == (480, 32, 3)
    except ConfigError as error:
        pytest.skip(str(error))  # there is no OpenGL
    finally:
        env.close()


def test_a_field_hides_no_part_of_the_model_and_is_not_hidden_by_setup(build):
    members = {
        "elbow_speed": field("In degrees")(lambda self, s: np.degrees(s.joint_elbow_speed)),
        "setup": lambda self, model: setattr(self, "elbow_speed", 0),
    }
    env = build(type("Degrees", (Swing,), members))
    env.reset()
    fields = env.step(torch.ones(2, 1)).fields
    torch.testing.assert_close(fields["elbow_speed"], fields["joint_elbow_speed"].rad2deg())


def test_a_flex_with_ipc_contacts_is_refused(build):
    cloth = '<flexcomp name="cloth" count="2 2 1" spacing=".1 .1 .1" pos="0 1 1" dim="2">{}</flexcomp>'
    options = '<option integrator="discrete" solver="CG"/>'
    with pytest.raises(ConfigError, match='flex with ipc="true"'):
        build(options=options, bodies=cloth.format('<contact ipc="true"/><edge equality="true"/>'))


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (lambda model: model.body("ball").mass.fill(7), "body_mass"),
        (lambda model: model.geom_friction.fill(0.1), "geom_friction"),
        (lambda model: model.opt.gravity.fill(0), "opt"),
        (lambda model: setattr(model.opt, "density", 1.2), "opt"),
    ],
)
@pytest.mark.parametrize("calls_before", [0, 2])
def test_a_task_that_writes_to_the_shared_model_is_refused(build, write, name, calls_before):
    class Randomised(Swing):
        def setup(self, model):
            self.model, self.calls = model, itertools.count()

        def initial_state(self, qpos, qvel, noise):
            if next(self.calls) == calls_before:
                write(self.model)
            return qpos, qvel

    with pytest.raises(ConfigError, match=f"Randomised writes to model.{name},"):
        env = build(Randomised)
        env.reset()
        env.reset()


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
