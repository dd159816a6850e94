import inspect
import textwrap

import numba
import numpy as np
import pytest
import torch

from scoutrl.algos import PPO, ppo
from scoutrl.algos.on_policy.networks import Sequences
from scoutrl.core.kernels.simd import add_matmul
from scoutrl.rewards import EpisodicCount

GRID = "MiniGrid-DoorKey-5x5-v0"
CASES = {
    "discrete": ("CartPole-v1", {}),
    "continuous": ("Hopper-v5", {"hidden": (128, 128, 128), "activation": "relu"}),
    "one layer": ("Pendulum-v1", {"hidden": (64,)}),
    "codes": (GRID, {}),
    "only codes": (GRID, {"ignore_obs": ("direction",), "activation": "tanh"}),
    "flat": (GRID, {"encoder": "flat", "activation": "tanh"}),
    "two values": ("CartPole-v1", {"intrinsic_head": True}),
    "a critic of its own size": (GRID, {"critic_hidden": (128, 128, 128)}),
    "critic fields": (GRID, {"critic_fields": ("agent_position",), "ignore_obs": ("direction",)}),
}


class WithAutograd(PPO):
    def loss(self, batch, distribution, values):
        return super().loss(batch, distribution, values)


def small(algorithm, env, **settings):
    config = algorithm.Config(rollout_steps=43, minibatch_size=150, epochs=2, entropy_weight=0.03, **settings)
    reward = EpisodicCount() if settings.get("intrinsic_head") else None
    return algorithm(env, config, num_envs=7, reward=reward, device="cpu")


@pytest.mark.parametrize("case", CASES)
def test_the_gradient_and_diagnostics_equal_autograds(case):
    env, settings = CASES[case]
    agent, threads = small(PPO, env, **settings), torch.get_num_threads()
    agent.iterate(0.0)
    batch, _, _ = agent._prepare_batch()
    agent.optimizer.flat += 0.05 * torch.randn(len(agent.optimizer.flat), generator=agent.generator)
    for count, wanted_threads in ((301, 2), (67, 2), (1, 1)):
        rows = torch.randperm(301, generator=agent.generator)[:count]
        expected, diagnose = agent._gradient(batch, rows, Sequences())
        torch.set_num_threads(wanted_threads)
        try:
            gradient, diagnose_quickly = agent._fused.gradient(batch, rows, Sequences())
        finally:
            torch.set_num_threads(threads)
        assert count == 1 or 0 < diagnose()["clip_fraction"] < 1
        torch.testing.assert_close(gradient, expected, rtol=1e-3, atol=2e-5 * expected.abs().max().item())
        torch.testing.assert_close(diagnose_quickly(), diagnose(), rtol=1e-3, atol=1e-5, check_dtype=False)


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", GRID])
def test_whole_iterations_end_as_they_do_with_autograd(env):
    quick, plain = small(PPO, env, activation="tanh"), small(WithAutograd, env, activation="tanh")
    for _ in range(2):
        quick.iterate(0.0), plain.iterate(0.0)
    assert quick._fused and not plain._fused
    torch.testing.assert_close(quick.collector.extras, plain.collector.extras, rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(quick.optimizer.flat, plain.optimizer.flat, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "settings", [{"hidden": (64, 128)}, {"hidden": (48, 48)}, {"activation": "elu"}, {"memory": "gru"}]
)
def test_other_networks_are_left_to_autograd(settings):
    assert small(PPO, "CartPole-v1", **settings).learn(1, progress=False)["gradient"] == "autograd"


def test_a_subclass_that_leaves_the_loss_alone_keeps_the_kernel():
    assert small(type("Mine", (PPO,), {}), GRID).learn(1, progress=False)["gradient"] == "fused kernel"


@pytest.mark.parametrize("name", ["PPO.loss", "clipped_policy_loss"])
def test_a_loss_that_raises_makes_training_raise(name, monkeypatch):
    agent = small(PPO, "CartPole-v1")
    assert agent.learn(1, progress=False)["gradient"] == "fused kernel"
    monkeypatch.setattr(f"scoutrl.algos.ppo.{name}", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        agent.learn(1000, progress=False)


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", GRID])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("config.entropy_weight * ", "1.5 * config.entropy_weight * "),
        ("config.clip)", "config.clip / (1 + self.steps))"),
        ("mse_loss", "huber_loss"),
        ("config.clip)", "1.05 * config.clip)"),
        ('{"policy_loss"', '{"ratio": ratio.mean(), "policy_loss"'),
    ],
)
def test_an_edit_of_the_source_is_never_ignored(old, new, env, monkeypatch):
    source = textwrap.dedent(inspect.getsource(PPO.loss))
    assert old in source
    exec(source.replace(old, new), edited := dict(vars(ppo)))
    monkeypatch.setattr(PPO.loss, "__code__", edited["loss"].__code__)
    assert small(PPO, env).learn(1, progress=False)["gradient"] == "autograd"


def test_the_example_of_a_changed_loss_learns(example):
    summary = example("own_ppo_loss").main(40_000)
    assert summary["gradient"] == "autograd" and summary["eval_return"] > 150


def test_the_matrix_product_adds_to_only_the_rows_of_its_left_factor():
    random = np.random.default_rng(0)
    total, left, right = (random.normal(size=shape).astype("f4") for shape in ((9, 128), (5, 7), (5, 128)))
    expected = total + np.pad(left.T @ right, ((0, 2), (0, 0)))
    numba.njit(lambda *arrays: add_matmul(arrays[0], arrays[1], arrays[2]))(total, left.T, right)
    assert total == pytest.approx(expected, abs=1e-5)


def test_weights_may_move_to_shared_memory_and_hooks_are_honoured():
    moved, plain, calls = small(PPO, GRID), small(PPO, GRID), []
    moved.policy.share_memory()
    for agent in (moved, plain):
        agent.iterate(0.0)
    assert torch.equal(moved.optimizer.flat, plain.optimizer.flat)
    plain.critic.torso.register_forward_hook(lambda *_: calls.append(1))
    plain.iterate(0.0)
    assert calls
