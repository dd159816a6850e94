import functools
import types

import gymnasium as gym
import numba
import numpy as np
import pytest
import torch
from toy_envs import Match

from scoutrl.algos import load_policy
from scoutrl.algos.qd import Descriptor, NoveltySearch, Population
from scoutrl.algos.qd.descriptors import Episodes, named_descriptor, sample_times
from scoutrl.algos.qd.rollouts import SteppedRollout
from scoutrl.core import ConfigError, TrainingError
from scoutrl.envs.native import episodes, kernels

FUSED = {
    "Curling-v0": "position",
    "RedundantArm-v0": "position",
    "CartPole-v1": "pole_angle",
    "MiniGrid-DoorKey-5x5-v0": "agent_position",
}


def genomes_for(population, count=9):
    return np.random.default_rng(0).normal(size=(count, population.genome_size))


def whole_path(*names):
    return Descriptor(lambda played: played.path(names).reshape(len(played.returns), -1), names)


def test_the_kernels_tanh_is_exact_to_rounding():
    values = np.r_[np.linspace(-60, 60, 2001), 1e-12, 1e300]
    np.testing.assert_allclose([episodes.half_tanh(z) for z in values], np.tanh(values / 2), rtol=2e-15)


def test_genomes_have_the_papers_sizes():
    sizes = [
        Population(*task).genome_size for task in [("Curling-v0", (5, 5, 5)), ("RedundantArm-v0", (5, 5))]
    ]
    assert sizes == [94, 228]


@pytest.mark.parametrize(("env_id", "field"), FUSED.items())
def test_the_fused_kernel_equals_stepping(env_id, field, torch_threads):
    population = Population(env_id, (4, 3), env_kwargs={"max_episode_steps": 90})
    genomes, path = genomes_for(population, 37), whole_path(field, "step_count")
    torch_threads(2)
    fused = population.evaluate(genomes, path, episodes=2, seed=5)
    torch_threads(1)
    population._rollout = SteppedRollout(population.env, population.network, population._batch_for)
    stepped = population.evaluate(genomes, path, episodes=2, seed=5)
    assert fused.steps == stepped.steps and (fused.returns == stepped.returns).all()
    np.testing.assert_allclose(fused.descriptors[0], stepped.descriptors[0], atol=1e-6)
    assert len(np.unique(fused.descriptors[0], axis=0)) > 5


def test_a_saved_policy_repeats_its_chaotic_episode_in_gymnasium(tmp_path):
    population, env = Population("Curling-v0", (5, 5, 5)), gym.make("Curling-v0")
    genomes = 3 * genomes_for(population, 200)
    (paths,) = population.evaluate(genomes, whole_path("position")).descriptors
    busiest = abs(np.diff(paths.reshape(200, -1, 2), axis=1)).sum((1, 2)).argmax()
    population.policy(genomes[busiest]).save(tmp_path / "policy.pt")
    policy, (obs, _), ended = load_policy(tmp_path / "policy.pt"), env.reset(), False
    while not ended:
        obs, _, ended, _, _ = env.step(policy.act(obs))
    assert obs[:2].tolist() == paths[busiest, -2:].tolist()


@pytest.mark.parametrize(("observations", "actions"), [("nested", "matrix"), ("discrete", "multi_discrete")])
def test_the_policy_acts_as_the_batch_does(observations, actions):
    source = functools.partial(Match, observations, actions)
    population = Population(lambda: gym.wrappers.TimeLimit(source(), 3))
    genomes, network, rollout = genomes_for(population, 1), population.network, population._rollout
    for seed in range(5):
        obs = population.env.reset(seed)
        layers = list(network.layers(torch.from_numpy(genomes)))
        expected = rollout.to_env(network.actions(layers, network.inputs(obs), None))
        policy = population.policy(genomes[0])
        torch.testing.assert_close(policy.act_batch(obs, policy.initial_state(1))[0], expected)


def test_masks_are_honoured():
    population = Population("Taxi-v4", env_kwargs={"max_episode_steps": 20})
    assert population.evaluate(genomes_for(population)).returns.tolist() == [-20] * 9  # illegal ones cost 10


def test_mujoco_episodes_end_apart_and_new_seeds_bring_new_noise():
    population = Population("Hopper-v5", num_envs=4, env_kwargs={"max_episode_steps": 40})
    genomes = genomes_for(population, 6)
    lengths = Descriptor(lambda played: played.lengths[:, None], ["x_position"], samples=1)
    first, again, other = (population.evaluate(genomes, lengths, seed=seed) for seed in (0, 0, 1))
    assert (first.returns == again.returns).all() and (first.returns != other.returns).all()
    assert first.descriptors[0].sum() == first.steps and len(np.unique(first.descriptors[0])) > 2


def test_episodes_are_averaged():
    population, seen = Population("CartPole-v1"), []

    def length(played):
        seen.append(played.lengths)
        return played.lengths[:, None]

    outcome = population.evaluate(genomes_for(population), Descriptor(length, [], samples=1), episodes=3)
    assert (seen[0] != seen[1]).any() and outcome.steps == np.sum(seen)
    np.testing.assert_allclose([outcome.returns, outcome.descriptors[0][:, 0]], [np.mean(seen, 0)] * 2)


def test_pictures_show_the_end_of_each_episode_on_any_backend():
    fused, stepped = (Population("RedundantArm-v0", backend=backend) for backend in ("native", "gymnasium"))
    genomes = 3 * genomes_for(fused, 3)
    ours, theirs = (
        each.evaluate(genomes, frames=2, frame_size=16).frames.astype(float) for each in (fused, stepped)
    )
    assert ours.shape == theirs.shape == (3, 2, 16, 16, 3)
    ours, theirs = (frames[:, -1] - frames[:, -1].mean(0) for frames in (ours, theirs))
    assert np.square(ours[:, None] - theirs).sum((2, 3, 4)).argmin(1).tolist() == [0, 1, 2]


def test_descriptors_by_hand():
    assert sample_times(3, 11).tolist() == [5, 8, 11]
    played = Episodes(
        returns=np.zeros(1),
        lengths=np.array([3]),
        times=np.arange(6),
        fields={"x": np.array([[9, 1, 2, 6, 6, 6]])},
    )
    config = NoveltySearch.Config(fields=["x"], samples=4, signature_order=1, signature_time=True)
    for kind, expected in {
        "final": [6],
        "mean": [3],
        "samples": [2, 6, 6, 6],
        "signature": [-3, 0.6],
    }.items():
        descriptor = named_descriptor(kind, config, np.array([[0, 1]]))
        assert descriptor.function(played.at(sample_times(descriptor.samples, 5))).tolist() == [
            pytest.approx(expected)
        ]


def test_mistakes_are_named():
    with pytest.raises(ConfigError, match="no time limit"):
        Population("CartPole-v1", env_kwargs={"max_episode_steps": -1})
    population = Population("CartPole-v1")
    genomes = genomes_for(population)
    with pytest.raises(ConfigError, match="genomes must have shape"):
        population.evaluate(genomes[:, 1:])
    with pytest.raises(ConfigError, match="Did you mean pole_angle"):
        population.evaluate(genomes, whole_path("pole_angel"))
    with pytest.raises(TrainingError, match="descriptor must be finite"):
        population.evaluate(genomes, Descriptor(lambda played: np.full((9, 1), np.nan), []))


@pytest.mark.parametrize("env_id", ["Curling-v0", "MiniGrid-DoorKey-5x5-v0"])
@pytest.mark.slow
def test_the_fused_kernel_compiles_to_ptx(env_id, monkeypatch):
    pytest.importorskip("numba_cuda")
    cuda, device = kernels.import_cuda(), types.SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)
    kernel = Population(env_id)._rollout.kernel
    arguments = kernel.arguments(*kernel.buffers(2, 3, 1), torch.Tensor.numpy)
    source = episodes.cuda_kernel(*kernel.functions())
    ptx, _ = cuda.compile_ptx(source, tuple(map(numba.typeof, arguments)), cc=(9, 0))
    assert ".entry" in ptx and "NRT_" not in ptx and "malloc" not in ptx


@pytest.mark.gpu(only="real")  # the simulator would run the CPU's kernel twice
@pytest.mark.parametrize(("env_id", "field"), [*FUSED.items(), ("HardMaze-v0", "position")])
def test_episodes_on_cuda_match_the_cpu(env_id, field):
    on_cpu, on_gpu = (
        Population(env_id, device=each, env_kwargs={"max_episode_steps": 40}) for each in ("cpu", "cuda")
    )
    expected, actual = (each.evaluate(genomes_for(each, 70), whole_path(field)) for each in (on_cpu, on_gpu))
    np.testing.assert_allclose(actual.returns, expected.returns, atol=1e-4)
    np.testing.assert_allclose(actual.descriptors[0], expected.descriptors[0], rtol=1e-4, atol=1e-4)
