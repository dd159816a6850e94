"""The statistics of Gymnasium's normalising wrappers travel with the policy."""

import sys

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from scoutrl.algos import PPO, evaluate, export_policy, load_policy
from scoutrl.core.errors import ConfigError
from scoutrl.core.normalizers import Moments, Normalizers, pooled
from scoutrl.envs import make

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # workers cannot import this file

CONFIG = PPO.Config(rollout_steps=64, lr=1e-2, epochs=4, gamma=0.1, hidden=(16,), normalize_obs=False)


class Level(gym.Env):
    """Name the level, which is 100 or 101 for a whole episode. The best return is 10."""

    observation_space, action_space = spaces.Box(0, 200, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.t = self.np_random.integers(2), 0
        return np.float32([100 + self.level]), {}

    def step(self, action):
        self.t += 1
        return np.float32([100 + self.level]), float(action == self.level), self.t >= 10, False, {}


def normalized():
    return wrappers.NormalizeObservation(Level())


def transformed(function):
    return wrappers.TransformObservation(normalized(), function, None)


def clipped():
    return wrappers.NormalizeReward(transformed(lambda obs: np.clip(obs, -10, 10)))


def trained(env, **options):
    with PPO(env, CONFIG, **options) as agent:
        assert agent.learn(2048, eval_episodes=8, progress=False)["eval_return"] == 10
    return agent.policy


def test_pooled_moments_are_those_of_all_values():
    parts = [np.array([1.0, 2.0, 6.0]), np.array([10.0])]
    mean, variance, count = pooled([Moments(each.mean(), each.var(), len(each)) for each in parts])
    assert (mean, variance, count) == pytest.approx((4.75, np.concatenate(parts).var(), 2))


@pytest.mark.parametrize(
    ("build", "bounds"),
    [
        (normalized, pytest.approx((-1e30, 1e30))),
        (clipped, (-10, 10)),
        (lambda: wrappers.FrameStackObservation(clipped(), 2), (-10, 10)),
        (lambda: transformed(np.tanh), None),
        (lambda: transformed(lambda obs: 2 * obs), None),
    ],
)
def test_clipping_around_the_wrapper_is_told_from_other_changes(build, bounds):
    assert Normalizers(build()).specs()[0].bounds == bounds


def test_a_frozen_wrapper_is_left_alone():
    env = normalized()
    env.update_running_mean = False
    assert Normalizers(env).specs() == ()


def test_the_saved_policy_and_its_export_take_raw_observations(tmp_path):
    trained(clipped, num_envs=4, run_dir=tmp_path)
    policy = load_policy(tmp_path)
    assert evaluate(policy, clipped, 8).mean == evaluate(policy, Level, 8).mean == 10
    assert [policy.act([100.0]), policy.act([101.0])] == [0, 1]
    program = torch.export.load(export_policy(policy, tmp_path / "policy.pt2")).module()
    assert program({"observation": torch.tensor([[100.0], [101.0]])})["action"].tolist() == [0, 1]


def test_a_resumed_run_goes_on_from_the_statistics(tmp_path):
    before = trained(clipped, num_envs=4, run_dir=tmp_path).wrapper_statistics.parts
    with PPO(clipped, CONFIG, run_dir=tmp_path) as agent:
        agent.learn(2048 + 256, eval_episodes=0, progress=False)
        for old, new in zip(before, agent.env.wrapper_moments(), strict=True):
            assert old.count > 500 and 64 <= new.samples - old.count < 80


def test_statistics_come_back_from_workers():
    assert evaluate(trained(normalized, num_envs=4, workers=2), Level, 8).mean == 10


@pytest.mark.parametrize(
    "build",
    [
        lambda: wrappers.vector.NormalizeObservation(SyncVectorEnv([Level] * 4)),
        lambda: SyncVectorEnv([clipped] * 4),
        lambda: AsyncVectorEnv([normalized] * 2),
    ],
)
def test_statistics_come_from_a_vector_environment(build):
    with make(build()) as env:
        assert evaluate(trained(env), Level, 8).mean == 10


def test_under_a_wrapper_that_alters_the_result_the_statistics_are_lent():
    policy, env = trained(lambda: transformed(np.tanh), num_envs=4), transformed(np.tanh)
    with policy.wrapper_statistics.lent_to(env):
        assert all(policy.act(env.reset(seed=seed)[0]) == env.unwrapped.level for seed in range(6))
    with pytest.raises(ConfigError, match="NormalizeObservation"):
        policy.act([100.0])


def test_weights_that_were_saved_without_statistics_act_as_they_did():
    policy = PPO(clipped, CONFIG, num_envs=1).policy
    policy.load_state_dict({key: each for key, each in policy.state_dict().items() if "wrapper" not in key})
    assert policy.wrapper_statistics(torch.tensor([[100.0]])).item() == 100
