"""The network kernels against the same layers in plain torch."""

import copy
import itertools
import os
import platform
import subprocess
import sys

import pytest
import torch
from gymnasium import spaces

from scoutrl.algos import SAC
from scoutrl.core.nn.distributions import FusedSquashedGaussian, SquashedGaussian
from scoutrl.core.nn.features import Features, Preprocessor
from scoutrl.core.nn.fused import Tower, Towers
from scoutrl.core.nn.mlp import MLP
from scoutrl.core.nn.networks import ACTIVATIONS, Torso, orthogonal_linear, seeded_initialization
from scoutrl.core.nn.passes import Layer, Network
from scoutrl.core.nn.recurrent import Memory
from scoutrl.core.nn.workspace import Inputs
from scoutrl.core.spaces import GridCodes, observation_leaves


def plain(inputs, layers):
    hidden = torch.cat(inputs, 1)
    for weight, bias, activation, is_transposed, _ in layers:
        hidden = hidden @ (weight.mT if is_transposed else weight) + bias
        hidden = ACTIVATIONS[activation](hidden) if activation else hidden
    return hidden.squeeze(2) if hidden.ndim == 3 else hidden


def fused(inputs, layers, mlp=None, **options):
    mlp = mlp or MLP(Network(layers, members=len(layers[0].weight) if layers[0].weight.ndim == 3 else 1))
    return mlp([Inputs(inputs)], lambda given, _: [plain(given[0].dense, layers)], **options)[0]


def network(members, widths, rows, activation="relu"):
    """Ensembles are laid out as critics are, and a single network as a policy is."""
    generator = torch.Generator().manual_seed(0)

    def values(*shape):
        return (torch.randn(shape, generator=generator) / 4).requires_grad_()

    activations = [activation] * (len(widths) - 2) + [None]
    layers = [
        Layer(values(members, i, o), values(members, 1, o), activations[depth])
        if members
        else Layer(values(o, i) if depth else values(i, o), values(o), activations[depth], depth > 0)
        for depth, (i, o) in enumerate(itertools.pairwise(widths))
    ]
    inputs = [values(rows, widths[0] - 2), values(rows, 2)]
    return inputs, layers, [*inputs, *(each for layer in layers for each in layer[:2])]


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("members", [0, 1, 3])
@pytest.mark.parametrize(
    ("widths", "rows"),
    [((5, 7, 1), 6), ((3, 5, 1, 6, 4), 1), ((4, 128, 200, 70), 130), ((150, 48, 32, 17), 601)],
)
def test_outputs_and_gradients_equal_autograds(members, widths, rows, activation, torch_threads):
    inputs, layers, leaves = network(members, widths, rows, activation)
    results = []
    for function, threads in ((plain, 1), (fused, 1), (fused, 2)):
        torch_threads(threads)
        outputs = function(inputs, layers)
        results.append(
            (outputs, *torch.autograd.grad(outputs, leaves, outputs.detach().cos() / outputs.numel()))
        )
    torch.testing.assert_close(results[1], results[0], atol=1e-4, rtol=1e-4)
    assert all(map(torch.equal, results[1], results[2]))
    with torch.no_grad():
        assert fused(inputs, layers).equal(results[1][0])


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are vector widths of x86")
def test_the_other_vector_width_is_right_too():
    """Code for AVX-512 also runs without it: the compiler then splits each vector in two."""
    script = (
        "import sys, pytest; from scoutrl.core.kernels import simd; other = 24 - simd.native_lanes();"
        "simd.native_lanes = lambda: other; from scoutrl.core.kernels import matmul;"
        "assert matmul._LANES == other;"
        "tests = 'equal_autograds or towers_with_codes';"
        f"sys.exit(pytest.main([{__file__!r}, '-q', '-p', 'no:cacheprovider', '-k', tests]))"
    )
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"PYTEST_ADDOPTS": ""})


@pytest.mark.parametrize("memory", ["none", "gru", "lstm"])
@pytest.mark.parametrize(
    "space",
    [
        GridCodes(7, 7),
        spaces.Dict(grid=GridCodes(3, 3), speed=spaces.Box(-1, 1, (3,))),
        spaces.MultiDiscrete([300, 9]),
    ],
)
@pytest.mark.parametrize(("hidden", "envs"), [((5,), 1), ((70, 64), 47)])
def test_towers_with_codes_and_memory_equal_their_modules(memory, space, hidden, envs, torch_threads):
    torch_threads(2)
    preprocessor, steps = Preprocessor(observation_leaves(space)), 9
    with seeded_initialization(0):
        towers = [
            Tower(
                Torso(preprocessor, hidden, "tanh"),
                orthogonal_linear(hidden[-1], size),
                Memory(memory, hidden[-1]),
            )
            for size in (3, 1)
        ]
        (sizes,), rows = preprocessor.code_sizes, steps * envs
        codes = (torch.rand(rows, len(sizes)) ** 2 * torch.tensor(sizes)).to(
            torch.uint8 if max(sizes) < 256 else int
        )
        dense = torch.randn(rows, 3, requires_grad=True) if preprocessor.dense_size else None
        states = [torch.randn(envs, tower.memory.size) if tower.memory.size else None for tower in towers]
        starts = torch.rand(steps, envs) < 0.2 if memory != "none" else None
    features, together = Features(dense, (codes,)), Towers(*towers)
    leaves = together.mlp.parameters + ([] if dense is None else [dense])
    found = together([features] * 2, states, starts)
    expected = [
        tower.with_torch(features, state, starts) for tower, state in zip(towers, states, strict=True)
    ]
    assert "OneNode" in found[0][0].grad_fn.name()
    gradients = [
        torch.autograd.grad(sum(out.sin().mean() for out, _ in each), leaves) for each in (found, expected)
    ]
    torch.testing.assert_close((found, gradients[0]), (expected, gradients[1]), atol=2e-5, rtol=1e-4)


def test_two_passes_may_await_their_gradients_and_a_copy_has_its_own_weights():
    inputs, layers, leaves = network(0, (5, 7, 2), 4)
    mlp = MLP(Network(layers))
    losses = [
        (function(inputs, layers) * function([2 * each for each in inputs], layers)).sum()
        for function in (lambda *given: fused(*given, mlp), plain)
    ]
    torch.testing.assert_close(*(torch.autograd.grad(loss, leaves) for loss in losses))
    twin, before = copy.deepcopy(mlp), plain(inputs, layers).detach()
    layers[0].weight.detach().zero_()
    torch.testing.assert_close(fused(inputs, layers, twin), before)


def test_inputs_that_would_be_read_out_of_bounds_are_not_accepted():
    (first, second), layers, _ = network(0, (5, 7, 2), 4)
    mlp = MLP(Network(layers))
    for inputs in ([first], [first, second[:3]], [first, second.double()], [first[:0], second[:0]]):
        assert mlp([Inputs(inputs)], None) is None


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_are_accurate_and_do_not_hide_a_nan(activation):
    values = torch.cat([torch.linspace(-30, 30, 100_001), torch.tensor([1e30, -1e30, torch.nan])])[:, None]
    found = fused([values], [Layer(torch.ones(1, 1), torch.zeros(1), activation)])
    expected = ACTIVATIONS[activation](values.double()).float()
    torch.testing.assert_close(found, expected, atol=1e-6, rtol=0, equal_nan=True)


@pytest.mark.parametrize("members", [0, 2])
def test_a_gradient_penalty_can_be_differentiated(members):
    inputs, layers, leaves = network(members, (5, 7, 6, 1), 4)
    results = []
    for function in (fused, plain):
        (gradient,) = torch.autograd.grad(
            function(inputs, layers).square().sum(), inputs[1], create_graph=True
        )
        results.append(torch.autograd.grad(gradient.square().sum(), leaves))
    torch.testing.assert_close(*results)


def test_a_hooked_layer_is_called():
    agent, calls = SAC("Pendulum-v1", SAC.Config(hidden=(4, 4), buffer_size=10)), []
    features = agent.policy.preprocessor(torch.ones(2, 3))
    expected = agent.actor(features).mean
    agent.policy.torso.layers[0].register_forward_hook(lambda *_: calls.append(1))
    torch.testing.assert_close(agent.actor(features).mean, expected)
    assert calls == [1]


def test_an_actor_follows_a_replaced_layer():
    agent = SAC("Pendulum-v1", SAC.Config(hidden=(4, 4), activation="tanh", buffer_size=10))
    policy, features = agent.policy, agent.policy.preprocessor(torch.ones(2, 3))
    policy.torso.layers[0] = torch.nn.Linear(4, 4)
    torch.testing.assert_close(agent.actor(features).mean, policy.head(policy.torso(features)).mean)


def test_tied_weights_are_left_to_torch():
    inputs, layers, _ = network(0, (5, 7, 7, 7), 4)
    assert MLP(Network([*layers, layers[1]]))([Inputs(inputs)], None) is None


def test_a_pass_keeps_the_weights_that_its_gradient_needs():
    inputs, layers, leaves = network(0, (5, 7, 2), 4)
    expected, outputs = torch.autograd.grad(plain(inputs, layers).sum(), inputs), fused(inputs, layers)
    for each in leaves[2:]:
        each.data = each.data.clone()
    _in_the_freed_memory = [torch.full_like(each, torch.nan) for each in leaves * 10]
    torch.testing.assert_close(torch.autograd.grad(outputs.sum(), inputs), expected)


def test_the_first_frozen_member_passes_gradients_to_its_inputs_alone():
    inputs, layers, leaves = network(3, (5, 7, 1), 4)
    mlp = MLP(Network(layers, members=3))
    fused(inputs, layers, mlp, frozen=True, members=1)
    for each in leaves:
        each.data = 2 * each.data  # they move, as when an optimiser takes them
    outputs, expected = fused(inputs, layers, mlp, frozen=True, members=1), plain(inputs, layers)[:1]
    *found, of_weight = torch.autograd.grad(outputs.sum(), [*inputs, layers[0].weight], allow_unused=True)
    torch.testing.assert_close(
        (outputs, tuple(found)), (expected, torch.autograd.grad(expected.sum(), inputs))
    )
    assert of_weight is None


def test_the_lower_of_two_frozen_members_has_autograds_gradient(torch_threads):
    """Each member skips the rows where it is not the lower."""
    torch_threads(2)
    inputs, layers, _ = network(2, (5, 70, 20, 1), 50)
    found, expected = fused(inputs, layers, frozen=True), plain(inputs, layers)
    offset = expected.detach().mean(1, keepdim=True)
    assert (expected - offset).argmin(0).unique().tolist() == [0, 1]
    gradients = [torch.autograd.grad((q - offset).amin(0).sin().sum(), inputs) for q in (found, expected)]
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
