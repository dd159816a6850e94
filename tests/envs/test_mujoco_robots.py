"""Task state, the hooks, randomised physics and curricula, on a small model and on the quadruped."""

import copy
from pathlib import Path
from typing import ClassVar

import mujoco
import numpy as np
import pytest
import torch
from mujoco_support import Full, Plain

from scoutrl.algos import PPO
from scoutrl.algos.training.evaluation_task import EvaluationTask
from scoutrl.cli.verbs.run_task import stored_task
from scoutrl.core import ConfigError, StorageError, TrainingError
from scoutrl.envs import make, make_reference
from scoutrl.envs.borrowing import batch_for_playing
from scoutrl.envs.check import check
from scoutrl.envs.check.batch import _returns
from scoutrl.envs.mujoco import QuadrupedJoystick, field


def build(task=Plain, num_envs=3, seed=0, **env_kwargs):
    env = make(task, num_envs, seed=seed, env_kwargs=env_kwargs)
    env.reset()
    return env


def variant(base=Plain, **members):
    return type("Variant", (base,), members)


def random_actions(env, steps):
    shape = (steps, env.num_envs, *env.action_space.shape)
    return 2 * torch.rand(shape, generator=torch.Generator().manual_seed(0)) - 1


def snapshot(env, action):
    step = env.step(action)
    values = {name: getattr(step, name) for name in ("obs", "final_obs", "reward", "terminated", "truncated")}
    return copy.deepcopy(values | {"successor": dict(step.fields), "current": dict(env.current_fields())})


def assert_equal(first, second):
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def scaled_model(model, factors):
    """A copy of the model, changed as a user of plain MuJoCo would change it."""
    model = copy.copy(model)
    masses = np.ones(model.nbody) * factors.get("mass", 1)
    masses[1:] *= factors.get("each_mass", 1)
    model.body_mass *= masses
    model.body_inertia *= masses[:, None]
    model.geom_friction *= factors.get("friction", 1)
    model.dof_damping *= factors.get("damping", 1)
    model.dof_armature *= factors.get("armature", 1)
    model.dof_frictionloss *= factors.get("elbow_frictionloss", 1)
    model.actuator_gainprm *= factors.get("gain", 1)
    model.actuator_biasprm *= factors.get("gain", 1)
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


@pytest.mark.parametrize(
    ("task", "names"),
    [
        (Plain, ("each_mass", "friction", "damping", "armature", "elbow_frictionloss", "gain")),
        ("Hopper-v5", ("mass", "friction", "damping", "gain")),
        ("Ant-v5", ("each_mass", "armature")),
        ("Humanoid-v5", ("mass",)),
    ],
)
def test_each_environment_equals_plain_mujoco_with_its_own_parameters(task, names):
    env = build(task, parameters=dict.fromkeys(names, (0.5, 1.5)), max_episode_steps=12)
    simulations, drawn, starting = {}, set(), range(3)
    for action in random_actions(env, 30):
        for index in starting:
            model = scaled_model(env.model, {name: getattr(env.state, name)[index] for name in names})
            data = mujoco.MjData(model)
            mujoco.mj_resetDataKeyframe(model, data, 0 if task is Plain else -1)
            data.qpos, data.qvel = env.state.qpos[index], env.state.qvel[index]
            mujoco.mj_forward(model, data)
            simulations[index] = model, data
            drawn.add(model.body_mass[1])
        step = env.step(action)
        starting = (step.terminated | step.truncated).nonzero()[:, 0].tolist()
        for index, (model, data) in simulations.items():
            data.ctrl = action[index]
            mujoco.mj_step(model, data, env.task.frame_skip)
            if index not in starting:
                np.testing.assert_array_equal(env.state.qvel[index], data.qvel)
    assert len(drawn) >= 9


def test_the_hooks_do_what_plain_mujoco_would():
    env = build(Full, 1, parameters={"mass": 1, "friction": 1, "gain": 1, "wind": 2}, curriculum=None)
    data, last = mujoco.MjData(env.model), 0.0
    data.qpos, data.qvel = env.state.qpos[0], env.state.qvel[0]
    for count, action in enumerate([0.5, -1.0]):
        env.step(torch.tensor([[action]]))
        data.ctrl = [0.5 + 0.25 * action, last]
        data.body("puck").xfrc_applied[0], data.joint("elbow").qfrc_applied = 20, -0.02 * count
        mujoco.mj_step(env.model, data, 2)
        np.testing.assert_allclose(env.state.qvel[0], data.qvel, atol=1e-9)
        last = action
    assert (env.action_space.shape, env.action_space.low[0], env.action_space.high[0]) == ((1,), -1, 1)


def test_task_state_changes_when_it_should_and_starts_anew():
    env = build(variant(Full, terminated=lambda self, s: None), observation_history=1)
    goals = [env.current_fields()["goal"]]
    for count in range(1, 8):
        step = env.step(torch.zeros(3, 1))
        torch.testing.assert_close(step.fields["error"], (step.fields["elbow_angle"] - goals[-1]).abs())
        assert step.fields["is_odd"].tolist() == [count % 2] * 3
        assert (step.fields["goal"] != goals[-1]).tolist() == [count % 2 == 0] * 3
        goals.append(step.fields["goal"])
        assert_equal(step.final_obs["goal"].float(), torch.stack([goals[-1], goals[max(0, count - 2)]], 1))
    fresh = env.current_fields()
    assert not fresh["is_odd"].any() and (fresh["goal"] != goals[-1]).all()
    assert_equal(step.obs["goal"].float(), fresh["goal"][:, None].repeat(1, 2))
    assert not env.state.time.any() and not env.state.action.any()


def test_terms_add_up_to_the_reward_and_their_means_are_logged():
    env = build(Full, curriculum=None)
    steps = [snapshot(env, action) for action in random_actions(env, 9)]
    for step in steps:
        torch.testing.assert_close(
            step["reward"], step["successor"]["reward_near"] + step["successor"]["reward_effort"]
        )
    means = {
        f"task/{name}": torch.cat([step["successor"][name] for step in steps]).mean().item()
        for name in ("reward_near", "reward_effort", "error")
    }
    assert env.take_metrics() == pytest.approx(means)
    assert env.take_metrics() == {}


def test_observation_noise_has_its_size_and_leaves_the_physics_alone():
    noisy, clean = (build(num_envs=500, observation_noise=each) for each in ([0.1, 0, 0, 0, 0, 2], 0))
    errors = [(noisy.step(action).obs - clean.step(action).obs) for action in random_actions(clean, 8)]
    assert torch.cat(errors).std(0).tolist() == pytest.approx([0.1, 0, 0, 0, 0, 2], rel=0.05)
    assert abs(np.corrcoef(errors[0][:, 0], errors[1][:, 0])[0, 1]) < 0.15


def test_a_history_holds_the_observations_as_they_were_seen_within_the_episode():
    single, stacked = (build(observation_noise=0.1, observation_history=each) for each in (1, 3))
    seen = [single.reset(0).clone()] * 3
    assert_equal(stacked.reset(0), torch.cat(seen, 1))
    for action in random_actions(single, 10):
        one, three = single.step(action), stacked.step(action)
        seen = [*seen[1:], one.final_obs.clone()]
        assert_equal(three.final_obs, torch.cat(seen, 1))
        seen = [one.obs.clone()] * 3 if one.truncated.all() else seen
        assert_equal(three.obs, torch.cat(seen, 1))


def test_an_environment_depends_neither_on_its_neighbours_nor_on_what_is_read():
    few, many = (build(Full, count, curriculum=None) for count in (1, 5))
    for action in random_actions(many, 30):
        theirs, ours = snapshot(many, action), few.step(action[:1])
        assert_equal(ours.obs, {name: part[:1] for name, part in theirs["obs"].items()})


@pytest.mark.parametrize("task", [Full, "QuadrupedJoystick-v0"])
def test_resumes_bit_for_bit(task, tmp_path):
    env, resumed = (build(task, seed=seed, max_episode_steps=7) for seed in (0, 1))
    actions = random_actions(env, 40)
    for action in actions[:11]:
        env.step(action)
    torch.save(env.state_dict(), tmp_path / "state.pt")
    resumed.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))
    for action in actions[11:]:
        assert_equal(snapshot(resumed, action), snapshot(env, action))
    assert resumed.take_metrics() == env.take_metrics()


@pytest.mark.parametrize("task", [Full, "Ant-v5"])
def test_single_environments_are_restored_into_another_batch(task):
    env, other = (build(task, count, count, curriculum=None, max_episode_steps=7) for count in (3, 2))
    actions = random_actions(env, 20)
    for action in actions[:4]:
        env.step(action)
    saved = env.save_instances(torch.tensor([2]))
    other.restore_instances(torch.tensor([0]), saved, with_rng=False)
    assert other.save_instances(torch.tensor([0]))["streams"] != saved["streams"]
    other.restore_instances(torch.tensor([1]), saved, with_rng=True)
    for action in actions[4:]:
        ours, theirs = snapshot(other, action[1:]), snapshot(env, action)
        assert ours["reward"][1] == theirs["reward"][2]
        assert all(torch.equal(ours["current"][name][1], theirs["current"][name][2]) for name in env.fields)
    with pytest.raises(StorageError, match="does not fit 1 environments"):
        build("Hopper-v5").restore_instances(torch.tensor([0]), saved, with_rng=True)


def test_a_state_of_the_first_release_opens_though_sites_and_geoms_now_have_fields(caplog):
    env, resumed, action = build(), build(seed=1), torch.ones(3, 2)
    env.step(action)
    state = env.state_dict()
    released_width = 3 + 3 + 2 + 3 * (3 + 4 + 1)  # qpos, qvel and ctrl; xpos, xquat and contacts of 3 bodies
    resumed.load_state_dict(state | {key: state[key][:, :released_width] for key in ("current", "previous")})
    for _ in range(10):
        assert_equal(resumed.step(action).obs, env.step(action).obs)
    assert "now start from its home keyframe" in caplog.text


def test_sites_and_geoms_give_fields():
    env = build(reset_noise_scale=0)
    start = env.current_fields()["tip_position"]
    assert start[0].tolist() == pytest.approx([1 + 0.3 * np.cos(0.5), 0, 1 - 0.3 * np.sin(0.5)])
    fields = env.step(torch.zeros(3, 2)).fields
    torch.testing.assert_close(
        fields["tip_velocity"], (fields["tip_position"] - start) / 0.02, atol=1e-4, rtol=0
    )
    names = (
        "rim_touches_ground",
        "rim_in_contact",
        "floor_in_contact",
        "hand_touches_ground",
        "hand_in_contact",
    )
    assert [fields[name][0] for name in names] == [1, 1, 1, 0, 0]
    assert_equal(fields["rim_position"], fields["puck_position"])


def test_a_tasks_own_fields_can_be_named_time_and_action():
    members = {name: field("Its own")(lambda self, s: s.x_offset + 7) for name in ("time", "action")}
    fields = build(variant(**members), reset_noise_scale=0).current_fields()
    assert fields["time"][0] == fields["action"][0] == 7


@pytest.mark.parametrize(
    ("settings", "qpos", "ctrl"),
    [
        ({}, [0, 0, 0.5], [0.5, 0]),
        ({"start_keyframe": "high"}, [0, 3, 1], [0, 0]),
        ({"start_keyframe": None}, [0, 0, 0], [0, 0]),
    ],
)
def test_episodes_start_from_the_keyframe(settings, qpos, ctrl):
    state = build(reset_noise_scale=0, **settings).state
    assert (state.qpos[0].tolist(), state.ctrl[0].tolist()) == (qpos, ctrl)


def test_a_curriculum_by_steps_moves_the_range_and_reaches_the_start_of_episodes():
    def initial_state(self, qpos, qvel, noise, distance):
        qpos[:, 0] = distance
        return qpos, qvel

    task = variant(initial_state=initial_state, parameters={"distance": (10, 20)}, max_episode_steps=1)
    env = build(task, 100, curriculum={"distance": {"start": 2, "steps": 400, "levels": 2}})
    for level, low, high in [
        (0, 2, 2),
        (0, 2, 2),
        (0.5, 6, 11),
        (0.5, 6, 11),
        (1, 10, 20),
        (1, 10, 20),
        (1, 10, 20),
    ]:
        offsets = env.current_fields()["x_offset"]
        assert env.take_metrics() == {"curriculum/distance": level}
        assert (
            low <= offsets.min() <= low + 0.1 * (high - low)
            and high - 0.1 * (high - low) <= offsets.max() <= high
        )
        assert_equal(offsets, env.current_fields()["distance"])
        env.step(torch.zeros(100, 2))


class Lottery(Plain):
    """An episode succeeds at once, or else fails at the time limit."""

    parameters: ClassVar = {"chance": 0.0, "help": 0.0}
    curriculum: ClassVar = {"help": {"start": 1, "success": 0.7, "levels": 4, "episodes": 200}}

    def initial_task_state(self, s, noise):
        return {"success": noise.uniform(0, 1, 1)[:, 0] < s.chance + s.help}

    def terminated(self, s):
        return s.success


@pytest.mark.parametrize(("chance", "level"), [(0.05, 0.5), (0.3, 0.75), (0.9, 1)])
def test_a_curriculum_by_success_stops_where_success_does_though_successes_are_quicker(chance, level):
    env = build(Lottery, 100, parameters={"chance": chance})
    for _ in range(100):
        env.step(torch.zeros(100, 2))
    assert env.take_metrics() == {"curriculum/help": level}
    assert (env.current_fields()["help"] == 1 - level).all()
    env.finish_curricula()
    env.reset()
    assert not env.current_fields()["help"].any()


def test_settings_change_single_entries_of_parameters_and_curricula():
    task = variant(Full, parameters={"gain": 2})(parameters={"mass": None}, curriculum={"wind": {"start": 1}})
    assert task.parameters == {"friction": (0.5, 1.5), "gain": 2, "wind": (1, 3)}
    assert task.curriculum["wind"] == Full.curriculum["wind"] | {"start": 1}
    assert "mass" in Full().parameters and not Full(parameters=None).parameters
    assert "parameters" not in vars(Plain())  # it would be taken for an edit of a stored run's task


@pytest.mark.parametrize(
    ("env_kwargs", "message"),
    [
        ({"parameters": {"pcuk_mass": 2}}, "no parameter named pcuk_mass. Did you mean puck_mass"),
        ({"parameters": [1, 2]}, "parameters must map names to values"),
        ({"parameters": {"mass": (2, 1)}}, "lower end first"),
        ({"parameters": {"mass": (1, 2, 3)}}, "a number, or a range"),
        ({"parameters": {"mass": "heavy"}}, "parameters.mass must be a finite number"),
        ({"parameters": {"mass": float("nan")}}, "finite"),
        ({"parameters": {"mass": (0, 1)}}, "must be above 0"),
        ({"parameters": {"friction": -1}}, "must be at least 0"),
        ({"parameters": {"x_damping": 2}}, "would change nothing"),
        ({"curriculum": {"mass": {"start": 1, "steps": 9}}}, "Set parameters.mass"),
        *(
            ({"parameters": {"mass": 2}, "curriculum": {"mass": schedule}}, message)
            for schedule, message in [
                ({"start": 0, "steps": 9}, "must be above 0"),
                ({"start": 1}, "either steps or success"),
                ({"start": 1, "step": 9}, "Did you mean steps"),
                ({"start": 1, "success": 70}, "success must be above 0 and at most 1"),
                ({"start": 1, "success": 0.7}, "a field named success"),
                (1, "must be a mapping"),
            ]
        ),
        ({"observation_noise": [1, 2]}, "one for each of the 6 entries"),
        ({"observation_noise": -1}, "at least 0"),
        ({"observation_noise": {"qpos": 1}}, "takes no keys"),
        ({"start_keyframe": "hihg"}, "no keyframe named hihg"),
        ({"action_size": 3}, "needs action_to_ctrl"),
    ],
)
def test_wrong_settings_are_refused(env_kwargs, message):
    with pytest.raises(ConfigError, match=message):
        build(**env_kwargs)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"next_task_state": lambda self, s, noise: {"gaol": s.goal}}, "Did you mean goal"),
        ({"next_task_state": lambda self, s, noise: {"goal": s.qpos}}, r"shape \(3,\), got shape \(3, 3\)"),
        ({"next_task_state": lambda self, s, noise: {"is_odd": s.time}}, "Start it as float64"),
        ({"initial_task_state": lambda self, s, noise: {"goal": 0.0}}, "got float"),
        ({"initial_task_state": lambda self, s, noise: {"error": s.time}}, "two fields named error"),
        ({"action_to_ctrl": lambda self, s, action: action}, r"shape \(3, 2\), got shape \(3, 1\)"),
        ({"applied_forces": lambda self, s: {"puck": s.time}}, "not a joint"),
        ({"applied_forces": lambda self, s: {"puck": s.ctrl}}, "a body 3 or 6"),
        ({"reward": lambda self, s: {"near": s.qpos}}, r"reward\['near'\] must return"),
        ({"observation": lambda self, s: {"goal": s.goal}}, r"observation\['goal'\] must return"),
        ({"observation_noise": {"joint": 1}}, "Did you mean joints"),
        ({"logged_fields": ("eror",)}, "Did you mean error"),
    ],
)
def test_a_wrong_hook_is_refused_when_the_task_is_built(members, message):
    with pytest.raises(ConfigError, match=message):
        build(variant(Full, **members))


def test_a_nan_action_is_named_even_if_the_hook_hides_it():
    env = build(variant(action_to_ctrl=lambda self, s, action: s.action))
    with pytest.raises(TrainingError, match="environment 1: the action is NaN"):
        env.step(torch.tensor([[0, 0], [0, torch.nan], [0, 0]]))


def test_check_reports_a_start_outside_the_limits():
    assert not check(Plain, seconds=0.1).findings
    (warning,) = check(Plain, {"start_keyframe": None, "reset_noise_scale": 0}, seconds=0.1).warnings
    assert "elbow at 0.00, not 0.17 to 1.57" in warning.problem


def test_check_reports_the_return_of_random_play():
    task = variant(max_episode_steps=1, reward=lambda self, s, *_: 0 * s.qpos[:, 0] + 2.5)
    assert check(task, seconds=0.1).facts["random play"].endswith(" episodes, mean return 2.5")


def test_the_return_of_random_play_does_not_favour_short_episodes():
    costs, ended = -torch.ones(4, 2), torch.tensor([[True, False]] * 4)
    assert _returns(costs, ended) == "8 steps, 2 episodes, mean return -2.5 so far (1 had not ended)"
    ended[2, 1] = True
    assert _returns(costs, ended) == "8 steps, 2 episodes, mean return -2"


def test_check_does_not_take_a_moving_curriculum_for_unseeded_randomness():
    task = variant(
        parameters={"wind": 2.0},
        curriculum={"wind": {"start": 0, "steps": 8}},
        observation=lambda self, s: s.wind[:, None] + s.qpos,
    )
    assert not check(task, seconds=0.1).errors


def test_a_randomised_built_in_body_never_falls_back_on_gymnasiums():
    heavy = {"parameters": {"mass": 2}}
    assert make_reference("Hopper-v5", env_kwargs=heavy).backend == "mujoco"
    assert make_reference("Hopper-v5", env_kwargs={"frame_skip": 2}).backend == "gymnasium"
    with pytest.raises(ConfigError, match="only the mujoco and warp backends take parameters"):
        make("Hopper-v5", backend="gymnasium", env_kwargs=heavy)
    with pytest.raises(ConfigError, match="no setting named frame_skp"):
        make("Hopper-v5", env_kwargs=heavy | {"frame_skp": 2})


def test_an_evaluation_that_changes_one_parameter_keeps_the_others_of_training():
    trained, change = {"parameters": {"mass": 2, "gain": 3}}, {"parameters": {"friction": 4, "gain": None}}
    expected = {"parameters": {"mass": 2, "gain": None, "friction": 4}}
    with batch_for_playing(build(**trained), env_kwargs=change) as batch:
        assert batch.task.parameters == {"mass": 2, "friction": 4}
    command = {"env": None, "env_kwargs": change, "wrappers": None}
    assert stored_task({"env": "Hopper-v5", "env_kwargs": trained}, command)[1] == expected
    task = EvaluationTask.of(Plain, trained, None, eval_env=None, eval_env_kwargs=change, eval_wrappers=None)
    assert task.kwargs == expected


def test_training_logs_terms_and_levels_and_evaluates_at_the_last_level():
    task = variant(
        parameters={"help": 0},
        curriculum={"help": {"start": 1, "steps": 1000}},
        reward=lambda self, s: {"help": s.help, "alive": 0 * s.help + 1},
    )
    rows = []
    agent = PPO(task, PPO.Config(rollout_steps=8, hidden=(8,)), num_envs=4)
    summary = agent.learn(32, eval_episodes=2, callback=rows.append, progress=False)
    assert (rows[0]["task/reward_help"], rows[0]["curriculum/help"], rows[0]["episode_return"]) == (1, 0, 14)
    assert summary["eval_return"] == 7


def test_the_quadruped_stands_in_its_home_pose_until_a_push_gives_it_the_stated_speed():
    calm = {"mass": 1, "friction": 1, "push_speed": 1}
    env = build("QuadrupedJoystick-v0", 20, parameters=calm, leg_lift=0, push_seconds_range=(1.01, 1.01))
    still, impulse = torch.zeros(20, 12), 0
    for _ in range(50):
        step = env.step(still)
    fields = step.fields
    assert fields["foot_contacts"].all() and fields["foot_heights"].abs().max() < 0.005
    assert (fields["gravity_direction"][:, 2] < -0.99).all() and (step.reward > 0).all()
    speeds = fields["command"][:, :2].norm(dim=1)
    torch.testing.assert_close(fields["tracking_error"], speeds, atol=0.05, rtol=0)
    assert speeds.min() == 0 and 0.8 < speeds.max() <= 1 + 1e-6
    for _ in range(10):
        impulse += env.current_fields()["push_force"] * env.dt
        env.step(still)
    assert (impulse.norm(dim=1) / env.model.body_mass.sum()).tolist() == pytest.approx([1] * 20)


def test_without_an_action_the_quadruped_lifts_diagonal_feet_in_turn():
    env = build("QuadrupedJoystick-v0", 10, parameters={"mass": 1, "push_speed": 0})
    steps = [snapshot(env, torch.zeros(10, 12))["successor"] for _ in range(64)]
    is_moving = steps[0]["command"].any(1)
    # A stride is 16 steps. The feet are highest a little after the middle of their swings.
    first, second = (steps[index]["foot_heights"][is_moving].mean(0) > 0.01 for index in (53, 61))
    assert (first.tolist(), second.tolist()) == ([True, False, False, True], [False, True, True, False])


def test_the_quadruped_senses_in_its_own_axes():
    def initial_state(self, qpos, qvel, noise):
        qpos[:, 3:7], qvel[:, :3] = [0.5, 0.5, 0.5, 0.5], [1, 2, 3]  # it faces y, and its left side is up
        return qpos, qvel

    fields = build(variant(QuadrupedJoystick, initial_state=initial_state)).current_fields()
    assert fields["local_velocity"][0].tolist() == pytest.approx([2, 3, 1])
    assert fields["gravity_direction"][0].tolist() == pytest.approx([0, -1, 0])


@pytest.mark.parametrize(
    ("env_kwargs", "message"),
    [({"parameters": {"delay": 2}}, "from 0 to 1"), ({"feet": ["FL", "FR", "RL", "toe"]}, "four geoms")],
)
def test_wrong_settings_of_the_quadruped_are_refused(env_kwargs, message):
    with pytest.raises(ConfigError, match=message):
        build("QuadrupedJoystick-v0", **env_kwargs)


def test_the_go1_example_stands_on_menageries_model(example):
    assets = Path(pytest.importorskip("envpool_assets_mujoco_large").__path__[0])
    (scene,) = assets.glob("mujoco/playground/*/*/unitree_go1/scene.xml")
    env = build(example("go1").Go1, xml_file=scene, leg_lift=0)
    for _ in range(40):
        step = env.step(torch.zeros(3, 12))
        assert not step.terminated.any()
    assert step.fields["foot_contacts"].all() and env.dt == pytest.approx(0.02)
