"""`wrappers=`, and environments that are already built."""

import functools
import logging

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from gymnasium.envs.classic_control import PendulumEnv
from minigrid.wrappers import ImgObsWrapper, ViewSizeWrapper

from scoutrl.core import ConfigError
from scoutrl.envs import make, task_id
from scoutrl.envs.factory import task_arguments

STACK = {"_target_": "gymnasium.wrappers:FrameStackObservation", "stack_size": 2}


class Shift(gym.ObservationWrapper):
    def __init__(self, env, by=0.0):
        super().__init__(env)
        self.by = by

    def observation(self, observation):
        return observation + np.float32(self.by)


class Halve(gym.RewardWrapper):
    def __init__(self, env, times=1):
        super().__init__(env)
        self.factor = 0.5**times

    def reward(self, reward):
        return reward * self.factor


class Walker(gym.Env):
    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (1,)), gym.spaces.Discrete(2)

    def __init__(self, place):
        self.place = place

    def reset(self, *, seed=None, options=None):
        return np.float32([self.place]), {}

    def step(self, action):
        self.place += 1
        return np.float32([self.place]), 0.0, False, False, {}


@pytest.mark.parametrize(
    "spelling",
    [
        {"FrameStackObservation": {"stack_size": 2}},
        {"_target_": "gymnasium.wrappers.FrameStackObservation", "stack_size": 2},
        functools.partial(wrappers.FrameStackObservation, stack_size=2),
    ],
)
def test_every_spelling_is_the_same_task(spelling):
    assert task_arguments("CartPole-v1", {}, [spelling]) == ("CartPole-v1", {"additional_wrappers": [STACK]})


@pytest.mark.parametrize("workers", [0, 1])
def test_wrappers_apply_from_the_inside_out_on_the_gymnasium_backend(workers, caplog):
    chain = [
        lambda env: wrappers.TransformObservation(env, lambda obs: obs * 0 + 1, None),
        lambda env: wrappers.TransformObservation(env, lambda obs: obs * 3, None),
        {"ReshapeObservation": {"shape": [2, 2]}},  # which insists on a tuple
    ]
    with (
        caplog.at_level(logging.INFO, "scoutrl"),
        make("CartPole-v1", wrappers=chain, workers=workers) as env,
    ):
        assert torch.equal(env.reset(), torch.full((1, 2, 2), 3.0))
    assert "native backend cannot be used: only the gymnasium backend applies wrappers" in caplog.text


def test_a_wrapped_task_keeps_its_preset_unless_it_became_images():
    level = "MiniGrid-Empty-5x5-v0"
    assert task_id(*task_arguments(level, {}, ["ImgObsWrapper"])) == level
    assert task_id(*task_arguments(level, {}, ["RGBImgPartialObsWrapper"])).startswith("images")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"wrappers": ["ClipActon"]}, "Did you mean ClipAction"),
        ({"wrappers": [{"a": 1, "b": 2}]}, "Each of wrappers must be"),
        ({"wrappers": ["FrameStackObservation"]}, "FrameStackObservation failed.*stack_size"),
        ({"wrappers": [lambda env: None]}, "must return a gymnasium.Env"),
        ({"wrappers": [wrappers.vector.ClipReward]}, "wraps a VectorEnv"),
        ({"wrappers": [STACK], "backend": "native"}, "only the gymnasium backend applies wrappers"),
    ],
)
def test_faulty_wrappers_are_refused(arguments, message):
    with pytest.raises(ConfigError, match=message):
        make("CartPole-v1", **arguments)


@pytest.mark.parametrize("name", ["CartPole-v1", "FrozenLake-v1", "Hopper-v5", "MiniGrid-DoorKey-5x5-v0"])
def test_a_plain_instance_is_its_id_even_after_use(name):
    env = gym.make(name, render_mode="rgb_array")
    assert task_arguments(env, None) == (name, {})
    env.reset(seed=3)
    for _ in range(40):
        if any(env.step(env.action_space.sample())[2:4]):
            env.reset()
    assert task_arguments(env, None) == (name, {})


def test_an_instance_is_accepted_whichever_mission_its_copy_happens_to_draw(monkeypatch):
    name = "MiniGrid-BlockedUnlockPickup-v0"
    drawn, other = gym.make(name).reset(seed=0)[0]["mission"], "pick up the red key"
    env = gym.make(name)
    env.unwrapped.mission = other
    monkeypatch.setattr("minigrid.core.mission.MissionSpace.sample", lambda self: drawn)
    assert task_arguments(env, None) == (name, {})


def test_an_instance_keeps_its_arguments_and_wrappers():
    env = gym.make("Pendulum-v1", g=3.0, max_episode_steps=7)
    env = wrappers.FrameStackObservation(Shift(wrappers.RecordEpisodeStatistics(env), by=10), 2)
    with make(env, 2) as batch:
        assert batch.env_kwargs["g"] == 3.0 and batch.max_episode_steps == 7
        assert batch.reset().shape == (2, 2, 3) and batch.reset().min() >= 9
    with make(ImgObsWrapper(ViewSizeWrapper(gym.make("MiniGrid-Empty-5x5-v0"), 3))) as batch:
        assert batch.observation_space.shape == (3, 3, 3)
    assert task_arguments(PendulumEnv(g=2.0), None) == (PendulumEnv, {"g": 2.0})
    assert task_arguments(gym.make("CartPole-v1").unwrapped, None)[1] == {"max_episode_steps": -1}


def changed(name, change):
    env = gym.make(name)
    change(env.unwrapped)
    return env


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: changed("CartPole-v1", lambda env: setattr(env, "length", 1.0)), "CartPoleEnv.length"),
        (lambda: changed("CartPole-v1", lambda env: setattr(env, "step", lambda _: 0)), "CartPoleEnv.step"),
        (lambda: changed("Hopper-v5", lambda env: env.model.body_mass.fill(2)), "HopperEnv.model"),
        (lambda: Halve(gym.make("CartPole-v1"), times=2), "Halve.factor"),
        (lambda: Walker(place=4), "Walker.place changes in play"),
    ],
)
def test_an_instance_that_a_copy_would_not_equal_is_refused(build, cause):
    with pytest.raises(ConfigError, match=f"{cause}.*Pass a function"):
        make(build())
