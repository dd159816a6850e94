"""Tiny tasks with known answers, and datasets of them."""

import types

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from scoutrl.algos.collect import collect
from scoutrl.core.datasets import Dataset


class Detour(gym.Env):
    """Going left pays 0.3 at once. Going right pays nothing, but a second right then pays 1."""

    observation_space = spaces.Box(0, 1, (1,), np.float32)

    def __init__(self, discrete=False):
        self.discrete = discrete
        self.action_space = spaces.Discrete(2, start=4) if discrete else spaces.Box(2, 6, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        right, first = float(np.ravel(action)[0]) > 4, self.place == 0
        self.place = 1
        reward = 0.3 * (not right) if first else float(right)
        return np.ones(1, np.float32), reward, not (first and right), False, {}


def logged(env, choose, episodes):
    """A dataset of `choose(random, observation, info)` playing a Gymnasium environment."""
    random, rows, masks = np.random.default_rng(0), [], []
    for episode in range(episodes):
        (obs, info), ended = env.reset(seed=episode), False
        while not ended:
            action = choose(random, obs, info)
            masks.append(info.get("action_mask"))
            after, reward, terminated, truncated, info = env.step(action)
            rows.append((obs, action, reward, terminated, truncated, after))
            obs, ended = after, terminated or truncated
    columns = [stacked(column) for column in zip(*rows, strict=True)]
    return Dataset.from_arrays(*columns, fields={} if masks[0] is None else {"action_mask": np.array(masks)})


def stacked(values):
    if isinstance(values[0], dict):
        return {key: stacked([each[key] for each in values]) for key in values[0]}
    if isinstance(values[0], tuple):
        return tuple(stacked(part) for part in zip(*values, strict=True))
    return np.array(values)


def detour_data(discrete=False):
    """It goes right only one time in three, so imitating it earns 0.3 where 1 is possible."""

    def choose(random, obs, info):
        right = random.random() < 1 / 3
        return 4 + right if discrete else np.float32([4 + (2 * right - 1) * random.uniform(0.5, 1.5)])

    return logged(Detour(discrete), choose, 400)


@pytest.fixture(scope="session")
def toys():
    return types.SimpleNamespace(Detour=Detour, detour_data=detour_data, logged=logged)


@pytest.fixture(scope="session")
def pendulum(tmp_path_factory):
    """The path of 600 random steps."""
    pytest.importorskip("minari")
    folder = tmp_path_factory.mktemp("data") / "pendulum"
    collect(
        "random",
        "Pendulum-v1",
        folder,
        episodes=12,
        max_steps=50,
        reference_returns=(-1200, -200),
        fields="all",
    )
    return folder


@pytest.fixture(scope="session")
def tiny():
    """An agent with the smallest of networks."""

    def build(algo, dataset, settings=None, **options):
        known = algo.Config().to_dict()
        small = {"hidden": (8,), "batch_size": 8, "proposals": 2, "buffer_size": 500}
        if algo.name == "rlpd":
            small |= {"critics": 3, "updates_per_step": 0.5, "actor_every": 2, "warmup_steps": 20}
        chosen = {key: value for key, value in small.items() if key in known} | (settings or {})
        return algo(dataset, algo.Config(**chosen), **options)

    return build
