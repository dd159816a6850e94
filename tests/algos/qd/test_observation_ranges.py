"""Population methods behave the same whatever the units of the observation."""

import gymnasium as gym
import numpy as np
import pytest

from scoutrl.algos import STAX, MapElites, PolicySearch, load_archive
from scoutrl.algos.qd import Population
from scoutrl.algos.qd.presets import search_preset
from scoutrl.algos.qd.rollouts import SteppedRollout
from scoutrl.core import ConfigError

SCALES, OFFSETS = np.array([1e-6, 1e5]), np.array([1e-4, -1e7])


class Walk(gym.Env):
    """It sees its place and a set point, and is rewarded for being near 0.5."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, rescaled):
        self.scales, self.offsets = (SCALES, OFFSETS) if rescaled else (1, 0)

    def reset(self, *, seed=None, options=None):
        self.place = 0.0
        return self.observe(), {"place": self.place}

    def step(self, action):
        self.place += action[0] / 4
        return self.observe(), 1 - abs(self.place - 0.5), False, False, {"place": self.place}

    def observe(self):
        return np.float32(self.offsets + self.scales * np.array([self.place, 0.3]))


def searched(rescaled, run_dir):
    config = MapElites.Config(fields=["place"], ranges=[[-2, 2]], map_cells=4, cells=4, batch_size=16)
    search = PolicySearch(
        MapElites, lambda: gym.wrappers.TimeLimit(Walk(rescaled), 6), config, run_dir=run_dir
    )
    search.learn(48, eval_episodes=0, progress=False)
    return load_archive(run_dir)


def test_a_rescaled_and_shifted_task_is_searched_like_the_original(tmp_path):
    original, rescaled = searched(False, tmp_path / "original"), searched(True, tmp_path / "rescaled")
    np.testing.assert_allclose(rescaled.returns, original.returns, atol=1e-2)
    env, policy, total = Walk(rescaled=True), rescaled.best(), 0
    obs, _ = env.reset()
    for _ in range(6):
        obs, reward, *_ = env.step(policy.act(obs))
        total += reward
    assert total == pytest.approx(rescaled.returns.max(), abs=1e-4)


def test_the_fused_kernel_scales_observations_as_stepping_does():
    population = Population("CartPole-v1", obs_ranges=None, env_kwargs={"max_episode_steps": 40})
    genomes = np.random.default_rng(0).normal(size=(20, population.genome_size))
    fused = population.evaluate(genomes).returns
    population._rollout = SteppedRollout(population.env, population.network, population._batch_for)
    assert (fused == population.evaluate(genomes).returns).all() and np.ptp(fused) > 10


def test_a_subclass_inherits_the_preset():
    assert search_preset(type("Mine", (STAX,), {}), "Curling-v0", False) == search_preset(
        STAX, "Curling-v0", False
    )


def test_fitness_is_the_tasks_own_return_under_a_reward_wrapper():
    def returns(wrapper):
        population = Population(lambda: wrapper(gym.wrappers.TimeLimit(Walk(rescaled=False), 6)))
        return population.evaluate(np.ones((2, population.genome_size))).returns

    np.testing.assert_allclose(
        returns(lambda env: gym.wrappers.ClipReward(env, 0, 0.1)), returns(lambda env: env)
    )


def test_observations_that_a_wrapper_keeps_rescaling_are_refused():
    with pytest.raises(ConfigError, match="NormalizeObservation"):
        Population(lambda: gym.wrappers.NormalizeObservation(gym.wrappers.TimeLimit(Walk(rescaled=False), 6)))
