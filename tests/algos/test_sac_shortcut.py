import functools

import pytest
import torch
from toy_envs import Match

from scoutrl.algos import SAC, sac
from scoutrl.algos.sac_shortcut import Shortcut


def agent_with_gradients(env, settings):
    config = SAC.Config(batch_size=16, warmup_steps=40, buffer_size=100, lr=0.01, **settings)
    agent = SAC(env, config, num_envs=10)
    generator = torch.Generator().manual_seed(0)
    # Large head weights put some actions at their bounds, and some spreads beyond their clipping range.
    agent.policy.head.moments.weight.data.normal_(std=0.7, generator=generator)
    gradients = []
    for optimizer in (agent.critic_optimizer, agent.actor_optimizer):

        def step(gradient, original=optimizer.step):
            gradients.append(gradient.clone())
            return original(gradient)

        optimizer.step = step
    return agent, gradients


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("Pendulum-v1", {"hidden": (8, 9), "n_step": 3}),
        (functools.partial(Match, "box", "matrix"), {"hidden": (7,), "priority_exponent": 0.6}),
        (functools.partial(Match, "discrete", "box"), {"hidden": (5, 1, 6), "actor_every": 2}),
    ],
)
def test_the_written_out_gradients_are_those_of_autograd(env, settings, monkeypatch):
    short, short_gradients = agent_with_gradients(env, settings)
    monkeypatch.setattr(sac, "shortcut_applies", lambda agent: False)
    plain, plain_gradients = agent_with_gradients(env, settings)
    assert isinstance(short._stepper, Shortcut) and plain._stepper is plain

    torch.testing.assert_close(short.iterate(0.0), plain.iterate(0.0), rtol=1e-3, atol=1e-4)
    assert len(short_gradients) >= 15
    torch.testing.assert_close(short_gradients, plain_gradients, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("settings", [{"layer_norm": True}, {"critics": 3}, {"activation": "tanh"}])
def test_other_networks_use_autograd(settings):
    agent = SAC("Pendulum-v1", SAC.Config(buffer_size=100, **settings))
    assert agent._stepper is agent
