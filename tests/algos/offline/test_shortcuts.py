import numpy as np
import pytest
import torch

from scoutrl.algos import IQL, TD3BC, ReBRAC
from scoutrl.core.datasets import Dataset


def noise():
    random = np.random.default_rng(0)
    columns = random.normal(size=(60, 3)), random.uniform(-1, 1, (60, 2)), random.normal(size=60)
    return Dataset.from_arrays(*columns, np.arange(60) % 6 == 5)


def gradients_and_metrics(agent):
    gradients, rows = [], []
    agent.policy.head.mean.weight.data.normal_(std=0.7, generator=torch.Generator().manual_seed(0))
    for optimizer in (agent.critic_optimizer, agent.actor_optimizer):
        optimizer.step = lambda each, step=optimizer.step: gradients.append(each.clone()) or step(each)
    agent.learn(9, progress=False, callback=rows.append)
    return gradients, {name: value for name, value in rows[0].items() if "second" not in name}


@pytest.mark.parametrize("hidden", [(7,), (5, 1, 6), (8, 9)])
@pytest.mark.parametrize(("algo", "settings"), [(IQL, {"max_weight": 1.5}), (TD3BC, {"target_noise": 0.6})])
def test_the_written_out_gradients_are_those_of_autograd(algo, settings, hidden, tiny):
    short, plain = (tiny(algo, noise(), settings | {"hidden": hidden, "lr": 0.01}) for _ in range(2))
    assert short._stepper is not short
    plain._stepper = plain
    torch.testing.assert_close(*map(gradients_and_metrics, (short, plain)), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("algo", "settings"),
    [(IQL, {"layer_norm": True}), (TD3BC, {"activation": "tanh"}), (ReBRAC, {"layer_norm": False})],
)
def test_other_networks_and_subclasses_use_autograd(algo, settings, tiny):
    agent = tiny(algo, noise(), settings)
    assert agent._stepper is agent
