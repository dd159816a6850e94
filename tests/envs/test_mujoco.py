"""The threaded MuJoCo backend against Gymnasium."""

import copy
import inspect
import subprocess
import sys

import gymnasium as gym
import mujoco
import numba
import numpy as np
import pytest
import torch

from scoutrl.core import ConfigError, StorageError, TrainingError
from scoutrl.envs.mujoco import make_mujoco, quiet_mujoco, supports
from scoutrl.envs.mujoco.locomotion import TASKS as LOCOMOTION

VARIANTS = [
    ("Hopper-v5", {"terminate_when_unhealthy": False, "healthy_reward": 2.0, "frame_skip": 2}),
    ("Hopper-v5", {"healthy_state_range": (-3, 3), "healthy_angle_range": [-1, 1], "ctrl_cost_weight": 1}),
    ("Walker2d-v5", {"xml_file": "walker2d.xml", "healthy_z_range": (1.2, 2), "forward_reward_weight": 3}),
    ("HalfCheetah-v5", {"exclude_current_positions_from_observation": False, "reset_noise_scale": 0.3}),
    ("Swimmer-v5", {"exclude_current_positions_from_observation": False, "frame_skip": 7}),
    ("Ant-v5", {"main_body": "aux_1", "contact_force_range": (-5, 20), "healthy_z_range": (0.5, 0.9)}),
    ("Ant-v5", {"include_cfrc_ext_in_observation": False, "contact_cost_weight": 0.1}),
    ("Humanoid-v5", {"include_cinert_in_observation": False, "contact_cost_range": (0.01, 0.05)}),
    ("Humanoid-v5", {"include_cvel_in_observation": False, "include_qfrc_actuator_in_observation": False}),
]


def build(env_id, num_envs=3, seed=0, **env_kwargs):
    return make_mujoco(
        env_id, num_envs=num_envs, seed=seed, device=torch.device("cpu"), env_kwargs=env_kwargs
    )


def reference(env_id, **env_kwargs):
    quiet_mujoco()
    return gym.make(env_id, **env_kwargs)


def start_like(theirs, ours, index):
    """Begin a Gymnasium episode from the state that ours has drawn."""
    theirs.reset(seed=0)
    inner = theirs.unwrapped
    mujoco.mj_resetData(inner.model, inner.data)
    inner.set_state(ours.state.qpos[index], ours.state.qvel[index])
    return inner._get_obs(), inner._get_reset_info()


def random_actions(env, steps, seed=0):
    """A little beyond the bounds, where MuJoCo clips the force but Gymnasium charges for all of it."""
    shape = (steps, env.num_envs, *env.action_space.shape)
    draws = np.random.default_rng(seed).uniform(-1.2, 1.2, shape) * env.action_space.high
    return torch.tensor(draws, dtype=torch.float32)


def assert_fields_match(fields, index, info):
    for name, value in info.items():
        np.testing.assert_allclose(fields[name][index], value, rtol=1e-6, atol=1e-6, err_msg=name)


@pytest.mark.parametrize(("env_id", "env_kwargs"), [(env_id, {}) for env_id in LOCOMOTION] + VARIANTS)
def test_matches_gymnasium_step_for_step(env_id, env_kwargs):
    ours = build(env_id, max_episode_steps=45, **env_kwargs)
    theirs = [reference(env_id, max_episode_steps=45, **env_kwargs) for _ in range(ours.num_envs)]
    assert ours.observation_space == theirs[0].observation_space
    assert ours.action_space == theirs[0].action_space
    assert ours.render_fps == theirs[0].metadata["render_fps"]

    def assert_same_start(obs, index):
        their_obs, info = start_like(theirs[index], ours, index)
        np.testing.assert_array_equal(obs[index], their_obs)
        assert_fields_match(ours.current_fields(), index, info)

    obs = ours.reset()
    for index in range(ours.num_envs):
        assert_same_start(obs, index)
    episodes = 0
    for actions in random_actions(ours, 100):
        step = ours.step(actions)
        for index, env in enumerate(theirs):
            obs, reward, terminated, truncated, info = env.step(actions[index].numpy())
            np.testing.assert_array_equal(step.final_obs[index], obs)
            assert step.reward[index].item() == pytest.approx(reward, rel=1e-6, abs=2e-6)
            assert step.terminated[index] == terminated
            assert step.truncated[index] == (truncated and not terminated)
            assert_fields_match(step.fields, index, info)
            if terminated or truncated:
                episodes += 1
                assert_same_start(step.obs, index)
            else:
                np.testing.assert_array_equal(step.obs[index], obs)
    assert episodes >= 6


@pytest.mark.parametrize("env_id", LOCOMOTION)
def test_starts_are_spread_like_gymnasiums(env_id):
    ours, theirs = build(env_id, num_envs=400), reference(env_id).unwrapped
    ours.reset()
    our_starts = np.concatenate([ours.state.qpos, ours.state.qvel], axis=1)
    their_starts = []
    for seed in range(400):
        theirs.reset(seed=seed)
        their_starts.append(theirs.state_vector())
    spread = np.std(their_starts, axis=0)
    np.testing.assert_allclose(our_starts.std(0), spread, rtol=0.2)
    assert (np.abs(our_starts.mean(0) - np.mean(their_starts, axis=0)) < 0.3 * spread).all()
    # The largest deviation tells a uniform distribution from a normal one.
    peaks = [
        np.abs(starts - np.mean(starts, axis=0)).max(0) / spread for starts in (our_starts, their_starts)
    ]
    np.testing.assert_array_equal(peaks[0] > 2.2, peaks[1] > 2.2)
    assert np.abs(np.corrcoef(our_starts.T) - np.eye(len(spread))).max() < 0.25


@pytest.mark.parametrize("env_id", LOCOMOTION)
def test_accepts_every_argument_of_gymnasium_with_the_same_default(env_id):
    task = build(env_id).task
    for name, parameter in inspect.signature(type(reference(env_id).unwrapped)).parameters.items():
        if name not in ("kwargs", "default_camera_config"):
            assert getattr(task, name) == parameter.default, name
            assert supports(env_id, {name: parameter.default}) is None


@pytest.mark.parametrize("env_id", ["Walker2d-v5", "HalfCheetah-v5", "Ant-v5", "Humanoid-v5"])
def test_ground_contacts_are_those_in_mujocos_list(env_id):
    settings = {} if env_id == "HalfCheetah-v5" else {"terminate_when_unhealthy": False}
    ours, theirs = build(env_id, num_envs=1, **settings), reference(env_id, **settings)
    ours.reset()
    start_like(theirs, ours, 0)
    model, data = theirs.unwrapped.model, theirs.unwrapped.data
    feet = {foot: model.geom(geom).bodyid[0] for foot, geom in ours.task.feet.items()}
    seen = set()
    for actions in random_actions(ours, 150):
        fields = ours.step(actions).fields
        theirs.step(actions[0].numpy())
        pairs = model.geom_bodyid[data.contact.geom[data.contact.exclude == 0]]
        grounded = {max(pair) for pair in pairs if min(pair) == 0}
        for foot, body in feet.items():
            assert fields[f"{foot}_touches_ground"].item() == (body in grounded)
        assert fields["body_touches_ground"].item() == bool(grounded - set(feet.values()))
        seen.add(frozenset(grounded))
    assert len(seen) > 2


def test_torso_fields_agree_with_mujocos_frames():
    env = build("Ant-v5", num_envs=8, reset_noise_scale=0.5)
    env.reset()
    fields = env.current_fields()
    for index in range(env.num_envs):
        frame = np.zeros(9)
        mujoco.mju_quat2Mat(frame, env.state.xquat[index, 1])
        assert fields["torso_upright"][index].item() == pytest.approx(frame[8], abs=1e-6)
        assert fields["torso_heading"][index].item() == pytest.approx(
            np.arctan2(frame[3], frame[0]), abs=1e-6
        )
        assert fields["torso_height"][index].item() == pytest.approx(env.state.xpos[index, 1, 2])


@pytest.mark.parametrize("env_id", LOCOMOTION)
def test_fields_are_taken_before_and_after_the_reset(env_id):
    env = build(env_id, max_episode_steps=2)
    env.reset()
    first, second = random_actions(env, 2)
    step = env.step(first)
    for name, field in env.fields.items():
        assert field.description and "\n" not in field.description
        assert (step.fields[name].dtype, step.fields[name].shape) == (torch.float32, (3, *field.shape))
        assert torch.equal(step.fields[name], env.current_fields()[name])
    step = env.step(second)
    assert step.truncated.all()
    assert (step.fields["x_velocity"] != 0).all()
    assert (env.current_fields()["x_velocity"] == 0).all()
    assert (env.current_fields()["joint_angles"] != step.fields["joint_angles"]).all()


def test_termination_beats_truncation():
    env = build("Hopper-v5", max_episode_steps=1, healthy_z_range=(5, 6))
    env.reset()
    step = env.step(torch.zeros(3, 3))
    assert step.terminated.all() and not step.truncated.any()


def trajectory(env, actions):
    rows = []
    for action in actions:
        rows += [values.flatten().double() for values in env.current_fields().values()]
        step = env.step(action)
        results = (
            step.obs,
            step.final_obs,
            step.reward,
            step.terminated,
            step.truncated,
            *step.fields.values(),
        )
        rows += [values.flatten().double().clone() for values in results]
    return torch.cat(rows)


def test_seeds():
    env = build("Hopper-v5", seed=7)
    first, second = env.reset().clone(), env.reset().clone()
    assert len(torch.cat([first, second, build("Hopper-v5", seed=8).reset()]).unique(dim=0)) == 9
    trajectory(env, random_actions(env, 40))
    assert torch.equal(env.reset(7), first)
    assert torch.equal(env.reset(), second)
    assert torch.equal(build("Hopper-v5", num_envs=1, seed=7).reset()[0], first[0])


@pytest.mark.parametrize("env_id", LOCOMOTION)
def test_resumes_bit_for_bit(env_id, tmp_path):
    env, resumed = build(env_id, max_episode_steps=17), build(env_id, seed=1, max_episode_steps=17)
    actions = random_actions(env, 60)
    env.reset()
    resumed.reset()
    resumed.reset()
    for action in actions[:30]:
        obs = env.step(action).obs.clone()
    state = env.state_dict()
    expected = trajectory(env, actions[30:])
    torch.save(state, tmp_path / "state.pt")
    assert torch.equal(resumed.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True)), obs)
    assert torch.equal(trajectory(resumed, actions[30:]), expected)


@pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="needs two cores")
@pytest.mark.parametrize("env_id", ["Hopper-v5", "Humanoid-v5"])
def test_results_do_not_depend_on_the_thread_count(env_id):
    results, before = [], torch.get_num_threads()
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            env = build(env_id, num_envs=9, max_episode_steps=12)
            env.reset()
            results.append(trajectory(env, random_actions(env, 25)))
    finally:
        torch.set_num_threads(before)
    assert torch.equal(*results)


def test_misuse_is_named():
    env = build("Hopper-v5")
    with pytest.raises(TrainingError, match=r"Call reset\(\)"):
        env.step(torch.zeros(3, 3))
    env.reset()
    with pytest.raises(ConfigError, match=r"shape \(3, 3\), got shape \(3,\)"):
        env.step(torch.zeros(3))
    with pytest.raises(StorageError, match="does not fit"):
        env.load_state_dict(build("Hopper-v5", num_envs=2).state_dict())
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.deepcopy(env)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_non_finite_action_stops_the_batch_until_it_is_reset(value):
    env, actions = build("Hopper-v5"), torch.zeros(3, 3)
    env.reset()
    actions[1, 2] = value
    with pytest.raises(TrainingError, match="environment 1: the action"):
        env.step(actions)
    with pytest.raises(TrainingError, match=r"Call reset\(\)"):
        env.step(torch.zeros(3, 3))
    env.reset()
    assert env.step(torch.zeros(3, 3)).reward.isfinite().all()


@pytest.mark.parametrize(
    ("env_id", "env_kwargs", "message"),
    [
        ("Hoper-v5", {}, "Did you mean Hopper-v5"),
        ("Hopper-v5", {"frameskip": 2}, "Did you mean frame_skip"),
        ("HalfCheetah-v5", {"terminate_when_unhealthy": False}, "no setting named"),
        ("Hopper-v5", {"frame_skip": 0}, "at least 1"),
        ("Hopper-v5", {"terminate_when_unhealthy": "no"}, "true or false"),
        ("Hopper-v5", {"healthy_z_range": (2, 1)}, "lower one first"),
        ("Hopper-v5", {"ctrl_cost_weight": "high"}, "a number"),
        ("Hopper-v5", {"render_mode": "human"}, "rgb_array"),
    ],
)
def test_bad_settings_are_refused(env_id, env_kwargs, message):
    assert message in supports(env_id, env_kwargs)
    with pytest.raises(ConfigError, match=message):
        build(env_id, **env_kwargs)


def test_import_is_light_and_loading_is_quiet(tmp_path):
    script = """
import sys, gymnasium
from scoutrl.envs.mujoco import quiet_mujoco, supports
assert supports("HalfCheetah-v5", {}) is None
assert not {"mujoco", "warp"} & set(sys.modules)
quiet_mujoco()
gymnasium.make("HalfCheetah-v5").reset()
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert not list(tmp_path.iterdir())


def test_render_uses_the_tracking_camera():
    settings = {"width": 96, "height": 64}
    with build("Hopper-v5", reset_noise_scale=0.3, **settings) as ours:
        ours.reset()
        try:
            pictures = [ours.render(index) for index in (0, 1)]
        except ConfigError as error:
            pytest.skip(str(error))
        assert (pictures[0].shape, pictures[0].dtype) == ((64, 96, 3), np.uint8)
        assert (pictures[0] != pictures[1]).any()
        with build("Hopper-v5", reset_noise_scale=0.3, camera_name="track", **settings) as named:
            named.reset()
            np.testing.assert_array_equal(named.render(1), pictures[1])
        np.testing.assert_array_equal(ours.render(0), pictures[0])
        with pytest.raises(ConfigError, match="no environment 3"):
            ours.render(3)
