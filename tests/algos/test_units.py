"""A task whose observations, actions and rewards are rescaled and shifted trains like the original."""

import functools
import math
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from scoutrl.algos import BC, CQL, IQL, PPO, RLPD, SAC, TD3, TD3BC, CalQL, ReBRAC, load_policy
from scoutrl.core.datasets import Dataset

FIXTURES = Path(__file__).parents[1] / "fixtures" / "v2" / "policy"
PLACES = np.linspace(-0.9, 0.9, 7)


class Units:
    """Those of a task that sees a place and a set point. Without a seed they are all 1, with no offsets."""

    def __init__(self, seed=None, dtype=np.float32, offset=1e3):
        random, self.dtype = np.random.default_rng(seed), dtype
        self.scales = 10 ** (random.choice([-1, 1], 4) * random.uniform(3, 7, 4) * (seed is not None))
        self.offsets = self.scales * random.uniform(-offset, offset, 4) * (seed is not None)
        self.offsets[2] /= offset / 100

    def observe(self, place):
        return (self.offsets[:2] + self.scales[:2] * [place, 0.3]).astype(self.dtype)

    def action(self, plain):
        return np.float32([self.offsets[2] + self.scales[2] * plain])

    def plain(self, action):
        return (float(action[0]) - self.offsets[2]) / self.scales[2]

    def answers(self, policy):
        return np.array([self.plain(policy.act(self.observe(place))) for place in PLACES])


class Follow(gym.Env):
    """The best action is half the place. An episode has two steps."""

    def __init__(self, units, bound=1):
        self.units = units
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), units.dtype)
        self.action_space = spaces.Box(units.action(-bound), units.action(bound))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        reward = self.units.scales[3] * (1 - 4 * (self.units.plain(action) - self.place / 2) ** 2)
        self.time += 1
        return self.observe(), reward, self.time == 2, False, {}

    def observe(self):
        self.place = self.np_random.uniform(-1, 1)
        return self.units.observe(self.place)


def logged(units, bound):
    env, random, rows = Follow(units, bound), np.random.default_rng(0), []
    for episode in range(150):
        obs, _ = env.reset(seed=episode)
        for _ in range(2):
            action = units.action(np.clip(env.place / 2 + random.normal(0, 0.2), -1, 1))
            after, reward, terminated, truncated, _ = env.step(action)
            rows.append((obs, action, reward, terminated, truncated, after))
            obs = after
    return Dataset.from_arrays(*map(np.array, zip(*rows, strict=True)), action_space=env.action_space)


def trained(algo, units, bound=1):
    known = algo.Config().to_dict()
    small = {"hidden": (16,), "lr": 0.01, "batch_size": 32, "gamma": 0.5, "proposals": 2, "critics": 2}
    small |= {"warmup_steps": 64, "updates_per_step": 0.25, "actor_every": 1, "buffer_size": 1000}
    small |= {"initial_temperature": 0.1, "rollout_steps": 16, "epochs": 4, "initial_log_std": -1}
    config = algo.Config(**{key: value for key, value in small.items() if key in known})
    env = functools.partial(Follow, units, bound)
    if algo in (PPO, SAC, TD3):
        agent = algo(env, config, num_envs=8)
    else:
        agent = algo(logged(units, bound), config, env=env, num_envs=8)
    agent.learn({PPO: 2000, SAC: 600, TD3: 600, RLPD: 600}.get(algo, 100), progress=False)
    return units.answers(agent.policy)


@pytest.mark.parametrize(
    ("seed", "algo"), list(enumerate([PPO, SAC, RLPD, BC, IQL, TD3BC, ReBRAC, CQL, CalQL, TD3]))
)
def test_a_rescaled_and_shifted_task_trains_like_the_original(algo, seed):
    original = trained(algo, Units())
    np.testing.assert_allclose(original, PLACES / 2, atol=0.25)
    np.testing.assert_allclose(trained(algo, Units(seed)), original, atol=0.1)


@pytest.mark.parametrize("algo", [PPO, IQL])
def test_float64_observations_keep_the_digits_below_a_huge_offset(algo):
    original = trained(algo, Units())
    np.testing.assert_allclose(trained(algo, Units(0, np.float64, offset=1e10)), original, atol=0.05)


@pytest.mark.parametrize("algo", [BC, IQL])
def test_unbounded_actions_take_their_unit_from_the_data(algo):
    np.testing.assert_allclose(trained(algo, Units(3), bound=math.inf), PLACES / 2, atol=0.15)


def cloned(column, signal, steps=400):
    data = Dataset.from_arrays(np.c_[signal, column], 50 * signal[:, None], terminated=signal > 0.9)
    agent = BC(data, BC.Config(hidden=(16,), lr=0.01, batch_size=64))
    agent.learn(steps, progress=False)
    return agent.policy


@pytest.mark.parametrize(
    ("level", "jitter"), [(0.3, 0), (0, 0), (5000, 0), (0.3, 3e-8), (0.3, 1e-6), (0, 1e-9)]
)
def test_a_set_point_that_moves_later_does_not_move_the_action(level, jitter, tmp_path):
    signal, noise = np.random.default_rng(0).uniform(size=(2, 500))
    cloned(level + jitter * noise, signal).save(tmp_path / "policy.pt")
    policy = load_policy(tmp_path / "policy.pt")
    actions = [policy.act([0.5, level + move])[0] for move in (-0.001, 0, 0.001)]
    assert np.ptp(actions) < 1 and actions[1] == pytest.approx(25, abs=2)


def test_fine_tuning_sees_beyond_the_data_and_keeps_its_scale():
    units = Units()
    data = Dataset.from_arrays([[0, 0.3], [0.1, 0.3], [0.2, 0.3]], [[0.5], [-0.5]], [1.0, 0.0], [0, 1])
    agent = IQL(
        data, IQL.Config(hidden=(4,), batch_size=4, buffer_size=100), env=functools.partial(Follow, units)
    )
    obs = torch.tensor([[0.3, 0.3]])
    assert agent.policy.preprocessor(obs).dense[0].tolist() == pytest.approx([1, 0])
    agent.learn(1, online_steps=40, progress=False)
    assert agent.policy.preprocessor(obs).dense[0].tolist() == pytest.approx([5, 0])


def test_a_one_sided_bound_far_from_zero_does_not_clip_every_action():
    def env():
        return gym.wrappers.TransformAction(Follow(Units()), lambda a: a - 5000, spaces.Box(5000, np.inf))

    policy = PPO(env).policy
    assert policy.to_env(torch.tensor([[0.5], [-0.5]])).flatten().tolist() == [5000.5, 5000]


@pytest.mark.parametrize("algo", [PPO, SAC, RLPD, BC, IQL, TD3BC, CQL])
def test_a_subclass_inherits_the_preset(algo):
    mine = type("Mine", (algo,), {})
    assert mine.preset("Pendulum-v1", False, algo.Config()) == algo.preset(
        "Pendulum-v1", False, algo.Config()
    )


@pytest.mark.parametrize(
    ("name", "actions"),
    [("format_1", [9.412869, 4.412335, 9.756019]), ("format_2", [109.7955, 144.5057, 148.8606])],
)
def test_a_stored_policy_with_odd_units_acts_as_it_did(name, actions, tmp_path):
    """Each saw a tiny column and a set point, and has unbounded actions."""
    load_policy(FIXTURES / f"{name}.pt").save(tmp_path / "again.pt")
    for policy in map(load_policy, (FIXTURES / f"{name}.pt", tmp_path / "again.pt")):
        found = [policy.act(obs)[0] for obs in ([2e-7, 0.3], [9e-7, 0.301], [5e-6, 0.3])]
        assert found == pytest.approx(actions, rel=1e-5)
