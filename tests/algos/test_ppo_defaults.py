"""The settings that PPO chooses from the properties of a task."""

import functools
import logging

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

from scoutrl.algos import PPO
from scoutrl.algos.on_policy import presets
from scoutrl.algos.training.setup import preset_on_cpu

VECTOR, IMAGE = Box(-1, 1, (2,)), Box(0, 255, (16, 16, 3), np.uint8)


class Blank(gym.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


def task(observation_space, action_space, time_limit=None):
    build = functools.partial(Blank, observation_space, action_space)
    return (lambda: gym.wrappers.TimeLimit(build(), time_limit)) if time_limit else build


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (task(VECTOR, VECTOR, 50), {"gamma": 0.95, "gae_lambda": 0.9, "entropy_weight": 0}),
        (task(VECTOR, VECTOR, 250), {"gamma": 0.98}),
        (task(VECTOR, VECTOR, 5000), {"gamma": 0.99, "gae_lambda": 0.95}),
        (task(VECTOR, VECTOR), {"gamma": 0.99}),
        (task(VECTOR, Discrete(3), 50), {"gamma": 0.99, "entropy_weight": 0.01}),
        (task(VECTOR, Discrete(3), 1000), {"gamma": 0.995}),
        (task(Tuple([Discrete(100), Discrete(100)]), Discrete(3)), {"gae_lambda": 0.7}),
        (task(MultiDiscrete([12] * 40), Discrete(3)), {"gae_lambda": 0.95}),
        (task(IMAGE, VECTOR, 50), {"gamma": 0.99, "lr": PPO.Config().lr}),
        (task(IMAGE, Discrete(3)), {"entropy_weight": 0.01, "lr": PPO.Config().lr}),
    ],
)
def test_the_spaces_and_the_time_limit_decide(env, expected):
    settings = PPO.Config(**preset_on_cpu(PPO.preset, env, PPO.Config()).settings).to_dict()
    assert {key: settings[key] for key in expected} == expected


def test_a_key_that_the_policy_ignores_decides_nothing():
    env = task(Dict(camera=IMAGE, state=VECTOR), Discrete(3))
    assert "images" in preset_on_cpu(PPO.preset, env, PPO.Config()).reason
    assert "discrete actions" in preset_on_cpu(PPO.preset, env, PPO.Config(ignore_obs=("camera",))).reason


def test_the_choice_is_logged_once_and_yields_to_the_user(caplog):
    with (
        caplog.at_level(logging.INFO, "scoutrl"),
        PPO(task(VECTOR, VECTOR, 250), PPO.Config(lr=0.1)) as agent,
    ):
        assert (agent.env.num_envs, agent.config.lr, agent.config.gamma) == (8, 0.1, 0.98)
    [line] = [line for line in caplog.messages if line.startswith("Settings for")]
    assert "continuous actions, a time limit of 250 and the gymnasium backend" in line
    assert "gamma=0.98" in line and "lr=" not in line


def test_a_resumed_run_keeps_its_settings_when_the_rules_change(tmp_path, monkeypatch):
    with PPO("CliffWalking-v1", PPO.Config(rollout_steps=8), run_dir=tmp_path) as first:
        first.learn(64, progress=False, eval_episodes=0)
    monkeypatch.setattr(presets, "_FEW_STATES", 0)
    with PPO("CliffWalking-v1", run_dir=tmp_path) as resumed, PPO("CliffWalking-v1") as new:
        assert resumed.config == first.config and new.config.gae_lambda != first.config.gae_lambda


def test_without_any_reward_the_policy_stays_uniform():
    def lost_entropy(seed, **settings):
        config = PPO.Config(rollout_steps=32, **settings)
        with PPO(task(VECTOR, Discrete(3), 50), config, seed=seed) as agent:
            return np.log(3) - np.mean([float(agent.iterate(0.0)["entropy"]) for _ in range(60)][30:])

    # The entropy wanders, so one iteration of one seed would pass or fail with the processor's rounding.
    floored = [lost_entropy(seed) for seed in range(3)]
    unfloored = [lost_entropy(seed, min_advantage_std=1e-8) for seed in range(3)]
    assert sum(floored) < 0.5 * sum(unfloored)


def test_the_cliff_does_not_keep_the_agent_from_the_goal():
    with PPO("CliffWalking-v1") as agent:
        agent.learn(
            200_000, progress=False, log_every=1, callback=lambda row: row.get("episode_return", -99) > -30
        )
        assert agent.steps < 200_000
