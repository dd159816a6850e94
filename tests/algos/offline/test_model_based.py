"""MOPO, MOREC and the models that they learn in."""

import math

import pytest
import torch
from runs import assert_same_run
from toy_envs import Match

from scoutrl.algos import MOPO, MOREC
from scoutrl.algos.off_policy.sources import StepPool
from scoutrl.algos.offline import dynamics
from scoutrl.core import ConfigError

MODELS = {"model_hidden": (16,), "model_epochs": 2, "model_steps": 200, "horizon": 2, "rollout_every": 50}
SILENT = {"progress": False}


@pytest.fixture(autouse=True)
def short_epochs(monkeypatch):
    monkeypatch.setattr(dynamics, "_UPDATES_IN_AN_EPOCH", 60)
    monkeypatch.setattr(dynamics, "_BATCH", 32)
    monkeypatch.setattr(dynamics, "_LR", 0.02)


def test_the_likelihood_loss():
    prediction = dynamics.Prediction(torch.tensor([1.0]), torch.tensor([math.log(4)]), torch.tensor([0.0]))
    loss = dynamics.likelihood_loss(prediction, torch.tensor([3.0]), torch.tensor([True]))
    assert loss.item() == pytest.approx(1 + math.log(4) + math.log(2))


def test_a_pool_keeps_the_latest_steps_and_draws_only_those():
    def steps(*rewards):
        return dict.fromkeys(("obs", "action", "reward", "next_obs", "discount"), torch.tensor(rewards))

    pool = StepPool(3, steps(0.0), torch.Generator())
    pool.add(steps(1.0, 2.0))
    assert pool.sample(50).reward.unique().tolist() == [1, 2]
    pool.add(steps(3.0, 4.0))
    assert pool.sample(50).reward.unique().tolist() == [2, 3, 4]


@pytest.mark.parametrize(("algo", "own"), [(MOPO, {}), (MOREC, {"discriminator_updates": 2})])
def test_a_delayed_reward_is_found_in_the_model_alone(algo, own, toys, tiny):
    settings = {"hidden": (32,), "batch_size": 64, "lr": 5e-3, "tau": 0.1, "initial_temperature": 0.2}
    settings |= MODELS | own | {"offline_share": 0.0, "penalty": 0.1}
    agent = tiny(algo, toys.detour_data(), settings, env=toys.Detour)
    assert agent.learn(300, eval_episodes=1, **SILENT)["eval_return"] == 1
    steps = agent.imagined.sample(200)
    assert not steps.discount[steps.obs[:, 0] > 0.9].any()  # the second step always terminates


def test_the_penalty_is_in_units_of_the_logged_rewards(pendulum, tiny):
    def imagined(penalty):
        agent = tiny(MOPO, pendulum, MODELS | {"penalty": penalty})
        uncertainty = agent.roll_out(50)["model/uncertainty"]
        return agent.imagined.get_extra_state()[
            "reward"
        ].mean(), uncertainty * agent.logged.rewards.square().mean().sqrt()

    (free, _), (penalized, unit) = imagined(0), imagined(3)
    assert (free - penalized).item() == pytest.approx(3 * unit.item(), rel=1e-4)


def test_morec_takes_the_sample_that_scores_best_and_stops_below_the_cutoff(pendulum, tiny, monkeypatch):
    agent = tiny(MOREC, pendulum, MODELS)
    monkeypatch.setattr(agent.discriminators, "forward", lambda inputs, targets: -targets[..., 0].abs())
    mean = torch.tensor([[3.0, 3], [0, 2], [3, 3], [3, 3], [3, 3]])[..., None].expand(5, 2, 4)
    logits = torch.zeros(5, 2)
    agent.least_score.fill_(-1)
    state, action = torch.zeros(2, 3), torch.zeros(2, 1)
    steps, goes_on = agent.model_step(state, action, dynamics.Prediction(mean, mean - 100, logits))
    torch.testing.assert_close(
        steps.next_state, agent.dynamics.steps_from(state, action, mean[1], logits[1]).next_state
    )
    assert goes_on.tolist() == [True, False]


def test_a_run_that_is_stopped_ends_the_same(pendulum, tiny, tmp_path):
    def learn(name, callback=None):
        agent = tiny(
            MOREC, pendulum, MODELS | {"discriminator_updates": 1, "model_epochs": 1}, run_dir=tmp_path / name
        )
        agent.learn(100, callback=callback, **SILENT)

    learn("whole")
    learn("cut", lambda row: True)
    learn("cut")
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


def test_images_are_refused(toys, tiny):
    env = Match("image", "matrix")
    with pytest.raises(ConfigError, match="real numbers"):
        tiny(
            MOPO,
            toys.logged(env, lambda *_: env.action_space.sample(), 10),
            env=lambda: Match("image", "matrix"),
        )


def test_each_epoch_of_fitting_is_logged(toys, tiny):
    rows = []
    tiny(MOPO, toys.detour_data(), MODELS).learn(1, callback=rows.append, **SILENT)
    assert [row["model/epochs"] for row in rows if row["steps"] == 0] == [1, 2]
