import copy
import inspect
import textwrap

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from tensor_env import Busy
from torch import nn

from scoutrl.algos import PPO, ppo
from scoutrl.core.nn.optim import Adam
from scoutrl.rewards import E3B, ETD, Count, EpisodicCount, Sum

GRID = "MiniGrid-DoorKey-5x5-v0"


class Dials(gym.Env):
    """Two dials with three and five settings, of which some are locked at each step."""

    observation_space = spaces.Dict(
        place=spaces.Discrete(300),
        level=spaces.Box(1e6, 1e6 + 1, (2,), np.float64),
        lamps=spaces.MultiBinary(2),
    )
    action_space = spaces.MultiDiscrete([3, 5], start=[1, -2])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space = copy.deepcopy(self.observation_space)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.draw(), {}

    def draw(self):
        self.mask = self.np_random.random(8) < 0.6
        self.mask[[self.np_random.integers(3), 3 + self.np_random.integers(5)]] = True
        return self.observation_space.sample()

    def action_masks(self):
        return self.mask

    def step(self, action):
        assert self.mask[action[0] - 1] and self.mask[action[1] + 5]
        return self.draw(), float(action.sum()), self.np_random.random() < 0.1, False, {}


CASES = {
    "discrete": ("CartPole-v1", {}),
    "continuous": ("Hopper-v5", {"hidden": (128, 128, 128), "activation": "relu"}),
    "one layer": ("Pendulum-v1", {"hidden": (64,)}),
    "odd widths": ("Pendulum-v1", {"hidden": (48, 100, 7), "activation": "elu"}),
    "codes": (GRID, {}),
    "only codes": (GRID, {"ignore_obs": ("direction",), "activation": "tanh"}),
    "flat": (GRID, {"encoder": "flat", "activation": "tanh"}),
    "two values": ("CartPole-v1", {"intrinsic_head": True}),
    "a critic of its own size": (GRID, {"critic_hidden": (128, 128, 128)}),
    "critic fields": (GRID, {"critic_fields": ("agent_position",), "ignore_obs": ("direction",)}),
    "masked parts": (Dials, {}),
    "gru": (GRID, {"memory": "gru"}),
    "lstm": (Dials, {"memory": "lstm", "hidden": (20,)}),
}
ON_EACH_DEVICE = [
    *((case, "cpu") for case in CASES),
    *(
        pytest.param(case, "cuda", marks=pytest.mark.gpu)
        for case in ("odd widths", "codes", "gru", "masked parts")
    ),
]


def small(algorithm, env, device="cpu", num_envs=7, **settings):
    settings = {"rollout_steps": 43, "minibatch_size": 150, "epochs": 2, "entropy_weight": 0.03} | settings
    reward = EpisodicCount() if settings.get("intrinsic_head") else None
    return algorithm(env, algorithm.Config(**settings), num_envs=num_envs, reward=reward, device=device)


def in_plain_torch(agent):
    """A hook makes an agent call its modules, which no kernel would."""
    agent.policy.torso.register_forward_hook(lambda *_: None)
    return agent


@pytest.mark.parametrize(("case", "device"), ON_EACH_DEVICE)
def test_actions_values_and_the_gradient_equal_those_of_plain_torch(case, device):
    env, settings = CASES[case]
    agent = small(PPO, env, device, **settings | ({"rollout_steps": 8} if device == "cuda" else {}))
    agent.iterate(0.0)
    weights = agent.optimizer.flat
    weights += 0.05 * torch.randn(len(weights), generator=agent.generator, device=device)
    agent._collect_rollout()
    agent.policy.preprocessor.update = lambda obs: None
    batch, sequences, _ = agent._prepare_batch()
    parts = list(agent._networks.minibatches(len(batch.advantage), 2, sequences, agent.generator))
    stored = agent.collector.rollout.action.flatten(0, 1)
    torch.testing.assert_close(stored, agent.policy.to_env(batch.action))

    with agent.policy.torso.register_forward_hook(lambda *_: None), torch.no_grad():
        distribution, values = agent._networks.predict(batch, sequences)
    torch.testing.assert_close(distribution.log_prob(batch.action), batch.log_prob, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(agent._networks.predict(batch, sequences)[1], values, atol=1e-4, rtol=1e-4)

    batch.log_prob.add_(0.3 * torch.randn(len(batch.log_prob), generator=agent.generator, device=device))
    for rows, chosen in parts:
        fused, measure = agent._fused.gradient(batch, rows, chosen)
        with agent.policy.torso.register_forward_hook(lambda *_: None):
            expected, expected_measure = agent._gradient(batch, rows, chosen)
        for gradient in (fused, agent._gradient(batch, rows, chosen)[0]):
            torch.testing.assert_close(gradient, expected, rtol=1e-3, atol=2e-5 * expected.abs().max().item())
        assert 0 < expected_measure()["clip_fraction"] < 1
        torch.testing.assert_close(measure(), expected_measure(), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(("env", "memory"), [("CartPole-v1", "none"), (GRID, "none"), (GRID, "gru")])
def test_whole_iterations_end_as_they_do_in_plain_torch(env, memory):
    """Both draw the same uniform numbers, so they play the same episodes."""
    settings = {"activation": "tanh", "memory": memory, "critic_fields": ("step_count",)}
    quick, plain = small(PPO, env, **settings), in_plain_torch(small(PPO, env, **settings))
    for _ in range(2):
        quick.iterate(0.0), plain.iterate(0.0)
    assert quick._fused and quick._sampler and not (plain._fused or plain._sampler)
    torch.testing.assert_close(*(vars(each.collector.rollout) for each in (quick, plain)), rtol=0, atol=0)
    torch.testing.assert_close(quick.optimizer.flat, plain.optimizer.flat, rtol=0, atol=1e-4)


@pytest.mark.parametrize("bonus", [Count, E3B, ETD])
def test_a_bonus_sees_a_compiled_rollout_as_it_sees_single_steps(bonus):
    def rollout(change):
        agent = PPO(
            GRID, PPO.Config(rollout_steps=40), reward=bonus(), num_envs=8, env_kwargs={"max_steps": 9}
        )
        change(agent)._choose_kernels()
        agent._collect()
        return agent.collector.rollout, agent.collector._in_place

    (quick, is_in_place), (plain, _) = rollout(lambda agent: agent), rollout(in_plain_torch)
    assert is_in_place and quick.truncated.any()
    torch.testing.assert_close(vars(quick), vars(plain), rtol=1e-3, atol=1e-4)


def test_a_users_observe_runs_right_after_each_step():
    class Watching(EpisodicCount):
        def observe(self, step):
            seen.append(agent.env.current_fields()["step_count"][0].item())
            return super().observe(step)

    seen, agent = [], PPO(GRID, PPO.Config(rollout_steps=4), reward=Sum(Watching(1.0)), num_envs=2)
    agent._choose_kernels(), agent._collect()
    assert seen == [1, 2, 3, 4]


def test_sampled_choices_have_the_policys_probabilities():
    agent = small(PPO, "Acrobot-v1", num_envs=500)
    agent.policy.head.logits.weight.detach().zero_()
    agent.policy.head.logits.bias.detach().copy_(torch.tensor([0.1, 0.6, 0.3]).log())
    agent._choose_kernels(), agent._collect()
    shares = agent.collector.rollout.action.flatten().bincount() / (43 * 500)
    assert shares.tolist() == pytest.approx([0.1, 0.6, 0.3], abs=0.01)


@pytest.mark.parametrize(("env", "memory"), [(GRID, "none"), ("Pendulum-v1", "gru")])
def test_what_is_learned_does_not_depend_on_the_number_of_threads(env, memory, torch_threads):
    def weights(threads):
        torch_threads(threads)
        agent = small(PPO, env, num_envs=100, minibatch_size=2150, memory=memory)
        agent.learn(8600, progress=False)
        return agent.optimizer.flat

    assert weights(1).equal(weights(2))


def test_a_subclass_that_leaves_the_loss_alone_keeps_the_kernel():
    assert small(type("Mine", (PPO,), {}), GRID).learn(1, progress=False)["gradient"] == "fused kernel"


CHANGES = {
    "a shared torso": lambda agent: setattr(agent.critic, "torso", agent.policy.torso),
    "a tied weight": lambda agent: setattr(
        agent.critic.torso.layers[0], "weight", agent.policy.torso.layers[0].weight
    ),
    "one more layer": lambda agent: agent.policy.torso.layers.append(nn.LayerNorm(64)),
    "another last layer": lambda agent: setattr(agent.policy.head, "logits", nn.Linear(64, 2)),
    "another activation": lambda agent: setattr(agent.policy.torso, "activation", nn.functional.silu),
    "a parametrization": lambda agent: nn.utils.parametrizations.weight_norm(agent.policy.torso.layers[0]),
    "a hook on a gradient": lambda agent: agent.critic.value.bias.register_hook(torch.zeros_like),
}


@pytest.mark.parametrize("change", CHANGES)
def test_networks_that_a_subclass_changes_are_the_ones_that_act_and_learn(change):
    class Changed(PPO):
        def build(self):
            super().build()
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(0)
                CHANGES[change](self)
            self.optimizer = Adam(nn.ModuleList([self.policy, self.critic]).parameters(), 1e-3, eps=1e-5)

    quick, plain = small(Changed, "CartPole-v1"), in_plain_torch(small(Changed, "CartPole-v1"))
    quick.iterate(0.0), plain.iterate(0.0)
    torch.testing.assert_close(quick.optimizer.flat, plain.optimizer.flat, rtol=0, atol=1e-5)


@pytest.mark.parametrize("method", ["_act", "_gradient"])
def test_a_method_that_a_kernel_stands_in_for_may_be_overridden(method):
    with pytest.raises(ZeroDivisionError):
        small(type("Mine", (PPO,), {method: lambda *_: 1 / 0}), "CartPole-v1").iterate(0.0)


def test_the_gradient_is_in_its_place_wherever_the_weights_lie():
    agent = small(PPO, "CartPole-v1")
    parameters = agent.optimizer.trained[::-1]
    nn.utils.vector_to_parameters(nn.utils.parameters_to_vector(parameters).detach(), parameters)
    agent._choose_kernels(), agent._collect(), agent._score()
    batch, sequences, _ = agent._prepare_batch()
    found, expected = (
        find(batch, torch.arange(50), sequences)[0] for find in (agent._fused.gradient, agent._gradient)
    )
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(
    "laid_out", [torch.Tensor.contiguous, torch.Tensor.int, lambda each: each.T.contiguous().T]
)
def test_codes_of_any_type_and_strides_are_acted_on(laid_out):
    class Codes(Busy):
        observation_space = spaces.MultiDiscrete([40, 40, 40])

        def observe(self):
            return laid_out((7 * self.total[:, None] + self.counting(12).view(4, 3)) % 40)

    agent = PPO(Codes(), PPO.Config(rollout_steps=5))
    agent.policy.head.logits.weight.detach().mul_(100)
    agent._choose_kernels(), agent._collect(), agent._score()
    batch, sequences, _ = agent._prepare_batch()
    distribution, _ = agent._networks.predict(batch, sequences)
    torch.testing.assert_close(batch.log_prob, distribution.log_prob(batch.action))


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


def test_weights_may_move_to_shared_memory_and_hooks_are_honoured():
    moved, plain, calls = small(PPO, GRID), small(PPO, GRID), []
    moved.policy.share_memory()
    for agent in (moved, plain):
        agent.iterate(0.0)
    assert torch.equal(moved.optimizer.flat, plain.optimizer.flat)
    plain.critic.torso.register_forward_hook(lambda *_: calls.append(1))
    plain.iterate(0.0)
    assert calls
