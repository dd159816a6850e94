"""The threaded MuJoCo backend against Gymnasium."""

import gymnasium as gym
import mujoco
import numpy as np
import pytest
import torch

from scoutrl.envs.mujoco import make_mujoco, quiet_mujoco, task_ids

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


@pytest.mark.parametrize(("env_id", "env_kwargs"), [(env_id, {}) for env_id in task_ids()] + VARIANTS)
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
