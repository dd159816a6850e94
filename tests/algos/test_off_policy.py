"""What holds for every off-policy algorithm, and the worked values of TD3 and DQN."""

import functools
import math

import numpy as np
import pytest
import torch
from runs import assert_same_run
from toy_envs import Constant, Forbidden, Match

from scoutrl.algos import (
    ALGORITHMS,
    BC,
    CQL,
    DQN,
    IQL,
    RLPD,
    SAC,
    SEARCHES,
    TD3,
    TD3BC,
    Agent,
    CalQL,
    ReBRAC,
    export_policy,
    load_policy,
)
from scoutrl.algos.off_policy import Batch
from scoutrl.algos.qd import Search
from scoutrl.core import ConfigError
from scoutrl.core.datasets import Dataset
from scoutrl.core.nn.features import Features

SMALL = {"hidden": (32,), "batch_size": 32, "warmup_steps": 64, "lr": 0.01, "updates_per_step": 0.25}
METHODS = {
    SAC: "target_q critic_losses actor_losses",
    RLPD: "target_q critic_losses actor_losses",
    TD3: "target_action target_q critic_losses actor_loss",
    TD3BC: "target_action target_q critic_losses actor_loss",
    ReBRAC: "target_action target_q critic_losses actor_loss",
    DQN: "target_q",
    BC: "",
    IQL: "target_q",
    CQL: "critic_losses actor_losses calibrated",
    CalQL: "critic_losses actor_losses calibrated",
}


def small(algo, **settings):
    known = algo.Config().to_dict()
    chosen = SMALL | {"buffer_size": 2000}
    return algo.Config(**{key: value for key, value in chosen.items() if key in known} | settings)


class Ran(Exception):
    pass


def fail(*arguments):
    raise Ran


@pytest.mark.parametrize("algo", METHODS)
def test_each_public_loss_is_the_one_that_runs(algo):
    data = Dataset.from_arrays(np.eye(3), [[0.5], [-1.0]], [1.0, 2.0], [0, 1])
    for name in ["losses", "update", *METHODS[algo].split()]:
        changed, env = type("Changed", (algo,), {name: fail}), "CartPole-v1" if algo is DQN else "Pendulum-v1"
        agent = changed(data, small(algo), env=env) if algo.takes_dataset else changed(env, small(algo))
        with pytest.raises(Ran):
            agent.learn(100, progress=False)


@pytest.mark.parametrize("algo", METHODS)
def test_no_algorithm_is_more_than_three_agents_deep(algo):
    assert sum(issubclass(each, Agent) for each in algo.__mro__) == 3


def test_the_example_changes_sacs_target(example):
    agent = example("sac_target").CautiousSAC("Pendulum-v1", small(SAC, critics=3, initial_temperature=1e-9))
    constant_critics(agent.target_critics.network, [1.0, 3.0, 5.0])
    assert agent.target_q(two_rows(3, torch.zeros(2, 1))).tolist() == pytest.approx([1 + 0.5 * (3 - 1), 2])
    agent.learn(100, progress=False)
    assert agent.critic_optimizer.count == 9


def two_rows(size, action, next_mask=None, weight=None):
    """Rewards 1 and 2. The first goes on with a discount of 0.5, and the second terminates."""
    features = Features(torch.zeros(2, size), ())
    return Batch(
        features=features,
        action=action,
        reward=torch.tensor([1.0, 2.0]),
        discount=torch.tensor([0.5, 0.0]),
        next_features=features,
        mask=None,
        next_mask=next_mask,
        weight=weight,
        index=torch.arange(2),
        generator=torch.Generator().manual_seed(0),
        with_actor=True,
    )


@torch.no_grad()
def constant_critics(critics, values, per_action=0.0):
    for parameter in critics.parameters():
        parameter.zero_()
    critics.weights[0][:, -1, 0] = critics.biases[0][:, 0, 0] = 1  # one hidden unit holds action + 1
    critics.weights[1][:, 0, 0] = per_action
    critics.biases[1] += torch.tensor(values).view(-1, 1, 1) - per_action


@torch.no_grad()
def constant_outputs(network, outputs):
    network[1].layer.weight.zero_()
    network[1].layer.bias.copy_(torch.tensor(outputs))


def test_td3_by_hand():
    agent = TD3("Pendulum-v1", small(TD3, target_noise=0.0))
    constant_critics(agent.critics, [3.0, -5.0], per_action=2.0)
    constant_critics(agent.target_critics.network, [6.0, 4.0], per_action=2.0)
    constant_outputs(agent.actor, [math.atanh(-0.25)])
    constant_outputs(agent.target_actor.network, [math.atanh(0.5)])
    losses = agent.losses(two_rows(3, torch.tensor([[0.5], [-1.0]])))
    # The targets are 1 + 0.5 × (4 + 2 × 0.5), and 2. The values are (4, 1) and (-4, -7).
    assert losses["critic_loss"].item() == pytest.approx((0.5**2 + 1**2 + 7.5**2 + 9**2) / 4)
    assert losses["actor_loss"].item() == pytest.approx(-(3 - 2 * 0.25))


def test_td3_delays_its_actor_and_keeps_its_noise():
    agent = TD3("Pendulum-v1", small(TD3, actor_every=3, exploration_noise=0.3))
    agent.learn(100, progress=False)
    assert (agent.critic_optimizer.count, agent.actor_optimizer.count) == (9, 3)
    assert agent.policy.head.log_std.exp().item() == pytest.approx(0.3)


@pytest.mark.parametrize(("next_mask", "next_q"), [(None, 4), (torch.tensor([[True, False]] * 2), 6)])
def test_double_dqn_by_hand(next_mask, next_q):
    agent = DQN("CartPole-v1", small(DQN))
    constant_outputs(agent.q, [1.0, 5.0])
    constant_outputs(agent.target.network, [6.0, 4.0])
    losses = agent.losses(two_rows(4, torch.tensor([[0], [1]]), next_mask, torch.tensor([1.0, 0.5])))
    assert losses["td_errors"].tolist() == [[-0.5 * next_q, 3]]
    assert losses["critic_loss"].item() == ((0.5 * next_q) ** 2 + 0.5 * 3**2) / 2


def test_dqn_explores_among_legal_actions_as_its_schedule_says():
    agent = DQN(Forbidden, small(DQN, final_epsilon=0.2, exploration_fraction=0.5))
    constant_outputs(agent.q, [0.0, 1.0, 9.0, 0.0])
    features, mask = Features(torch.zeros(4000, 4), ()), torch.tensor([[True, True, False, False]] * 4000)
    for progress, epsilon in [(0, 1), (0.25, 0.6), (0.9, 0.2)]:
        agent.anneal(progress)
        shares = agent.explore(features, mask)[:, 0].bincount() / 4000
        assert shares.tolist() == pytest.approx([epsilon / 2, 1 - epsilon / 2], abs=0.03)


@pytest.mark.parametrize(("terminate", "value"), [(False, 10), (True, 1 / (1 - 0.9 * 0.8))])
def test_dqn_bootstraps_at_a_time_limit_and_not_at_a_termination(terminate, value):
    config = small(DQN, gamma=0.9, tau=0.5, n_step=1 if terminate else 3, batch_size=512, lr=0.02)
    agent = DQN(functools.partial(Constant, terminate=terminate), config, num_envs=5)
    agent.policy.torso.input.bias.data.fill_(0.5)  # the input is always 0
    agent.learn(600, progress=False)
    assert agent.q(agent.policy.preprocessor(torch.zeros(1, 1))).mean().item() == pytest.approx(
        value, rel=0.1
    )


@pytest.mark.parametrize(
    ("algo", "observations", "actions", "settings"),
    [
        (
            TD3,
            "box",
            "matrix",
            {"priority_exponent": 0.6, "actor_every": 4, "exploration_noise": 0.4, "updates_per_step": 0.5},
        ),
        (DQN, "grid", "masked", {"priority_exponent": 0.6}),
        (DQN, "box", "discrete", {}),
    ],
)
def test_it_learns_and_the_saved_policy_acts_alone(algo, observations, actions, settings, tmp_path):
    agent = algo(functools.partial(Match, observations, actions), small(algo, **settings), num_envs=4)
    agent.learn(1000 if algo is TD3 else 300, progress=False)
    agent.policy.save(tmp_path / "policy.pt")
    policy, env = load_policy(tmp_path / "policy.pt"), Match(observations, actions)
    for seed in range(10):
        obs, info = env.reset(seed=seed)
        assert env.step(policy.act(obs, action_mask=info.get("action_mask")))[1] > 0.7


@pytest.mark.parametrize(("algo", "env"), [(TD3, "Pendulum-v1"), (DQN, "CartPole-v1")])
def test_a_stopped_run_ends_the_same_and_its_policy_exports(algo, env, tmp_path):
    def learn(name, callback=None):
        agent = algo(env, small(algo, priority_exponent=0.6), num_envs=2, run_dir=tmp_path / name)
        agent.learn(150, eval_episodes=0, callback=callback, progress=False)
        return agent.policy

    learn("whole")
    learn("cut", lambda row: row["steps"] == 100)
    policy = learn("cut")
    assert_same_run(tmp_path / "whole", tmp_path / "cut")
    assert export_policy(policy, tmp_path / "policy.pt2").exists()


@pytest.mark.parametrize(("algo", "env"), [(TD3, "CartPole-v1"), (DQN, "Pendulum-v1")])
def test_the_wrong_kind_of_action_is_refused(algo, env):
    with pytest.raises(ConfigError, match=rf"{algo.name} takes only .* Use ppo"):
        algo(env)


@pytest.mark.gpu
@pytest.mark.parametrize(("algo", "env"), [(TD3, "Pendulum-v1"), (DQN, "CartPole-v1")])
def test_graphs_learn_what_eager_execution_learns(algo, env):
    def weights(cuda_graphs):
        config = small(algo, cuda_graphs=cuda_graphs, warmup_steps=16, updates_per_step=0.125, lr=1e-3)
        agent = algo(env, config, num_envs=8, device="cuda")
        agent.learn(90, progress=False)
        return agent.policy.state_dict()

    torch.testing.assert_close(weights(True), weights(False), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("algorithm", [*ALGORITHMS.values(), *SEARCHES.values()], ids=lambda each: each.name)
def test_no_algorithm_is_more_than_three_classes_deep(algorithm):
    assert len([each for each in algorithm.__mro__ if issubclass(each, Agent | Search)]) <= 3
