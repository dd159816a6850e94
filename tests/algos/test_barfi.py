import pytest
import torch
from design_support import Slider
from runs import assert_same_run
from torch import nn

from scoutrl.algos import BARFI, PPO, evaluate
from scoutrl.algos.barfi import advantages, implicit_objective
from scoutrl.core.errors import ConfigError
from scoutrl.rewards import Program, load_reward

MISLEADING = "def reward(s):\n    return -3 * s.speed"


def test_the_outer_gradient_tends_to_the_implicit_one():
    curvature, coupling = torch.tensor([[2.0, 0.5], [0.5, 1.0]]), torch.tensor([[1.0, 0, 2], [0, 3, 1]])
    outer_slope, theta, phi = (
        torch.tensor([1.0, -2.0]),
        nn.Parameter(torch.ones(2)),
        nn.Parameter(torch.ones(3)),
    )

    def gradient(terms):
        inner = -0.5 * theta @ curvature @ theta + theta @ coupling @ phi
        return torch.autograd.grad(implicit_objective(inner, outer_slope @ theta, [theta], 0.3, terms), phi)[
            0
        ]

    torch.testing.assert_close(gradient(0), 0.3 * coupling.T @ outer_slope)
    torch.testing.assert_close(gradient(80), coupling.T @ torch.linalg.solve(curvature, outer_slope))


def test_returns_stop_at_the_end_of_an_episode():
    rewards, ended = torch.tensor([[0.0, 0], [4, 4], [8, 0]]), torch.tensor([[0, 1], [0, 0], [0, 0]]).bool()
    centred = torch.tensor([2.0, -2, 2, -2, 4, -4])  # the returns are (4, 8, 8) and (0, 4, 0)
    floor = 0.01 * (16 + 64 + 64 + 16) / 6
    torch.testing.assert_close(
        advantages(rewards, ended, 0.5, torch.ones(3, 2, 1)), centred / (8 + floor) ** 0.5
    )


def test_the_baseline_removes_what_the_state_foretells():
    foretold, surprise = torch.tensor([[1.0, 1, -1, -1]]), torch.tensor([[1.0, -1, 1, -1]])
    found = advantages(3 * foretold + surprise, torch.ones(1, 4).bool(), 0.9, foretold[..., None])
    torch.testing.assert_close(found, surprise[0] / 1.1**0.5, rtol=0, atol=0.01)


def barfi(env, source, run_dir=None, **settings):
    config = BARFI.Config(**{"rollout_steps": 10, "hidden": (8,), "lr": 0.02, "reward_lr": 0.03} | settings)
    return BARFI(env, config, reward=Program(source=source), run_dir=run_dir, num_envs=16, device="cpu")


def test_it_learns_to_distrust_a_heuristic_that_plain_addition_follows(tmp_path):
    weighed, added = barfi(Slider, MISLEADING, tmp_path), barfi(Slider, MISLEADING, reward_lr=0)
    for agent in (weighed, added):
        agent.learn(8000, eval_episodes=0, progress=False)
    assert evaluate(weighed.policy, Slider, episodes=4).mean > 5
    assert evaluate(added.policy, Slider, episodes=4).mean < -5
    reward, batch = (
        load_reward(tmp_path, heuristic=Program(source=MISLEADING)),
        weighed.collector.rollout.flatten(),
    )
    PPO(Slider, PPO.Config(rollout_steps=4), reward=reward).learn(32, progress=False)
    assert torch.equal(reward.score(batch), weighed.reward.score(batch))


def test_it_resumes_exactly(tmp_path):
    for folder, stop in (("whole", 0), ("cut", 320), ("cut", 0)):
        agent = barfi("CartPole-v1", "def reward(s):\n    return s.pole_angle", tmp_path / folder)
        agent.learn(
            800, eval_episodes=0, progress=False, callback=lambda row, stop=stop: row["steps"] == stop
        )
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


def test_it_needs_a_heuristic():
    with pytest.raises(ConfigError, match="reward="):
        BARFI("CartPole-v1")
