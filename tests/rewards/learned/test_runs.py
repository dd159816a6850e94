"""Every learned reward with each learner: resuming, saving and using it again."""

from pathlib import Path

import numpy as np
import pytest
import torch
from runs import assert_same_run

from scoutrl.algos import PPO, SAC
from scoutrl.core.datasets import Dataset
from scoutrl.core.errors import ConfigError
from scoutrl.rewards import GAIL, Explors, Heron, Preferences, SuccessClassifier, Sum, load_reward
from scoutrl.rewards.learned import preferences

STATES = np.float32(np.random.default_rng(0).normal(0, 0.1, (21, 4)))
DATA = Dataset.from_arrays(STATES, np.arange(20) % 2, truncated=np.arange(20) == 19)
REWARDS = {
    "preferences": lambda: Preferences(clip_steps=4, queries_per_round=8, members=2, hidden=(4,)),
    "heron": lambda: Heron(["-abs(s.pole_angle)"], hidden=(4,)),
    "gail": lambda: GAIL(DATA, hidden=(4,)),
    "classifier": lambda: SuccessClassifier(STATES, hidden=(4,)),
    "explors": lambda: Explors(hidden=(4,)),
}
LEARNERS = {
    PPO: PPO.Config(rollout_steps=8, epochs=1, hidden=(4,)),
    SAC: SAC.Config(hidden=(4,), warmup_steps=1024, updates_per_step=0.02, batch_size=8, buffer_size=3000),
}


@pytest.fixture(autouse=True)
def short_fits(monkeypatch):
    monkeypatch.setattr(preferences, "_MOST_UPDATES", 5)
    monkeypatch.setattr(preferences, "_FIRST_ROUND", 500)


def agent_of(algo, reward, run_dir=None, env="CartPole-v1"):
    return algo(env, LEARNERS[algo], reward=reward, num_envs=32, run_dir=run_dir, device="cpu")


@pytest.mark.parametrize("algo", LEARNERS)
@pytest.mark.parametrize("name", REWARDS)
def test_a_run_resumes_exactly_and_its_reward_can_be_used_again(name, algo, tmp_path):
    def train(folder, stop):
        agent = agent_of(algo, REWARDS[name](), tmp_path / folder)
        agent.learn(
            2560, eval_episodes=0, progress=False, log_every=256, callback=lambda row: row["steps"] >= stop
        )
        return agent

    first = train("whole", 9999)
    assert train("cut", 1024).steps < 2560
    train("cut", 9999)
    assert_same_run(tmp_path / "whole", tmp_path / "cut")
    learned, batch = first.objective.reward, first.collector.rollout.flatten()
    learned.save(tmp_path / "reward.pt")
    expected = learned.model.reward(batch)
    assert expected.std() > 0
    for path in (tmp_path / "whole", tmp_path / "reward.pt"):
        again = agent_of(PPO, load_reward(path))
        again.learn(256, progress=False)
        assert torch.equal(again.objective.reward.score(batch), expected)


def test_replay_is_relabelled_with_the_reward_as_it_is_now():
    agent = agent_of(SAC, REWARDS["preferences"]())
    agent.learn(1500, progress=False)
    agent.objective.reward.model.scale.zero_()
    agent.objective.reward.model.shift.fill_(7)
    scored = []
    sample = agent.replay.sample
    agent.replay.sample = lambda *given, **named: scored.append(sample(*given, **named)) or scored[-1]
    agent._online.updater.update(with_actor=True)
    assert scored[0].reward.min() >= 7 - 1e-5


@pytest.mark.parametrize("name", ["preferences", "explors"])
def test_grids_work(name):
    agent = agent_of(PPO, REWARDS[name](), env="MiniGrid-Empty-5x5-v0")
    agent.learn(2304, progress=False)
    assert agent.objective.reward.optimizer.count > 0


def test_a_saved_reward_is_refused_where_it_does_not_fit(tmp_path):
    agent_of(PPO, Sum(REWARDS["gail"](), REWARDS["heron"]()), tmp_path / "two").learn(
        1, eval_episodes=0, progress=False
    )
    with pytest.raises(ConfigError, match="has 2 learned rewards"):
        load_reward(tmp_path / "two")
    with pytest.raises(ConfigError, match="other spaces"):
        agent_of(PPO, load_reward(Path(__file__).parents[2] / "fixtures/v1/reward.pt"), env="MountainCar-v0")


def test_a_stored_reward_scores_as_it_did():
    stored = Path(__file__).parents[2] / "fixtures/v1"
    reward = agent_of(PPO, load_reward(stored / "reward.pt")).objective.reward
    np.testing.assert_allclose(
        reward.score(DATA.read(torch.arange(4))), np.loadtxt(stored / "reward.txt"), atol=1e-5
    )
