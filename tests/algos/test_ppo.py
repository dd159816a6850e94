import copy
import functools

import pytest
import torch
from runs import assert_identical
from toy_envs import Constant, Counter, Match

from scoutrl.algos import PPO, evaluate, load_policy
from scoutrl.algos.ppo import clipped_policy_loss
from scoutrl.core import ConfigError
from scoutrl.envs import make

QUICK = PPO.Config(rollout_steps=16, minibatch_size=64, epochs=4, lr=5e-3, hidden=(16,), initial_log_std=-1.5)


def test_clipping_removes_only_the_gain_from_moving_far():
    ratio = torch.tensor([1.5, 1.5, 0.5, 0.5], requires_grad=True)
    loss = clipped_policy_loss(ratio, torch.tensor([1.0, -1.0, 1.0, -1.0]), clip=0.2)
    loss.backward()
    assert loss.item() == pytest.approx(-(1.2 - 1.5 + 0.5 - 0.8) / 4)
    assert ratio.grad.tolist() == [0, 0.25, -0.25, 0]


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        ("box", "box"),
        ("scalar", "matrix"),
        ("discrete", "discrete"),
        ("large_discrete", "multi_binary"),
        ("multi_discrete", "multi_discrete"),
        ("multi_binary", "discrete"),
        ("nested", "box"),
    ],
)
def test_each_space_is_learned_and_the_saved_policy_acts_alone(observations, actions, tmp_path):
    agent = PPO(functools.partial(Match, observations, actions), QUICK, num_envs=8)
    agent.learn(4000, progress=False)
    agent.policy.save(tmp_path / "policy.pt")
    policy, env = load_policy(tmp_path / "policy.pt"), Match(observations, actions)
    for seed in range(10):
        assert env.step(policy.act(env.reset(seed=seed)[0]))[1] > 0.75


def test_a_dict_with_one_key_trains_like_the_bare_array():
    agents = [PPO(functools.partial(Match, kind), QUICK, num_envs=4) for kind in ("box", "one_key")]
    for agent in agents:
        agent.learn(300, progress=False)
    assert_identical(*(agent.policy.state_dict() for agent in agents))


@pytest.mark.parametrize(("terminate", "value"), [(False, 10), (True, 1 / (1 - 0.9 * 0.8))])
def test_a_time_limit_bootstraps_and_a_termination_wins_a_tie(terminate, value):
    config = PPO.Config(
        gamma=0.9, gae_lambda=0, rollout_steps=10, lr=0.05, hidden=(4,), normalize_reward=False
    )
    agent = PPO(make(functools.partial(Constant, terminate=terminate)), config)
    agent.learn(1500, progress=False)
    estimate, _ = agent.critic(agent.policy.preprocessor(torch.zeros(1, 1)))
    assert estimate.item() == pytest.approx(value, rel=0.03)


def test_no_transition_spans_a_reset_and_episodes_are_counted_whole():
    agent, rows = PPO(make(functools.partial(Counter, length=3), 2), PPO.Config(rollout_steps=2)), []
    agent.learn(40, log_every=1, callback=rows.append, progress=False)
    rollout = agent.collector.rollout
    assert (rollout.next_obs == rollout.obs + 1).all()
    assert {(row["episode_return"], row["episode_length"]) for row in rows if "episodes" in row} == {(3, 3)}
    assert sum(row.get("episodes", 0) for row in rows) == 12


def test_a_rollout_that_does_not_divide_evenly_stays_finite():
    agent = PPO(make(Match), PPO.Config(rollout_steps=65, minibatch_size=64))
    agent.learn(65, progress=False)
    assert all(parameter.isfinite().all() for parameter in agent.policy.parameters())


def test_cartpole_is_solved_from_the_preset():
    agent = PPO("CartPole-v1", device="cpu")
    agent.learn(100_000, progress=False)
    assert evaluate(agent.policy, "CartPole-v1", episodes=10).mean >= 475


def test_doorkey_is_solved_from_the_preset():
    agent = PPO("MiniGrid-DoorKey-5x5-v0", device="cpu")
    agent.learn(200_000, progress=False)
    result = evaluate(agent.policy, "MiniGrid-DoorKey-5x5-v0", episodes=20)
    assert result.mean > 0.9
    assert not result.deterministic


def test_the_budget_is_a_total_and_a_larger_one_stretches_the_schedule():
    agent, rows = PPO(make(Match, 4), QUICK), []
    agent.learn(128, callback=rows.append, progress=False)
    before = copy.deepcopy(agent.policy.state_dict())
    agent.learn(128, callback=rows.append, progress=False)
    assert_identical(before, agent.policy.state_dict())
    agent.learn(256, callback=rows.append, progress=False)
    assert [row["lr"] / QUICK.lr for row in rows] == pytest.approx([1, 0.525, 0.525, 0.2875])


def test_the_seed_alone_decides_a_run_and_global_randomness_is_untouched():
    def weights(seed, global_seed):
        before = torch.manual_seed(global_seed).get_state()
        agent = PPO("CartPole-v1", QUICK, num_envs=4, seed=seed)
        agent.learn(200, eval_every=64, eval_episodes=global_seed, progress=False)
        assert torch.equal(before, torch.get_rng_state())
        return agent.optimizer.flat

    assert torch.equal(weights(0, 0), weights(0, 1))
    assert not torch.equal(weights(0, 0), weights(1, 0))


def test_an_explicit_setting_beats_the_preset_even_at_the_class_default():
    default = PPO.Config().lr
    assert PPO("CartPole-v1").config.lr != default
    assert PPO("CartPole-v1", PPO.Config(lr=default)).config.lr == default


def test_the_preset_keeps_its_rollout_size_for_a_built_environment():
    assert (
        PPO(make("CartPole-v1", 4)).steps_per_iteration
        == PPO("CartPole-v1", device="cpu").steps_per_iteration
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gama": 0.9}, "Did you mean gamma"),
        ({"gamma": 1.5}, "at most 1"),
        ({"lr": 0}, "above 0"),
        ({"lr": float("nan")}, "finite"),
        ({"epochs": 2.5}, "whole"),
        ({"epochs": True}, "number"),
        ({"hidden": 64}, "list"),
        ({"hidden": [64, 0]}, "each entry"),
        ({"activation": "rellu"}, "Did you mean relu"),
        ({"normalize_obs": "no"}, "true or false"),
    ],
)
def test_a_bad_setting_is_explained(settings, message):
    with pytest.raises(ConfigError, match=message):
        PPO.Config(**settings)


def test_a_rollout_too_large_for_memory_is_refused():
    with pytest.raises(ConfigError, match=r"GiB.*rollout_steps"):
        PPO("CartPole-v1", PPO.Config(rollout_steps=1e12))
