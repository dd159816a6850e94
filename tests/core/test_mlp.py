"""The fused network against the same layers in plain torch."""

import itertools

import pytest
import torch

from scoutrl.algos import SAC
from scoutrl.core.nn.distributions import FusedSquashedGaussian, SquashedGaussian
from scoutrl.core.nn.mlp import Layer, ReluMLP


def relu_mlp(inputs, layers):
    return ReluMLP(layers)(inputs)


def plain(inputs, layers):
    hidden = torch.cat(inputs, 1)
    for depth, (weight, bias, is_transposed) in enumerate(layers):
        hidden = (hidden.relu() if depth else hidden) @ (weight.mT if is_transposed else weight) + bias
    return hidden.mT


def network(members, widths, rows):
    """Ensembles are laid out as critics are, and a single network as a policy is."""
    generator = torch.Generator().manual_seed(0)

    def values(*shape):
        return (torch.randn(shape, generator=generator) / 4).requires_grad_()

    layers = [
        Layer(values(members, i, o), values(members, 1, o))
        if members
        else Layer(values(o, i) if depth else values(i, o), values(o), depth > 0)
        for depth, (i, o) in enumerate(itertools.pairwise(widths))
    ]
    inputs = [values(rows, widths[0] - 2), values(rows, 2)]
    return inputs, layers, [*inputs, *(each for layer in layers for each in layer[:2])]


@pytest.mark.parametrize("members", [0, 1, 3])
@pytest.mark.parametrize(("widths", "rows"), [((5, 7, 1), 6), ((3, 5, 1, 6, 4), 1), ((4, 128, 200, 70), 130)])
def test_outputs_and_gradients_equal_autograds(members, widths, rows, torch_threads):
    torch_threads(2)
    inputs, layers, leaves = network(members, widths, rows)
    results = []
    for function in (relu_mlp, plain):
        outputs = function(inputs, layers)
        results.append((outputs, torch.autograd.grad(outputs.sin().mean(), leaves)))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    with torch.no_grad():
        assert relu_mlp(inputs, layers).equal(results[0][0])


@pytest.mark.parametrize("members", [0, 2])
def test_a_gradient_penalty_can_be_differentiated(members):
    inputs, layers, leaves = network(members, (5, 7, 6, 1), 4)
    results = []
    for function in (relu_mlp, plain):
        (gradient,) = torch.autograd.grad(
            function(inputs, layers).square().sum(), inputs[1], create_graph=True
        )
        results.append(torch.autograd.grad(gradient.square().sum(), leaves))
    torch.testing.assert_close(*results)


def test_a_hooked_layer_is_called():
    agent, calls = SAC("Pendulum-v1", SAC.Config(hidden=(4, 4), buffer_size=10)), []
    features = agent.policy.preprocessor(torch.ones(2, 3))
    fused = agent.actor(features).mean
    agent.policy.torso.layers[0].register_forward_hook(lambda *_: calls.append(1))
    torch.testing.assert_close(agent.actor(features).mean, fused)
    assert calls == [1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_first_frozen_member_passes_gradients_to_its_inputs_alone(dtype):
    inputs, layers, _ = network(3, (5, 7, 1), 4)
    mlp = ReluMLP(layers)
    mlp(inputs)
    for each in (*inputs, *(each for layer in layers for each in layer[:2])):
        each.data = (2 * each.data).to(dtype)  # they move, as when an optimiser takes them
    outputs, expected = mlp(inputs, frozen=True, members=1), plain(inputs, layers)[:1]
    *found, of_weight = torch.autograd.grad(outputs.sum(), [*inputs, layers[0].weight], allow_unused=True)
    torch.testing.assert_close(
        (outputs, tuple(found)), (expected, torch.autograd.grad(expected.sum(), inputs))
    )
    assert of_weight is None


def test_the_lower_of_two_frozen_members_has_autograds_gradient(torch_threads):
    """Each member skips the rows where it is not the lower."""
    torch_threads(2)
    inputs, layers, _ = network(2, (5, 70, 20, 1), 50)
    fused, expected = ReluMLP(layers)(inputs, frozen=True), plain(inputs, layers)
    offset = expected.detach().mean(2, keepdim=True)
    assert (expected - offset).argmin(0).unique().tolist() == [0, 1]
    gradients = [torch.autograd.grad((q - offset).amin(0).sin().sum(), inputs) for q in (fused, expected)]
    torch.testing.assert_close(*gradients)


def test_the_fused_squashed_sample_equals_torchs_up_to_its_second_derivative():
    generator = torch.Generator().manual_seed(0)
    moments = torch.randn(4, 9, generator=generator).T
    moments[0, 0], moments[1, 2], moments[2, 3] = 50, 3, -30  # a saturated tanh, and both clips
    moments.requires_grad_()
    noise = torch.randn(9, 2, generator=generator)
    results = []
    for distribution in (
        FusedSquashedGaussian(moments),
        SquashedGaussian(moments[:, :2], moments[:, 2:].clamp(-20, 2)),
    ):
        action, log_prob = distribution.with_noise(noise)
        loss = action.sin().sum() + (log_prob * torch.arange(9)).mean()
        (first,) = torch.autograd.grad(loss, moments, retain_graph=True)
        (again,) = torch.autograd.grad(loss, moments, create_graph=True)
        results.append((action, log_prob, first, torch.autograd.grad(again.square().sum(), moments)))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
