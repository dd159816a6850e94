"""Simulators that can be open only once, that hang, or whose goal rewards read `info`."""

import logging
import random
import sys
import time

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from scoutrl.algos import PPO, SAC, evaluate, record_video
from scoutrl.core.errors import ConfigError
from scoutrl.envs import make, to_sb3
from scoutrl.envs.check import check
from scoutrl.envs.gymnasium import watchdog
from scoutrl.envs.gymnasium.goals import reads_info

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # workers cannot import this file

TINY = PPO.Config(rollout_steps=32, hidden=(8,), epochs=1)


class Plain(gym.Env):
    observation_space, action_space = spaces.Box(0, 5, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.float32([0]), {}

    def step(self, action):
        self.t += 1
        return np.float32([self.t]), 1.0, self.t >= 5, False, {}

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


class Rig(Plain):
    user = None

    def __init__(self):
        self.connect()

    def connect(self):
        if Rig.user not in (None, self):
            raise RuntimeError("the rig is in use")
        Rig.user = self

    def close(self):
        Rig.user = None if Rig.user is self else Rig.user


class LateRig(Rig):
    def __init__(self):
        pass

    def reset(self, *, seed=None, options=None):
        self.connect()
        return super().reset()


THE_ONLY_ONE = Plain()


@pytest.mark.parametrize("env", [Rig, LateRig, lambda: THE_ONLY_ONE])
def test_a_simulator_that_can_be_open_only_once_is_evaluated(env, tmp_path):
    rows = []
    with PPO(env, TINY, num_envs=1, run_dir=tmp_path) as agent:

        def note(row):
            rollout = agent.collector.rollout
            rows.append(row | {"is_whole": bool((rollout.next_obs == rollout.obs + 1).all())})

        assert (
            agent.learn(96, eval_every=32, eval_episodes=3, callback=note, progress=False)["eval_return"] == 5
        )
        assert evaluate(agent.policy, env, 3).returns == (5, 5, 5)
        agent.learn(128, eval_episodes=0, callback=note, progress=False)
    assert all(row["is_whole"] and row.get("episode_return", 5) == 5 for row in rows)
    assert evaluate(agent.policy, env, 3).returns == (5, 5, 5)


def test_it_is_recorded_while_its_agent_is_open(tmp_path):
    with PPO(Rig, TINY, num_envs=1) as agent:
        record_video(agent.policy, Rig, tmp_path / "rig.gif", 1)
    assert (tmp_path / "rig.gif").exists()


def test_it_is_checked():
    assert not check(Rig, seconds=0.1).errors


def test_a_batch_of_it_is_refused_with_the_setting():
    with pytest.raises(ConfigError, match=r"in use.*num_envs=1"):
        PPO(Rig)
    assert Rig.user is None


class Slow(Plain):
    def step(self, action):
        time.sleep(0.5 * (action == 1 and self.t == 4))
        return super().step(action)

    def reset(self, *, seed=None, options=None):
        super().reset()
        self.t = 4 * (seed != 0)
        return np.float32([0]), {}


@pytest.mark.parametrize("workers", [0, 1])
def test_an_environment_that_hangs_is_named(workers, monkeypatch, caplog):
    monkeypatch.setattr(watchdog, "POLL_SECONDS", 0.02)
    with make(Slow, 3, workers=workers) as env, caplog.at_level(logging.WARNING, "scoutrl"):
        env.reset()
        monkeypatch.setattr(watchdog, "stop_requested", lambda: True)
        env.step(torch.tensor([0, 0, 1]))
    assert "Slow (environment 2) has not returned from step" in caplog.text
    assert (__file__ in caplog.text) == (not workers)


class Careless(Plain):
    def reset(self, *, seed=None, options=None):
        super().reset()
        return np.float32([random.random() + np.random.rand()]), {}


def test_the_seed_covers_the_global_generators_of_a_worker():
    with make(Careless, 2, workers=1) as env:
        first, other, again = (env.reset(seed).tolist() for seed in (1, 2, 1))
    assert first == again != other


class Reach(gym.Env):
    """A step costs 5 in `rough` ground, which the first episode never meets."""

    box = spaces.Box(-9, 9, (1,))
    observation_space = spaces.Dict(observation=box, achieved_goal=box, desired_goal=box)
    action_space = spaces.Box(-1, 1, (1,))
    steps = 0

    def look(self):
        return {"observation": self.rough.copy(), "achieved_goal": self.x, "desired_goal": np.float32([8])}

    def reset(self, *, seed=None, options=None):
        self.x, self.t, self.rough = np.zeros(1, np.float32), 0, np.zeros(1, np.float32)
        return self.look(), {}

    def compute_reward(self, achieved, desired, info):
        cost = info["ground"]["cost"][0] if info.get("kind") == "rough" else 0
        return -1.0 * (abs(achieved - desired).sum() > 0.1) - cost

    def step(self, action):
        self.x, self.t, self.steps = self.x + action, self.t + 1, self.steps + 1
        self.rough[0] = 5 * (self.steps > 5 and action[0] > 0)
        info = {"kind": "rough", "ground": {"cost": self.rough}} if self.rough[0] else {}
        return self.look(), self.compute_reward(self.x, np.float32([8]), info), False, self.t >= 5, info


@pytest.mark.parametrize(("scale", "workers"), [(1, 0), (2, 1)])
def test_hindsight_gets_the_info_of_each_step_also_after_resuming(scale, workers, tmp_path):
    def check_rewards(agent):
        sample = agent.replay.sample(300)
        reached = sample.next_obs
        missed = (reached["achieved_goal"] - reached["desired_goal"]).abs()[:, 0] > 0.1
        assert torch.equal(sample.reward, -scale * (missed + reached["observation"][:, 0]))
        assert set(sample.reward.div(-scale).tolist()) == {0, 1, 5, 6}

    def build():
        return gym.wrappers.TransformReward(Reach(), lambda reward: scale * reward)

    config = SAC.Config(hindsight=0.8, hidden=(8,), warmup_steps=10_000, buffer_size=100)
    with SAC(build, config, num_envs=2, workers=workers, run_dir=tmp_path) as agent:
        agent.learn(100, eval_episodes=0, progress=False)
        check_rewards(agent)
    with SAC(build, config, run_dir=tmp_path) as agent:
        check_rewards(agent)
        agent.replay.load_state_dict(agent.replay.state_dict() | {"infos": {}})
        assert (agent.replay.sample(50).obs["desired_goal"] == 8).all()


def test_the_hindsight_of_stable_baselines3_gets_the_info():
    pytest.importorskip("stable_baselines3")
    env = to_sb3(make(Reach))
    env.reset()
    obs, reward, _, infos = [env.step(np.float32([[0.5]])) for _ in range(6)][-1]
    assert env.env_method("compute_reward", obs["achieved_goal"], obs["desired_goal"], infos) == reward == -6


def test_infos_are_kept_only_for_functions_that_may_read_them():
    assert not reads_info(lambda achieved, desired, info: achieved - desired)
    assert reads_info(lambda achieved, desired, info: [info[key] for key in "ab"])
    assert reads_info(lambda *arguments: 0) and reads_info(Reach().compute_reward)
