import functools

import numpy as np
import pytest
import torch
from runs import assert_same_run
from toy_envs import Counter

from scoutrl.algos import PPO, evaluate, load_policy
from scoutrl.algos.on_policy import advantages
from scoutrl.envs import make

KINDS = pytest.mark.parametrize("memory", ["gru", "lstm"])
SMALL = {"rollout_steps": 7, "minibatch_size": 14, "epochs": 1, "hidden": (8,), "normalize_obs": False}


def counting_agent(memory, **settings):
    """Episodes of 5 steps in rollouts of 7, so they start inside rollouts and continue across them."""
    return PPO(make(Counter, 3), PPO.Config(**SMALL | settings, memory=memory))


def gather(agent):
    agent._choose_kernels()
    agent._collect()
    agent._score()
    return agent._prepare_batch()[:2]


@KINDS
def test_memory_is_cleared_exactly_where_an_episode_starts(memory):
    agent = counting_agent(memory)
    torch.nn.init.ones_(agent.policy.torso.input.bias)
    for _ in range(3):
        gather(agent)
        _, _, (states, starts) = agent.collector.extras
        assert torch.equal(starts, agent.collector.rollout.obs[..., 0] == 0)
        assert torch.equal(states.any(2), ~starts)


@KINDS
def test_sequence_minibatches_reproduce_the_rollouts_log_probabilities(memory):
    config = PPO.Config(**SMALL, memory=memory)
    agent = PPO("CartPole-v1", config, num_envs=5, device="cpu")
    torch.nn.init.normal_(agent.policy.head.logits.weight, generator=agent.generator)
    for _ in range(5):
        batch, sequences = gather(agent)
        replayed = []
        for rows, sequence in agent._networks.minibatches(35, 3, sequences, agent.generator):
            part = batch.select(rows)
            features = agent.policy.preprocessor.encode(part.features)
            distribution, _ = agent.policy.distribution(
                features, None, sequence.actor_memory, sequence.starts
            )
            torch.testing.assert_close(distribution.log_prob(part.action), part.log_prob)
            replayed.append(part.log_prob)
        assert torch.equal(torch.cat(replayed).sort().values, batch.log_prob.sort().values)
    assert len(replayed) == 3 and agent.collector.episodes.ended >= 3


@KINDS
def test_a_time_limit_is_valued_with_the_memory_of_the_episode_that_it_ended(memory, monkeypatch):
    agent, seen = counting_agent(memory), []
    torch.nn.init.normal_(agent.critic.value.weight, generator=agent.generator)
    expected, state = [], agent.critic.memory.initial_state(1, agent.device)
    for time in range(6):
        value, state = agent.critic(agent.policy.preprocessor(torch.tensor([[float(time)]])), state)
        expected.append(value.item())

    def spy(rewards, values, next_values, **_):
        seen.extend((values, next_values))
        return rewards

    monkeypatch.setattr(advantages, "generalized_advantages", spy)
    for _ in range(3):
        gather(agent)
        times = agent.collector.rollout.obs[..., 0].long()
        torch.testing.assert_close(seen[-2:], [torch.tensor(expected)[times + ahead] for ahead in (0, 1)])


@pytest.mark.parametrize(("memory", "env"), [("gru", "MiniGrid-MemoryS7-v0"), ("lstm", "Pendulum-v1")])
def test_a_run_with_memory_resumes_bit_for_bit(memory, env, tmp_path):
    def learn(name, **options):
        agent = PPO(
            env, PPO.Config(**SMALL, memory=memory), num_envs=4, device="cpu", run_dir=tmp_path / name
        )
        return agent.learn(168, eval_episodes=0, progress=False, **options)["steps"]

    learn("whole")
    assert learn("cut", callback=lambda row: row["steps"] == 56) == 56
    learn("cut")
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


def test_new_episodes_after_resuming_start_without_memory(tmp_path):
    for steps in (21, 42):
        agent = PPO(make(Counter, 3), PPO.Config(**SMALL, memory="gru"), run_dir=tmp_path)
        agent.learn(steps, eval_episodes=0, progress=False)
    assert not agent.collector.extras[2][0][0].any()


def train_on_cue(task, memory):
    config = PPO.Config(memory=memory, hidden=(16,), lr=1e-2, rollout_steps=12, epochs=4)
    agent = PPO(task, config, num_envs=32)
    agent.learn(8000, progress=False)
    return agent.policy


@pytest.fixture
def cue(example):
    return functools.partial(example("memory_task").Cue, delay=5)


@KINDS
def test_a_cue_is_remembered_by_every_way_of_acting(memory, cue, tmp_path):
    train_on_cue(cue, memory).save(tmp_path / "policy.pt")
    policy, envs = load_policy(tmp_path / "policy.pt"), [cue() for _ in range(4)]
    assert evaluate(policy, cue).success_rate >= 0.95
    for seed in range(8):
        policy.reset()
        observation, _ = envs[0].reset(seed=seed)
        for _ in range(6):
            observation, reward, *_ = envs[0].step(policy.act(observation))
        assert reward == 1
    observations, state = np.array([env.reset(seed=seed)[0] for seed, env in enumerate(envs)]), None
    for _ in range(6):
        actions, state = policy.predict(observations, state)
        observations, rewards, *_ = zip(*map(type(envs[0]).step, envs, actions), strict=True)
        observations = np.array(observations)
    assert rewards == (1, 1, 1, 1)
    _, restarted = policy.predict(observations, state, episode_start=np.array([True, False, False, False]))
    _, fresh = policy.predict(observations)
    assert (restarted.memory == fresh.memory).all(1).tolist() == [True, False, False, False]


def test_without_memory_the_cue_is_a_guess(cue):
    assert 0.35 < evaluate(train_on_cue(cue, "none"), cue).success_rate < 0.65


def test_the_preset_trades_long_rollouts_for_more_environments():
    plain, recurrent = (PPO(Counter, PPO.Config(memory=kind)) for kind in ("none", "gru"))
    assert recurrent.config.rollout_steps < plain.config.rollout_steps
    assert recurrent.steps_per_iteration == plain.steps_per_iteration
