"""Wrappers, and the ways of naming a task, change neither the learner nor the figures that are reported."""

import functools
import sys

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from minigrid import envs as levels
from minigrid import wrappers as grid_wrappers

from scoutrl.algos import PPO, evaluate
from scoutrl.core.errors import TrainingError
from scoutrl.core.spaces import observation_leaves
from scoutrl.envs import make, task_id, to_sb3

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # workers cannot import this file

DOOR_KEY = "MiniGrid-DoorKey-5x5-v0"
TINY = PPO.Config(rollout_steps=64, hidden=(8,), epochs=1)


class Altered(gym.ObservationWrapper):
    def __init__(self, env, change, shape=(7, 7, 3), dtype=np.uint8):
        super().__init__(grid_wrappers.ImgObsWrapper(env))
        self.change, self.observation_space = change, spaces.Box(0, 255, shape, dtype)

    def observation(self, obs):
        return self.change(obs.copy()).astype(self.observation_space.dtype)


def with_corner(code):
    def change(image):
        image[0, 0] = code
        return image

    return change


def stacked(env):
    return wrappers.FrameStackObservation(env, 3)


GRIDS = {
    "altered cell": (lambda env: Altered(env, with_corner((6, 4, 0))), (11, 6, 3) * 49),
    "new code": (lambda env: Altered(env, with_corner((12, 0, 0))), (13, 6, 3) * 49),
    "mirrored": (lambda env: Altered(env, np.flipud, dtype=np.int64), (11, 6, 3) * 49),
    "channels first": (
        lambda env: Altered(env, lambda image: image.transpose(2, 0, 1), (3, 7, 7)),
        (11,) * 49 + (6,) * 49 + (3,) * 49,
    ),
    "flat": (lambda env: wrappers.FlattenObservation(grid_wrappers.ImgObsWrapper(env)), (11, 6, 3) * 49),
    "stacked dict": (
        lambda env: stacked(wrappers.FilterObservation(env, ["image", "direction"])),
        (11, 6, 3) * 147,
    ),
    "stacked whole grid": (
        lambda env: stacked(grid_wrappers.ImgObsWrapper(grid_wrappers.FullyObsWrapper(env))),
        (11, 6, 4) * 75,
    ),
    "delayed": (lambda env: wrappers.DelayObservation(grid_wrappers.ImgObsWrapper(env), 2), (11, 6, 3) * 49),
    "pixels": (lambda env: grid_wrappers.RGBImgPartialObsWrapper(env, tile_size=1), None),
    "dark pixels": (
        lambda env: Altered(
            grid_wrappers.RGBImgPartialObsWrapper(env, tile_size=1), lambda image: image // 64
        ),
        None,
    ),
    "one-hot": (grid_wrappers.OneHotPartialObsWrapper, None),
}


@pytest.mark.parametrize("case", GRIDS)
def test_a_view_is_read_as_codes_under_any_wrapper_that_leaves_it_codes(case):
    wrap, sizes = GRIDS[case]
    with make(lambda: wrap(gym.make(DOOR_KEY)), 2) as env, PPO(env, PPO.Config(rollout_steps=8)) as agent:
        grids = [leaf.sizes for leaf in observation_leaves(env.observation_space) if leaf.kind == "grid"]
        assert grids == ([sizes] if sizes else [])
        assert not agent.policy.deterministic and task_id(env) == DOOR_KEY
        agent.learn(16, progress=False)


def test_a_code_that_appears_only_later_is_refused():
    code = [6, 0, 0]
    with make(lambda: Altered(gym.make(DOOR_KEY), with_corner(code))) as env:
        code[0] = 40
        with pytest.raises(TrainingError, match=r"unknown code 40.*GridCodes"):
            env.reset()


def test_a_run_that_read_a_wrapped_view_as_numbers_resumes_so(tmp_path, monkeypatch):
    def build():
        return Altered(gym.make(DOOR_KEY), np.flipud)

    for steps in (64, 128):
        with monkeypatch.context() as patch:
            if steps == 64:  # as the first release did
                patch.setattr("scoutrl.envs.gymnasium.minigrid.grids", lambda *_: {})
            with PPO(build, TINY, num_envs=1, run_dir=tmp_path) as agent:
                assert agent.learn(steps, eval_episodes=1, progress=False)["steps"] == steps
        assert [leaf.kind for leaf in agent.policy.spec.leaves] == ["vector"]


class OwnPole(CartPoleEnv):
    pass


class Game(gym.Env):
    """Three lives of ten steps, and 2 a step whatever is done."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        return np.zeros(1, np.float32), 2.0, self.t >= 30, False, {}


@pytest.mark.parametrize(
    ("env", "kwargs", "task"),
    [
        ("CartPole", {}, "CartPole-v1"),
        ("minigrid:MiniGrid-DoorKey-5x5", {}, DOOR_KEY),
        ("minigrid.envs:DoorKeyEnv", {"size": 5}, DOOR_KEY),
        ("gymnasium.envs.classic_control:PendulumEnv", {}, "Pendulum-v1"),
        (OwnPole, {}, "CartPole-v1"),
        (lambda: wrappers.TimeLimit(stacked(gym.make("Acrobot-v1")), 9), {}, "Acrobot-v1"),
        (functools.partial(levels.MemoryEnv, size=7), {}, "MiniGrid-MemoryS7-v0"),
        (lambda: levels.KeyCorridorEnv(room_size=4, num_rows=3), {}, "MiniGrid-KeyCorridorS4R3-v0"),
        (lambda: levels.MemoryEnv(size=15), {}, "MiniGrid-MemoryEnv"),
        (lambda: grid_wrappers.RGBImgObsWrapper(gym.make(DOOR_KEY)), {}, "images of DoorKeyEnv"),
        (Game, {}, f"{__name__}:Game"),
    ],
)
def test_a_task_is_known_however_it_is_named(env, kwargs, task):
    assert task_id(env, kwargs) == task


def test_a_registration_is_known_by_what_it_builds(monkeypatch):
    for env_id, entry_point, kwargs, task in [
        ("lab/Doors-v3", "minigrid.envs:DoorKeyEnv", {"size": 5}, DOOR_KEY),
        ("Pole-v0", CartPoleEnv, {}, "CartPole-v1"),
        ("Pendulum-v1", Game, {}, "own Game"),
    ]:
        spec = gym.envs.registration.EnvSpec(env_id, entry_point, kwargs=kwargs)
        monkeypatch.setitem(gym.registry, env_id, spec)
        assert task_id(env_id) == task


@pytest.mark.parametrize("mode", ["sync", "vector_entry_point"])
def test_a_vector_environment_is_known(mode):
    with make(gym.make_vec("CartPole-v1", 2, mode)) as env:
        assert task_id(env) == "CartPole-v1"


class Lives(gym.Wrapper):
    """As Atari's wrappers do, this ends an episode with each life, and then steps instead of resetting."""

    is_over = True

    def step(self, action):
        obs, reward, self.is_over, truncated, info = self.env.step(action)
        return obs, reward, self.unwrapped.t % 10 == 0, truncated, info

    def reset(self, **options):
        return self.env.reset(**options) if self.is_over else self.env.step(0)[::4]


class OwnTask(gym.Wrapper):
    def step(self, action):
        obs, _, *rest = self.env.step(action)
        return obs, 3.0, *rest


class Scaled(gym.Wrapper):
    factor = 0.1

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        info["unscaled"] = reward
        reward *= self.factor
        return obs, float(np.clip(reward, -1, 1)), terminated, truncated, info


class PaysAtTheEnd(gym.Wrapper):
    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        if terminated:
            reward += 5
        return obs, reward, terminated, truncated, info


def halved(env):
    return wrappers.TransformReward(env, lambda reward: reward / 2)


Recorded = wrappers.RecordEpisodeStatistics
RETURNS = {
    "normalised": (lambda: wrappers.NormalizeReward(Game()), 60),
    "normalised, then recorded": (lambda: Recorded(wrappers.NormalizeReward(Game())), 60),
    "clipped": (lambda: wrappers.ClipReward(Recorded(Game()), -1, 1), 60),
    "lives": (lambda: Lives(Game()), 60),
    "lives, halved": (lambda: halved(Lives(Recorded(Game()))), 60),
    "a limit for each life": (lambda: wrappers.TimeLimit(Lives(Game()), 15), 60),
    "halved, lives": (lambda: Lives(halved(Game())), 60),
    "shaped outside the record": (lambda: OwnTask(Recorded(Game())), 60),
    "a wrapper defines the task": (lambda: halved(OwnTask(Game())), 90),
    "scaled by a plain wrapper": (lambda: Scaled(Game()), 60),
    "a plain wrapper looks at more": (lambda: Scaled(PaysAtTheEnd(Game())), 65),
    "the record defines the task": (lambda: Recorded(halved(Game())), 30),
}


def reported(env, **options):
    rows = []
    with PPO(env, TINY, **options) as agent:
        agent.learn(2 * agent.steps_per_iteration, callback=rows.append, progress=False)
        evaluation = evaluate(agent.policy, agent.env, 12)
    curve = {(round(row["episode_return"], 6), row["episode_length"]) for row in rows}
    return curve | set(zip(evaluation.returns, evaluation.lengths, strict=True))


@pytest.mark.parametrize("case", RETURNS)
def test_reported_returns_are_the_tasks_own(case):
    build, true_return = RETURNS[case]
    assert reported(build, num_envs=2) == {(true_return, 30)}


def test_returns_are_the_tasks_own_in_workers():
    assert reported(RETURNS["lives, halved"][0], num_envs=2, workers=1) == {(60, 30)}


@pytest.mark.parametrize(
    "build",
    [
        lambda: wrappers.vector.NormalizeReward(SyncVectorEnv([Game] * 2)),
        lambda: wrappers.vector.ClipReward(SyncVectorEnv([Game] * 2), -1, 1),
        lambda: SyncVectorEnv([RETURNS["lives"][0]] * 2, autoreset_mode=AutoresetMode.SAME_STEP),
        lambda: AsyncVectorEnv([RETURNS["lives, halved"][0]] * 2),
    ],
)
def test_returns_are_the_tasks_own_in_a_vector_environment(build):
    with make(build()) as env:
        assert reported(env) == {(60, 30)}


def test_stable_baselines3_is_told_the_tasks_own_episodes():
    pytest.importorskip("stable_baselines3")
    env = to_sb3(make(RETURNS["halved, lives"][0]))
    env.reset()
    infos = [env.step(np.zeros(1, int))[3][0] for _ in range(28)]
    assert [(info["episode"]["r"], info["episode"]["l"]) for info in infos if "episode" in info] == [(60, 30)]


def test_the_learner_still_gets_what_the_wrappers_give():
    with make(RETURNS["halved, lives"][0]) as env:
        env.reset()
        for _ in range(10):
            step = env.step(torch.zeros(1))
        assert (step.reward.item(), step.terminated.item(), step.true.ended.item()) == (1, True, False)


def test_an_evaluation_counts_the_episodes_that_it_cut():
    policy = PPO(Game, TINY, num_envs=1).policy
    assert evaluate(policy, Game, 3).episodes_cut == 0
    cut = evaluate(policy, Game, 13, max_steps=29)
    assert cut.episodes_cut == 13 and "13 cut" in repr(cut)
