import copy

import pytest
import torch
from torch import nn
from torch.distributions import Categorical, Normal

from scoutrl.core.nn.distributions import CategoricalHead, Gaussian
from scoutrl.core.nn.onehot import OneHotLinear
from scoutrl.core.nn.optim import Adam


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("sizes", "dtype"), [((11, 6, 3) * 9, torch.uint8), ((11, 6, 3), torch.int64), ((500, 40), torch.int64)]
)
def test_one_hot_layer_equals_a_dense_one(sizes, dtype, threads, torch_threads):
    torch_threads(threads)
    layer = OneHotLinear(sizes, torch.randn(sum(sizes), 13))
    codes = torch.stack([torch.randint(size, (301,)) for size in sizes], 1)
    codes[0] = 0
    dense = torch.cat([nn.functional.one_hot(codes[:, i], size) for i, size in enumerate(sizes)], 1).float()
    output, upstream = layer(codes.to(dtype)), torch.randn(301, 13)
    output.backward(upstream)
    torch.testing.assert_close(output, dense @ layer.weight, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(layer.weight.grad, dense.T @ upstream, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("max_norm", [None, 0.1])
def test_adam_equals_torchs(max_norm, fused):
    network = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1))
    twin = copy.deepcopy(network)
    ours = Adam(network.parameters(), 0.01, eps=1e-3, max_grad_norm=max_norm)
    if not fused:
        ours.step = lambda gradient: ours.step_with_torch(gradient, gradient.norm())
    reference = torch.optim.Adam(twin.parameters(), 0.01, eps=1e-3)
    for inputs in torch.randn(20, 8, 3):
        ours.minimize(network(inputs).square().mean())
        reference.zero_grad()
        twin(inputs).square().mean().backward()
        nn.utils.clip_grad_norm_(twin.parameters(), max_norm or torch.inf)
        reference.step()
    torch.testing.assert_close(network.state_dict(), twin.state_dict())


def test_adam_counts_on_after_its_state_was_converted():
    weight = nn.Parameter(torch.zeros(3))
    optimizer = Adam([weight], 0.01).float()
    for _ in range(2):
        optimizer.minimize(weight.sum())
    assert optimizer.count == 2 and weight.tolist() == pytest.approx([-0.02] * 3, rel=1e-3)


@pytest.mark.parametrize(("batch", "size"), [(4, 1), (3, 3)])
def test_gaussian_equals_torchs_and_gives_one_number_a_row(batch, size):
    mean, log_std, action = torch.randn(batch, size), torch.randn(size), torch.randn(batch, size)
    ours, reference = Gaussian(mean, log_std), Normal(mean, log_std.exp())
    torch.testing.assert_close(ours.log_prob(action), reference.log_prob(action).sum(1))
    torch.testing.assert_close(ours.entropy(), reference.entropy().sum(1))


def test_categorical_parts_are_independent_and_never_use_the_padding():
    head = CategoricalHead(1, (2, 3))
    head.logits.bias.data = torch.tensor([0.2, 0.8, 50.0, 0.1, 0.3, 0.6]).log()
    distribution = head(torch.zeros(20_000, 1))
    actions = distribution.sample()
    parts = [Categorical(torch.tensor(probs)) for probs in ([0.2, 0.8], [0.1, 0.3, 0.6])]
    for chosen, part in zip(actions.T, parts, strict=True):
        torch.testing.assert_close(chosen.bincount() / len(chosen), part.probs, atol=0.015, rtol=0)
    expected = parts[0].log_prob(actions[:, 0]) + parts[1].log_prob(actions[:, 1])
    torch.testing.assert_close(distribution.log_prob(actions), expected)
    torch.testing.assert_close(distribution.entropy()[0], parts[0].entropy() + parts[1].entropy())
    assert distribution.mode()[0].tolist() == [1, 2]
