import itertools

import pytest
import torch
from reward_support import bound, feed, rollout
from runs import assert_same_run

from scoutrl.algos import PPO, SAC
from scoutrl.core.env import Field
from scoutrl.rewards import DelayedReturn, LaRe
from scoutrl.rewards.learned.lare import decomposition_loss

FACTORS = "def factors(s):\n    return {'a': s.a, 'b': s.b}"
FIELDS = {"a": Field("a"), "b": Field("b")}


def test_the_delayed_return_comes_at_the_last_step():
    steps = rollout(
        [[0]] * 5, reward=torch.tensor([[1.0], [2], [3], [4], [5]]), ended=[[0], [0], [1], [0], [1]]
    )
    assert feed(bound(DelayedReturn(), num_envs=1), steps)[:, 0].tolist() == [0, 0, 6, 0, 9]


def test_the_loss_over_all_samples_averages_to_that_of_the_whole_episode():
    samples = torch.tensor(list(itertools.combinations([1.0, 5.0, -2.0, 8.0], 2)))
    assert decomposition_loss(samples, torch.full((6,), 4.0), torch.ones(6)) == pytest.approx((3 - 1) ** 2)
    short = decomposition_loss(torch.tensor([[1.0, 3.0, 99.0]]), torch.tensor([2.0]), torch.tensor([0.5]))
    assert short == pytest.approx(1.5**2)


def episodes(seed, length=100, envs=64):
    generator = torch.Generator().manual_seed(seed)
    a, b = torch.randn(2, 1, envs, generator=generator) + torch.randn(2, length, envs, generator=generator)
    ended = (torch.arange(length) == length - 1)[:, None].expand(length, envs)
    return 10 - 3 * a, {"fields": {"a": a, "b": b}, "next_fields": {"a": a, "b": b}, "ended": ended}


def test_the_decoder_finds_each_steps_reward_from_returns_alone():
    dense, lumped = (bound(LaRe(source=FACTORS), fields=FIELDS, num_envs=64) for _ in range(2))
    for seed in range(5):
        true, parts = episodes(seed)
        blank = torch.zeros_like(true)
        paid = feed(dense, rollout(blank, reward=true, **parts))
        at_the_end = feed(lumped, rollout(blank, reward=true.sum(0) * parts["ended"], **parts))
        assert seed or not paid.any()
    assert (paid - true).abs().mean() < 0.15 * true.std()
    torch.testing.assert_close(paid, at_the_end, atol=0.05, rtol=0)


@pytest.mark.parametrize(
    ("algo", "config"),
    [
        (PPO, PPO.Config(rollout_steps=16, epochs=1)),
        (SAC, SAC.Config(hidden=(8,), warmup_steps=64, updates_per_step=0.1)),
    ],
)
def test_it_resumes_exactly(algo, config, tmp_path):
    def train(name, stop=None):
        reward = LaRe(
            source="def factors(s, memory):\n    memory['n'] = memory.get('n', 0) + 1\n"
            "    return {'n': memory['n'], 'x': s.pole_angle}"
        )
        with algo(
            "CartPole-v1", config, reward=reward, num_envs=4, run_dir=tmp_path / name, device="cpu"
        ) as agent:
            agent.learn(
                640, eval_episodes=0, progress=False, log_every=64, callback=lambda row: row["steps"] == stop
            )
            assert reward.optimizer.count > 0

    train("whole")
    train("cut", stop=320)
    train("cut")
    assert_same_run(tmp_path / "whole", tmp_path / "cut")
