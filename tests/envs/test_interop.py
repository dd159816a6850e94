"""Our batches under Stable-Baselines3 and under Gymnasium's vector wrappers."""

import subprocess
import sys

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gym_toys import Counter, Goals, Masked, Talker
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import vector as wrappers
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from scoutrl.core.errors import ConfigError, TrainingError
from scoutrl.envs import make, to_gymnasium, to_sb3

DOORKEY = "MiniGrid-DoorKey-5x5-v0"
MASKS = [[1, 0, 0], [0, 1, 1], [0, 0, 1]]
ACTIONS = np.array([[0, 1], [0, 0], [0, 0], [1, 0], [0, 0], [0, 1], [0, 0]])


class Copying(Counter):
    def __init__(self):
        super().__init__(ending="truncated")

    def step(self, action):
        observation, *outcome, info = super().step(action)
        return observation.copy(), *outcome, dict(info)


def test_sb3_sees_what_its_own_monitored_vec_env_shows():
    ours, theirs = to_sb3(make(Copying, 2)), make_vec_env(Copying, 2)
    assert np.array_equal(ours.reset(), theirs.reset())
    results = [(ours.step(actions), theirs.step(actions)) for actions in ACTIONS]  # kept, so they are copies
    for (*arrays, infos), (*expected_arrays, expected_infos) in results:
        for array, expected in zip(arrays, expected_arrays, strict=True):
            np.testing.assert_array_equal(array, expected, strict=True)
        for info, expected in zip(infos, expected_infos, strict=True):
            for key in ("TimeLimit.truncated", "terminal_observation", "is_success"):
                assert info.get(key) == expected.get(key)
            for key in "rl":
                assert info.get("episode", {}).get(key) == expected.get("episode", {}).get(key)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(("policy", "flatten"), [("MlpPolicy", True), ("MultiInputPolicy", False)])
def test_sb3s_ppo_trains_and_evaluates_on_grid_codes(policy, flatten):
    env = to_sb3(make(DOORKEY, 4, env_kwargs={"max_steps": 10}), flatten=flatten)
    model = sb3.PPO(policy, env, n_steps=16, n_epochs=1, seed=0, device="cpu").learn(64)
    assert model.get_env() is env  # not transposed like a picture
    assert [episode["l"] for episode in model.ep_info_buffer] == [10] * 4
    assert evaluate_policy(model, env, 4, return_episode_rewards=True) == ([0] * 4, [10] * 4)
    assert env.render().shape == (320, 320, 3)


def test_flattening_gives_the_raw_values_in_order_and_seeds_repeat():
    env, batch = to_sb3(make(DOORKEY, 3), flatten=True), make(DOORKEY, 3)
    env.seed(5)
    flat, obs = env.reset(), batch.reset(5)
    assert np.array_equal(flat, torch.cat([obs["direction"][:, None], obs["image"].flatten(1)], 1))
    assert all(map(env.observation_space.contains, flat)) and not np.array_equal(env.reset(), flat)


def test_sb3_gets_nested_observations_only_flattened():
    with pytest.raises(ConfigError, match=r"observation\['heard'\]\[0\].*flatten=True"):
        to_sb3(make(Talker))
    assert to_sb3(make(Talker), flatten=True).reset().shape == (1, 6)


def test_sb3_reaches_masks_and_goal_rewards():
    env, goals = to_sb3(make(lambda: Masked(MASKS), 2)), to_sb3(make(Goals))
    env.reset(), env.step(np.zeros(2))
    assert env.has_attr("action_masks") and not goals.has_attr("action_masks")
    assert np.stack(env.env_method("action_masks")).tolist() == env.action_masks().tolist() == [MASKS[1]] * 2
    rewards = goals.env_method("compute_reward", np.ones((3, 2)), np.zeros((3, 2)), [{}] * 3, indices=[0])
    assert rewards[0].tolist() == [-2] * 3
    with pytest.raises(AttributeError, match="no single environments"):
        env.env_method("set_level", 2)


@pytest.mark.parametrize("mode", ["SameStep", "Disabled"])
def test_gymnasium_sees_what_its_own_vector_env_shows(mode):
    ours = wrappers.RecordEpisodeStatistics(to_gymnasium(make(Copying, 2), autoreset_mode=mode))
    theirs = SyncVectorEnv([Copying] * 2, autoreset_mode=mode)
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    assert np.array_equal(ours.reset(seed=0)[0], theirs.reset(seed=0)[0])
    for actions in ACTIONS:
        (*arrays, info), (*expected_arrays, expected_info) = ours.step(actions), theirs.step(actions)
        for array, expected in zip(arrays, expected_arrays, strict=True):
            np.testing.assert_array_equal(array, expected, strict=True)
        assert list(info.get("final_obs", [])) == list(expected_info.get("final_obs", []))
        if (ended := arrays[2] | arrays[3]).any():
            last = [each.get("final_info", each)["is_success"][ended] for each in (info, expected_info)]
            assert last[0].tolist() == last[1].tolist()
            if mode == "Disabled":
                assert np.array_equal(
                    *(env.reset(options={"reset_mask": ended})[0] for env in (ours, theirs))
                )
    assert list(ours.return_queue) == list(ours.length_queue) == [1, 3, 1, 3, 2, 3]


def test_gymnasium_gets_masks_in_info():
    env = to_gymnasium(make(lambda: Masked(MASKS)))
    assert env.reset()[1]["action_mask"].tolist() == [MASKS[0]]
    assert env.step([0])[4]["action_mask"].tolist() == [MASKS[1]]
    info = env.step([1])[4]
    assert (info["action_mask"].tolist(), info["final_info"]["action_mask"].tolist()) == (
        [MASKS[0]],
        [MASKS[2]],
    )


def test_observation_wrappers_work_in_the_disabled_mode():
    env = wrappers.FlattenObservation(to_gymnasium(make(DOORKEY, 2), autoreset_mode="Disabled"))
    env.reset()
    assert env.observation_space.contains(env.step(env.action_space.sample())[0])


def test_misuse_is_explained():
    with pytest.raises(ConfigError, match="takes a batch from"):
        to_sb3(DOORKEY)
    with pytest.raises(ConfigError, match="SameStep or Disabled"):
        to_gymnasium(make(Counter), autoreset_mode="NextStep")
    env = to_gymnasium(make(Counter, 2), autoreset_mode="Disabled")
    env.reset(), env.step([1, 0])
    with pytest.raises(TrainingError, match="First call reset"):
        env.step([0, 0])
    with pytest.raises(ConfigError, match="just the environments that have ended"):
        env.reset(options={"reset_mask": np.array([False, True])})


def test_importing_the_package_loads_neither_sb3_nor_torch():
    code = "import sys, scoutrl.envs; print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"stable_baselines3", "torch"} & set(output.split())
