"""Whatever a reward reads identifies the run by its contents."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from scoutrl.algos import PPO
from scoutrl.core.errors import OtherRunError
from scoutrl.rewards import GAIL, PotentialShaping, Preferences, SuccessClassifier, Sum, load_reward
from scoutrl.rewards.learned import preferences

LABELS = Path(__file__).parents[1] / "fixtures" / "v1" / "labels"


def train(reward, run_dir, seed=0):
    task = {"num_envs": 4, "device": "cpu", "env_kwargs": {"max_episode_steps": 8}}
    config = PPO.Config(rollout_steps=4, epochs=1, hidden=(4,))
    agent = PPO("CartPole-v1", config, reward=reward, run_dir=run_dir, seed=seed, **task)
    agent.learn(16, eval_episodes=0, progress=False)


def states(version):
    return np.float32(np.random.default_rng(version).normal(0, 0.1, (9, 4)))


def potential(folder, version):
    (folder / "phi.py").write_text(f"def potential(s):\n    return {version} * s.pole_angle\n")
    return PotentialShaping(path=folder / "phi.py")


def demonstrations(folder, version):
    np.savez(
        folder / "data.npz", observations=states(version), actions=np.arange(8) % 2, dones=np.arange(8) == 7
    )
    return GAIL(folder / "data.npz", hidden=(4,))


def successes(folder, version):
    return Sum(SuccessClassifier(states(version), hidden=(4,)))


def saved(folder, version):
    train(reward := SuccessClassifier(states(version), hidden=(4,)), None)
    reward.save(folder / "reward.pt")
    return load_reward(folder / "reward.pt")


def earlier_run(folder, version):
    shutil.rmtree(folder / "earlier", ignore_errors=True)
    train(None, folder / "earlier", seed=version)
    return PotentialShaping(run=folder / "earlier")


def labels(folder, version):
    table = shutil.copytree(LABELS, folder / "labels", dirs_exist_ok=True) / "labels.csv"
    table.write_text(table.read_text().replace(",left\n", ",right\n", version))
    return Preferences("file", labels=table, clip_steps=3, hidden=(4,), members=1)


@pytest.mark.parametrize("make", [potential, demonstrations, successes, saved, earlier_run, labels])
def test_the_same_contents_resume_and_others_do_not(make, tmp_path, monkeypatch):
    monkeypatch.setattr(preferences, "_MOST_UPDATES", 2)
    for _ in range(2):
        train(make(tmp_path, 1), tmp_path / "run")
    with pytest.raises(OtherRunError):
        train(make(tmp_path, 2), tmp_path / "run")
