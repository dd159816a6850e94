"""Exploration noise that is correlated in time."""

import numpy as np
import pytest
import torch
from runs import assert_same_run

from scoutrl.algos import SAC, TD3
from scoutrl.algos.off_policy.noise import PinkNoise
from scoutrl.core import ConfigError

SMALL = {"hidden": (8,), "batch_size": 8, "buffer_size": 2000, "updates_per_step": 0.02}


def correlation(first, second):
    return np.corrcoef(first.flatten(), second.flatten())[0, 1]


@pytest.mark.parametrize("steps", [100, 1000])
def test_it_has_unit_variance_and_the_same_power_in_each_octave(steps):
    starts, generator = torch.ones(150, dtype=torch.bool), torch.Generator().manual_seed(0)
    noise, values = PinkNoise(starts, 2, steps), []
    for _ in range(steps):
        values.append(noise(generator))
        starts.fill_(False)
    values = torch.stack(values).numpy()
    assert values.var() == pytest.approx(1, abs=0.05)
    assert values[0].var() == pytest.approx(1, abs=0.2)
    power = np.square(np.abs(np.fft.rfft(values, axis=0))).mean((1, 2))
    edges = np.round(steps / 2 ** np.arange(int(np.log2(steps)) - 1, 0, -1.0)).astype(int)
    octaves = np.add.reduceat(power, edges)[:-1]
    assert octaves.max() < 1.5 * octaves.min()  # white noise doubles with each
    assert abs(correlation(values[..., 0], values[..., 1])) < 0.05
    assert abs(correlation(values[:, 1:], values[:, :-1])) < 0.05


def test_a_new_episode_has_a_new_sequence_and_the_warm_up_is_uniform():
    starts, generator = torch.ones(4000, dtype=torch.bool), torch.Generator().manual_seed(0)
    noise = PinkNoise(starts, 1, None)
    first = noise.uniform(generator)
    starts[2000:] = False
    second = noise.uniform(generator)
    assert abs(correlation(first[:2000], second[:2000])) < 0.06
    assert correlation(first[2000:], second[2000:]) > 0.6
    assert second.quantile(torch.tensor([0, 0.25, 0.5, 0.75, 1])).tolist() == pytest.approx(
        [-1, -0.5, 0, 0.5, 1], abs=0.05
    )


@pytest.mark.parametrize("algo", [SAC, TD3])
@pytest.mark.parametrize("noise", ["white", "pink"])
def test_actions_follow_the_noise_in_the_warm_up_and_after_it(algo, noise):
    agent = algo("Pendulum-v1", algo.Config(**SMALL, warmup_steps=500, lr=1e-9, noise=noise), num_envs=10)
    actions, add = [], agent.replay.add
    agent.replay.add = lambda rollout: (actions.append(rollout.action.clone()), add(rollout))
    agent.learn(1000, progress=False)
    for part in torch.cat(actions).chunk(2):
        assert (correlation(part[1:], part[:-1]) > 0.4) == (noise == "pink")


@pytest.mark.parametrize("algo", [SAC, TD3])
def test_a_run_resumes_in_the_middle_of_its_sequences(algo, tmp_path):
    config = algo.Config(**SMALL, warmup_steps=80, noise="pink")
    limit = {"max_episode_steps": 12}  # so that new sequences begin after each resumption
    for name, budgets in {"whole": [200], "parts": [50, 150, 200]}.items():
        for steps in budgets:
            agent = algo("Pendulum-v1", config, num_envs=5, env_kwargs=limit, run_dir=tmp_path / name)
            agent.learn(steps, eval_episodes=0, log_every=50, progress=False)
    assert_same_run(tmp_path / "whole", tmp_path / "parts")


def test_discrete_actions_are_refused():
    with pytest.raises(ConfigError, match="needs Box actions"):
        SAC("CartPole-v1", SAC.Config(**SMALL, noise="pink"))
