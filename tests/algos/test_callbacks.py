import copy
import json

import numpy as np
import pytest
from runs import assert_identical
from toy_envs import Match

from scoutrl.algos import PPO, Evaluation, evaluate, load_policy
from scoutrl.core import ConfigError
from scoutrl.core.run.metrics import read_metrics

CONFIG = PPO.Config(rollout_steps=10, epochs=2, lr=1e-2, hidden=(8,))
EACH_ITERATION = {"eval_every": 40, "eval_episodes": 1, "progress": False}


def agent_in(run_dir=None, env="CartPole-v1"):
    """It takes 40 steps an iteration."""
    return PPO(env, CONFIG, num_envs=4, device="cpu", run_dir=run_dir)


@pytest.fixture
def scripted(monkeypatch):
    """Makes evaluations give the listed returns, and collects the weights that each one saw."""

    def script(*returns):
        seen = []

        def next_evaluation(policy, *arguments, **options):
            seen.append(copy.deepcopy(policy.state_dict()))
            return Evaluation((returns[len(seen) - 1],), (1,), True, None)

        monkeypatch.setattr("scoutrl.algos.training.evaluation_task.evaluate", next_evaluation)
        return seen

    return script


def test_a_callback_gets_every_row_that_is_logged_with_the_evaluations(tmp_path):
    rows = []
    agent_in(tmp_path).learn(200, eval_every=80, eval_episodes=1, callback=rows.append, progress=False)
    assert rows == read_metrics(tmp_path / "metrics.jsonl")
    assert [row["steps"] for row in rows if "eval_return" in row] == [80, 160, 200]


@pytest.mark.parametrize(
    ("answer", "steps"), [(True, 40), (np.True_, 40), (False, 120), (17, 120), ("ok", 120)]
)
def test_only_true_ends_the_training(answer, steps):
    assert agent_in().learn(120, callback=lambda row: answer, progress=False)["steps"] == steps


def test_a_callback_that_fails_costs_no_work(tmp_path):
    with pytest.raises(ZeroDivisionError):
        agent_in(tmp_path).learn(400, callback=lambda row: 1 / (row["steps"] - 120), progress=False)
    assert agent_in(tmp_path).steps == 120


def test_training_stops_at_the_target_and_the_summary_says_what_was_reached():
    agent = agent_in(env=Match)
    summary = agent.learn(8000, target_return=1, progress=False)
    assert summary["steps"] < 8000
    assert summary["eval_return"] == evaluate(agent.policy, Match).mean == 1


def test_a_reached_target_holds_when_run_again_and_a_higher_one_goes_on(scripted, tmp_path):
    seen = scripted(1, 5, 2, 9)
    for _ in range(2):
        assert agent_in(tmp_path).learn(400, target_return=5, **EACH_ITERATION)["steps"] == 80
    assert len(seen) == 2
    assert agent_in(tmp_path).learn(400, target_return=6, **EACH_ITERATION)["steps"] == 160
    rows = read_metrics(tmp_path / "metrics.jsonl")
    assert [row["eval_return"] for row in rows] == [1, 5, 2, 9]


def test_a_target_that_the_final_evaluation_reached_also_holds(scripted, tmp_path):
    scripted(1, 5)
    for budget in (80, 400):
        assert agent_in(tmp_path).learn(budget, target_return=5, **EACH_ITERATION)["steps"] == 80


def test_the_best_policy_is_kept_beside_the_last_and_across_a_resume(scripted, tmp_path):
    seen = scripted(-3, -1, -1, -4, -2)
    assert agent_in(tmp_path).best_policy is None
    agent_in(tmp_path).learn(160, **EACH_ITERATION)
    agent = agent_in(tmp_path)
    agent.learn(200, **EACH_ITERATION)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["best_return"], summary["best_steps"], summary["eval_return"]) == (-1, 120, -2)
    for best in (agent.best_policy, load_policy(tmp_path / "best_policy.pt")):
        assert_identical(best.state_dict(), seen[2])
    assert_identical(load_policy(tmp_path).state_dict(), seen[4])


def test_a_missing_best_policy_is_made_again(tmp_path):
    agent_in(tmp_path).learn(120, **EACH_ITERATION)
    best = load_policy(tmp_path / "best_policy.pt")
    (tmp_path / "best_policy.pt").unlink()
    agent_in(tmp_path).learn(120, **EACH_ITERATION)
    assert_identical(load_policy(tmp_path / "best_policy.pt").state_dict(), best.state_dict())


def test_without_evaluation_there_is_no_best(tmp_path):
    summary = agent_in(tmp_path).learn(40, eval_episodes=0, progress=False)
    assert summary["best_return"] is None and not (tmp_path / "best_policy.pt").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"callback": [print]}, "callback must be a function"),
        ({"target_return": "high"}, "target_return must be a finite number"),
        ({"target_return": 1, "eval_episodes": 0}, "eval_episodes must be above 0"),
    ],
)
def test_a_bad_option_is_refused_before_training(options, message):
    agent = agent_in()
    with pytest.raises(ConfigError, match=message):
        agent.learn(40, **options)
    assert agent.steps == 0
