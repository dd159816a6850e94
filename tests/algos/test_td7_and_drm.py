"""TD7's embeddings and copies, DrM's dormancy, and that both learn."""

import functools

import pytest
import torch
from runs import assert_same_run
from toy_envs import Match

from scoutrl.algos import SAC, TD7, DrM, export_policy, load_policy
from scoutrl.algos.off_policy import Batch
from scoutrl.algos.off_policy.networks import dormant_share
from scoutrl.algos.off_policy.targets import TD_ERRORS
from scoutrl.core.nn.embedded import average_l1_norm
from scoutrl.core.nn.features import Features

SMALL = {"hidden": (16,), "batch_size": 32, "warmup_steps": 64, "updates_per_step": 0.25, "buffer_size": 2000}
OWN = {
    TD7: {"target_every": 7, "exploration_noise": 0.4},
    DrM: {"perturb_every": 100, "noise_steps": 400},
    SAC: {},
}
QUIET = {"eval_episodes": 0, "progress": False}


def build(algo, env="Pendulum-v1", settings=None, **options):
    return algo(
        env, algo.Config(**SMALL | {"lr": 3e-3} | OWN[algo] | (settings or {})), num_envs=4, **options
    )


def batch(rewards):
    features, rows = Features(torch.randn(len(rewards), 3), ()), len(rewards)
    return Batch(
        features=features,
        action=torch.zeros(rows, 1),
        reward=torch.tensor(rewards),
        discount=torch.full((rows,), 0.5),
        next_features=features,
        mask=None,
        next_mask=None,
        weight=torch.zeros(rows),
        index=torch.arange(rows),
        generator=torch.Generator(),
        with_actor=True,
    )


def flat(module):
    return torch.nn.utils.parameters_to_vector(module.parameters())


def test_an_embedding_has_a_mean_size_of_one():
    assert average_l1_norm(torch.tensor([[1.0, -3.0], [0, 0]])).tolist() == [[0.5, -1.5], [0, 0]]


def test_td7_clips_its_targets_and_gives_priorities_of_at_least_one():
    agent = build(TD7)
    for critics, value in ((agent.critics, 0.0), (agent.target_critics.network, 100.0)):
        for critic in critics:
            critic.body.weights[-1].data.zero_()
            critic.body.biases[-1].data.fill_(value)
    agent.critics.value_limits.copy_(torch.tensor([-1.0, 1.0]))
    losses = agent.losses(batch([0.0, 2.5]))  # the targets are 0.5 and 3
    assert losses["critic_loss"].item() == pytest.approx((0.5**2 / 2 + 2.5) / 2)
    assert losses[TD_ERRORS].tolist() == [[1, 3]]


def test_td7_hands_its_encoders_down_at_each_copy():
    agent = build(TD7, settings={"target_every": 2})
    history = [flat(agent.encoders)]
    for _ in range(5):
        agent.update(batch([1.0, -2.0]))
        history.append(flat(agent.encoders))
    assert flat(agent.frozen_encoders).equal(history[4]) and flat(agent.target_encoders).equal(history[2])
    assert agent.critics.value_limits[0] <= -2 and agent.critics.value_limits[1] >= 1
    features = batch([0.0]).features
    trained = agent.actor(features, agent.frozen_encoders.network.of_state(features))
    torch.testing.assert_close(agent.policy.distribution(features)[0].mode(), trained)


def test_the_dormant_share_counts_units_after_their_activation():
    agent = build(SAC, settings={"hidden": (4,)})
    agent.policy.torso.input.weight.data.zero_()
    agent.policy.torso.input.bias.data.copy_(
        torch.tensor([-5, 0.01, 0.02, 2.0])
    )  # the mean activity is 0.5075
    assert dormant_share(agent.policy, batch([0.0]).features) == 0.5


def test_every_off_policy_learner_logs_it():
    rows = []
    build(SAC).learn(100, callback=rows.append, **QUIET)
    assert 0 <= rows[-1]["dormant_share"] < 1


def test_drm_explores_by_dormancy_until_it_wakes_and_then_by_the_clock():
    agent = build(DrM)
    assert agent.exploration_noise(0.2) == 0.5
    agent.awake_since.fill_(0)
    agent._run.counters.steps = 200
    assert agent.exploration_noise(0.2) == pytest.approx(0.55)
    assert agent.exploration_noise(0.5) == pytest.approx(0.9526, abs=1e-4)


def test_a_perturbation_wakes_units_and_moves_critics_and_targets_alike():
    agent = build(DrM, functools.partial(Match, "image", "matrix"))
    agent.policy.torso.input.bias.data.fill_(-5)
    encoder, critics = flat(agent.policy.preprocessor), flat(agent.critics)
    agent.perturb(0.2)
    assert agent.policy.torso.input.bias.tolist() == pytest.approx([-1] * 16)
    assert flat(agent.policy.preprocessor).equal(encoder) and not flat(agent.critics).equal(critics)
    torch.testing.assert_close(flat(agent.target_critics), flat(agent.critics))


@pytest.mark.parametrize(
    ("algo", "observations", "settings"),
    [(TD7, "box", {}), (DrM, "box", {"perturb_every": 10**6, "lr": 0.01, "updates_per_step": 0.5})],
)
def test_it_learns_and_the_saved_policy_acts_alone(algo, observations, settings, tmp_path):
    agent = build(algo, functools.partial(Match, observations, "matrix"), settings)
    agent.learn(1200, **QUIET)
    agent.policy.save(tmp_path / "policy.pt")
    policy, env = load_policy(tmp_path / "policy.pt"), Match(observations, "matrix")
    assert all(env.step(policy.act(env.reset(seed=seed)[0]))[1] > 0.7 for seed in range(10))


@pytest.mark.parametrize("algo", [TD7, DrM])
def test_a_stopped_run_ends_the_same(algo, tmp_path):
    build(algo, run_dir=tmp_path / "whole").learn(230, **QUIET)
    build(algo, run_dir=tmp_path / "cut").learn(230, callback=lambda row: row["steps"] > 100, **QUIET)
    build(algo, run_dir=tmp_path / "cut").learn(230, **QUIET)
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


def test_td7s_policy_exports_and_starts_another_run(tmp_path):
    policy = build(TD7, seed=1).policy
    assert export_policy(policy, tmp_path / "policy.pt2").exists()
    assert flat(build(TD7, init_from=policy).policy).equal(flat(policy))


def test_td7_starts_with_the_range_of_values_that_its_critics_have_learned():
    source = build(TD7)
    source.learn(200, **QUIET)
    assert source.critics.value_limits[0] < 0
    assert build(TD7, init_from=source).critics.value_limits.tolist() == source.critics.value_limits.tolist()


def test_a_policy_distilled_into_td7_does_not_depend_on_the_untrained_embedding(monkeypatch):
    monkeypatch.setattr("scoutrl.algos.warm_start.distillation._UPDATES", 5)
    policy, obs = build(TD7, init_from=build(SAC)).policy, [0.6, 0.8, 1.0]
    before = policy.act(obs)
    torch.nn.init.normal_(policy.torso.embedding.last.weight)
    assert policy.act(obs) == before
