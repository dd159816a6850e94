import functools
import math
import signal

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from runs import assert_identical, assert_same_run
from torch.distributions import Normal, TanhTransform, TransformedDistribution
from toy_envs import BitFlip, Constant, Counter, Match

from scoutrl.algos import SAC, evaluate, load_policy
from scoutrl.algos.off_policy.targets import td_losses
from scoutrl.core import ConfigError
from scoutrl.core.nn.distributions import SquashedGaussian
from scoutrl.envs import make
from scoutrl.rewards import EpisodicCount, PotentialShaping, Reward, Sum


def small(**settings):
    defaults = {"hidden": (32,), "batch_size": 32, "warmup_steps": 64, "lr": 0.01, "updates_per_step": 0.25}
    return SAC.Config(**defaults | {"initial_temperature": 0.1, "buffer_size": 5000} | settings)


def first_value(agent):
    return agent.critics(agent.policy.preprocessor(torch.zeros(1, 1))).mean().item()


def test_critic_loss_by_hand():
    values, targets = torch.tensor([[1.0, 5.0], [2.0, 3.0]]), torch.tensor([2.0, 3.0])
    assert td_losses(values, targets)["critic_loss"] == (1 + 4) / 4
    assert td_losses(values, targets, torch.tensor([1.0, 0.5]))["critic_loss"] == (1 + 2) / 4
    with pytest.raises(ValueError, match="shape"):
        td_losses(values, targets.unsqueeze(1))


def test_squashed_log_probability_equals_torchs_and_stays_finite_at_the_bounds():
    generator = torch.Generator().manual_seed(0)
    mean, log_std = torch.randn(2, 50, 3, generator=generator).double() / 2
    action, log_prob = SquashedGaussian(mean, log_std).sample_with_log_prob(generator)
    reference = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform())
    torch.testing.assert_close(log_prob, reference.log_prob(action).sum(1), atol=1e-4, rtol=0)
    assert SquashedGaussian(mean + 50, log_std).sample_with_log_prob(generator)[1].isfinite().all()


@pytest.mark.parametrize("layer_norm", [False, True])
def test_each_critic_of_the_ensemble_is_its_own_network(layer_norm):
    critics = SAC("Pendulum-v1", small(critics=3, hidden=(4, 5), layer_norm=layer_norm)).critics
    inputs = torch.randn(6, 4, generator=torch.Generator().manual_seed(0))
    features = SAC("Pendulum-v1", small()).policy.preprocessor(inputs[:, :3])
    for member, values in enumerate(critics(features, inputs[:, 3:])):
        hidden = inputs
        for depth, (weight, bias) in enumerate(zip(critics.weights, critics.biases, strict=True)):
            if depth:
                hidden = (torch.layer_norm(hidden, hidden.shape[1:]) if layer_norm else hidden).relu()
            hidden = hidden @ weight[member] + bias[member]
        torch.testing.assert_close(values, hidden[:, 0])
        parameters = list(critics.weights)
        ours, plain = (
            torch.autograd.grad(each.square().sum(), parameters, retain_graph=True)
            for each in (values, hidden)
        )
        torch.testing.assert_close(ours, plain)


@pytest.mark.parametrize(
    ("observations", "actions", "settings"),
    [
        ("box", "box", {"normalize_obs": True}),
        ("nested", "matrix", {"critics": 5, "layer_norm": True}),
        ("large_discrete", "box", {"actor_every": 2, "priority_exponent": 0.6}),
        ("discrete", "discrete", {"critics": 1}),
    ],
)
def test_each_space_is_learned_and_the_saved_policy_acts_alone(observations, actions, settings, tmp_path):
    agent = SAC(functools.partial(Match, observations, actions), small(**settings), num_envs=4)
    agent.learn(1200, progress=False)
    agent.policy.save(tmp_path / "policy.pt")
    policy, env = load_policy(tmp_path / "policy.pt"), Match(observations, actions)
    for seed in range(10):
        assert env.step(policy.act(env.reset(seed=seed)[0]))[1] > 0.7


def test_a_dict_with_one_key_trains_like_the_bare_array():
    agents = [SAC(functools.partial(Match, kind), small(normalize_obs=True)) for kind in ("box", "one_key")]
    for agent in agents:
        agent.learn(100, progress=False)
    assert_identical(*(agent.policy.state_dict() for agent in agents))


@pytest.mark.parametrize(
    ("terminate", "n_step", "value"), [(False, 1, 10), (False, 3, 10), (True, 1, 1 / (1 - 0.9 * 0.8))]
)
def test_a_time_limit_bootstraps_and_a_termination_does_not(terminate, n_step, value):
    config = small(gamma=0.9, tau=0.5, initial_temperature=1e-6, n_step=n_step, batch_size=512)
    agent = SAC(functools.partial(Constant, terminate=terminate), config, num_envs=5)
    agent.learn(1200, progress=False)
    assert first_value(agent) == pytest.approx(value, rel=0.07)


def test_the_soft_value_includes_the_entropy():
    config = small(gamma=0.5, tau=0.5, initial_temperature=2.0, target_entropy_share=1.0, actor_every=10**6)
    agent = SAC(Constant, config, num_envs=5)
    agent.learn(800, progress=False)
    assert first_value(agent) == pytest.approx((1 + 0.5 * 2 * math.log(2)) / 0.5, rel=0.03)


@pytest.mark.parametrize(("actions", "target"), [("box", -1.0), ("discrete", 0.5 * math.log(3))])
def test_the_temperature_holds_the_target_entropy(actions, target):
    agent, rows = SAC(functools.partial(Match, "discrete", actions), small(), num_envs=4), []
    agent.learn(2000, callback=rows.append, progress=False)
    assert np.mean([row["entropy"] for row in rows[-15:]]) == pytest.approx(target, abs=0.15)


@pytest.mark.parametrize(("num_envs", "ratio", "updates"), [(1, 0.1, 9), (25, 0.3, 27), (2, 2.5, 225)])
def test_updates_follow_transitions_whatever_the_number_of_environments(num_envs, ratio, updates):
    agent = SAC("Pendulum-v1", small(warmup_steps=10, updates_per_step=ratio), num_envs=num_envs)
    agent.learn(100, progress=False)
    assert (agent.steps, agent.critic_optimizer.count) == (100, updates)


def test_rewards_are_relabelled_when_sampled():
    class Changing(Reward):
        bonus = 0.0

        def score(self, batch):
            return torch.full_like(batch.reward, self.bonus)

    config = small(gamma=0, warmup_steps=1000, normalize_reward=False)
    agent = SAC(Constant, config, reward=Changing(), task_weight=2, num_envs=10)
    agent.learn(1000, progress=False)
    agent.objective.reward.bonus = 3.0
    agent.learn(1400, progress=False)
    assert first_value(agent) == pytest.approx(5, rel=0.05)


def test_hindsight_solves_what_plain_replay_cannot():
    def success_rate(hindsight):
        config = small(hindsight=hindsight, hidden=(128,), batch_size=128, gamma=0.7, tau=0.1, lr=0.005)
        agent = SAC(BitFlip, config, num_envs=8)
        agent.learn(3000, progress=False)
        return evaluate(agent.policy, BitFlip, episodes=20).success_rate

    assert success_rate(0.8) > 0.7 > 0.2 > success_rate(0)


@pytest.mark.parametrize(
    ("env", "reward", "settings"),
    [
        ("Hopper-v5", lambda: None, {"priority_exponent": 0.6, "n_step": 3, "buffer_size": 120}),
        ("MiniGrid-Empty-5x5-v0", EpisodicCount, {"critics": 3, "actor_every": 2}),
    ],
)
def test_an_interrupted_run_ends_bit_for_bit_the_same(env, reward, settings, tmp_path):
    def learn(name, callback=None):
        agent = SAC(
            env, small(**settings), reward=reward(), num_envs=2, device="cpu", run_dir=tmp_path / name
        )
        agent.learn(300, eval_episodes=0, callback=callback, progress=False)

    learn("whole")
    with pytest.raises(SystemExit):
        learn("cut", lambda row: row["steps"] == 150 and signal.raise_signal(signal.SIGTERM))
    learn("cut")
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


def test_resuming_with_new_episodes_keeps_the_replay_and_stitches_nothing(tmp_path):
    env = functools.partial(Counter, length=30)
    SAC(env, small(), run_dir=tmp_path).learn(100, eval_episodes=0, progress=False)
    agent = SAC(env, small(), run_dir=tmp_path)
    assert len(agent.replay) == 100
    agent.learn(150, eval_episodes=0, progress=False)
    batch = agent.replay.sample(2000)
    assert (batch.next_obs == batch.obs + 1).all()
    assert agent.critic_optimizer.count == (150 - 64) // 4


@pytest.mark.parametrize(
    ("action_space", "settings", "message"),
    [
        (spaces.Box(-np.inf, np.inf, (1,)), {}, "not finite"),
        (spaces.MultiDiscrete([2, 2]), {}, "Box or Discrete"),
        (spaces.Discrete(2), {"hindsight": 0.8}, "compute_reward"),
        (spaces.Discrete(2), {"buffer_size": 1e13}, r"GiB.*buffer_size"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(action_space, settings, message):
    def env():
        return gym.wrappers.TransformAction(Constant(), lambda action: action, action_space)

    with pytest.raises(ConfigError, match=message):
        SAC(env, small(**settings))


GRAPH_CASES = [
    ("Pendulum-v1", {"priority_exponent": 0.6}),
    ("Pendulum-v1", {"critics": 3, "layer_norm": True, "normalize_obs": True}),
    ("MiniGrid-Empty-5x5-v0", {"priority_exponent": 0.6, "n_step": 2}),
]


def shaped():
    return Sum(EpisodicCount(), PotentialShaping("step_count", weight=0.01))


@pytest.mark.gpu
@pytest.mark.parametrize(("task", "settings"), GRAPH_CASES)
def test_graphs_learn_what_eager_execution_learns(task, settings):
    def weights(cuda_graphs):
        config = small(cuda_graphs=cuda_graphs, lr=1e-3, **settings)
        agent = SAC(make(task, 4, device="cuda"), config, reward=shaped())
        agent.learn(140, progress=False)
        return agent.critic_optimizer.flat

    torch.testing.assert_close(weights(True), weights(False), atol=1e-4, rtol=1e-3)


@pytest.mark.gpu(only="real")
def test_pendulum_is_solved_on_a_gpu():
    agent = SAC("Pendulum-v1", device="cuda")
    agent.learn(20_000, progress=False)
    assert evaluate(agent.policy, "Pendulum-v1").mean > -180
