"""Runs that were written in each released format must still open. Never write a fixture anew."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import released_runs

from scoutrl.algos import CMAMAE, PPO, SAC, STAX, PolicySearch, load_archive, load_policy
from scoutrl.core.run.metrics import read_metrics
from scoutrl.rewards import EpisodicCount

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "v1"
RESUME = {
    "ppo": lambda run: PPO("CartPole-v1", reward=EpisodicCount(), run_dir=run, device="cpu"),
    "sac": lambda run: SAC("Pendulum-v1", run_dir=run, device="cpu"),
    "stax": lambda run: PolicySearch(STAX, "Curling-v0", run_dir=run, device="cpu"),
    "cma_mae": lambda run: PolicySearch(CMAMAE, "Curling-v0", run_dir=run, device="cpu"),
}


def assert_acts_as_when_saved(policy, name):
    size = policy.spec.leaves[0].size
    actions = [policy.act(obs) for obs in np.float32(3 * np.sin(np.arange(6 * size)).reshape(6, size))]
    np.testing.assert_allclose(actions, json.loads((VERSION_1 / "actions.json").read_text())[name], atol=1e-5)


@pytest.mark.parametrize("name", RESUME)
def test_a_stored_run_acts_as_it_did_and_can_be_extended(name, tmp_path):
    run = shutil.copytree(VERSION_1 / name, tmp_path / name)
    before, rows = json.loads((run / "summary.json").read_text()), read_metrics(run / "metrics.jsonl")
    assert_acts_as_when_saved(load_policy(run), name)
    learner = RESUME[name](run)
    assert_acts_as_when_saved(learner.policy, name)
    budget = "evaluations" if "evaluations" in before else "steps"
    assert getattr(learner, budget) == before[budget]
    assert learner.learn(2 * before[budget], eval_episodes=0, progress=False)[budget] >= 2 * before[budget]
    assert read_metrics(run / "metrics.jsonl")[: len(rows)] == rows


def test_a_stored_archive_holds_its_best_policy():
    assert_acts_as_when_saved(load_archive(VERSION_1 / "stax").best(), "stax")


STORED = {"released": released_runs.RUNS, "v2": released_runs.RUNS_IN_FORMAT_2}


@pytest.mark.parametrize(("folder", "name"), [(folder, name) for folder in STORED for name in STORED[folder]])
def test_a_stored_run_of_each_algorithm_and_reward_resumes(folder, name, tmp_path):
    with zipfile.ZipFile(VERSION_1.parent / folder / "runs.zip") as archive:
        archive.extractall(tmp_path, [each for each in archive.namelist() if each.startswith(f"{name}/")])
    run, (build, budget) = tmp_path / name, STORED[folder][name]
    steps = json.loads((run / "summary.json").read_text())["steps"]
    with build(run) as learner:
        found = released_runs.behaviour(learner)
        for key, expected in json.loads((run / "behaviour.json").read_text()).items():
            np.testing.assert_allclose(found[key], expected, rtol=1e-4, atol=1e-5, err_msg=key)
        assert learner.learn(eval_episodes=0, progress=False)["steps"] == steps
        last = list(budget)[-1]
        longer = budget | {last: budget[last] + 128}
        assert learner.learn(**longer, eval_episodes=0, progress=False)["steps"] > steps
